//! Uses of a retry library, and the settings that each shows.

use super::wrappers::decorator_name;
use super::{Hit, Scope};
use crate::flow::Paths;
use crate::libraries::{self, Library};
use crate::syntax::{Call, File, Span};
use crate::{Language, Mechanism};

pub fn find(scope: &Scope) -> Vec<Hit> {
    let file = scope.file;
    let decorated = scope.function.decorators.iter().filter_map(|span| {
        let hit = judged(libraries::find(&file.libraries, decorator_name(file.at(span)))?, span, file.at(span))?;
        Some(Hit { span: span.start..scope.function.span.end.max(span.end), ..hit })
    });
    let called = scope.calls.iter().filter_map(|&(call, paths)| {
        let callee = file.at(&call.callee).trim_start_matches("new ");
        let library = libraries::find(&file.libraries, callee)?;
        match () {
            () if file.language == Language::Python && callee.starts_with("self.") => {
                of_task(scope, library, call, paths)
            }
            () if library.is_builder => of_builder(scope, library, call),
            () => judged(library, &call.span, &settings(file, call)),
        }
    });
    decorated.chain(called).collect()
}

fn judged(library: &Library, span: &Span, settings: &str) -> Option<Hit> {
    let (cap, delay) = library.judge(settings)?;
    let (only_sets_up, library) = (library.only_sets_up, Some(library.name.to_owned()));
    Some(Hit { library, only_sets_up, ..Hit::new(span, Mechanism::Library, cap, delay) })
}

/// The call without the work that it is given, whose text could be taken for settings.
fn settings(file: &File, call: &Call) -> String {
    let starts = [call.span.start].into_iter().chain(call.closures.iter().map(|it| it.span.end));
    let ends = call.closures.iter().map(|it| it.span.start).chain([call.span.end]);
    starts.zip(ends).map(|(start, end)| file.at(&(start..end))).collect()
}

fn of_builder(scope: &Scope, library: &Library, start: &Call) -> Option<Hit> {
    let chain = scope.calls.iter().map(|(it, _)| *it).filter(|it| it.span.start == start.span.start);
    let last = chain.max_by_key(|it| it.span.end)?;
    let hit = judged(library, &last.span, &settings(scope.file, last))?;
    Some(Hit { only_sets_up: scope.file.at(&last.name) != "execute", ..hit })
}

/// A task that retries itself is run again from its start. Its decorator has its settings, unless the call has.
fn of_task(scope: &Scope, library: &Library, call: &Call, paths: Paths) -> Option<Hit> {
    let file = scope.file;
    let decorators: String = scope.function.decorators.iter().map(|it| file.at(it)).collect();
    let hit = judged(library, &scope.function.span, &decorators)?;
    let mut arguments = call.arguments.iter().map(|it| file.at(it));
    let own = arguments.clone().filter_map(|it| it.split_once('=')).find(|(name, _)| name.trim() == "max_retries");
    let cap = match own.map(|(_, value)| value.trim()).filter(|value| *value != "None") {
        _ if scope.has_limit() => Some(true),
        Some(value) => value.parse::<u64>().is_ok().then_some(true),
        // With no decorator, the settings are those of a class.
        None if decorators.is_empty() || arguments.any(|it| it.starts_with("**")) => None,
        // Where nothing has failed it may be a poll, which needs no cap.
        None => hit.cap.filter(|&has| has || paths.failures().any()),
    };
    Some(Hit { start: call.span.start, cap, ..hit })
}
