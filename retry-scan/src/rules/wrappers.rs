//! The project's own functions that retry for others, and their uses.

use super::{Hit, Scope};
use crate::Language;
use crate::syntax::{Call, File, Function, Node, Span};
use crate::words::{self, has_part, identifiers, is_in};

/// The methods by which an object that stands for an operation is run.
const RUNS: &str = "call run execute apply invoke get accept";
/// A call with one of these in its name only sets retries up, or tells of them.
const SETS_UP: &str = "set get is should can on new add register hook condition disable enable after delay count policy options config \
    listener test assert expect mock log record maybe timeout timer";
const RETRIES: &str = "retry retries retrying retryable retrier retryer backoff";

/// A call that is retry code if a wrapper of its name turns up.
pub struct Use {
    pub name: String,
    pub span: Span,
    /// Its name and its shape say so even if none does.
    pub is_evident: bool,
    /// Which argument is the work.
    pub place: usize,
}

pub(super) fn decorator_name(text: &str) -> &str {
    text.trim_start_matches('@').split('(').next().unwrap_or_default().trim()
}

fn runs(file: &File, call: &Call, variable: &str) -> bool {
    let callee: Vec<_> = identifiers(file.at(&call.callee)).take(3).collect();
    let is_run = |method| is_in(method, RUNS) && call.arguments.is_empty() && file.language == Language::Java;
    matches!(callee[..], [only] if only == variable)
        || matches!(callee[..], [owner, method] if owner == variable && is_run(method))
}

/// The places of the arguments that this function runs at most once, and hands to no other code.
pub fn runs_once(scope: &Scope) -> Vec<usize> {
    let (file, function) = (scope.file, scope.function);
    let is_run_once = |name: &str| {
        let Some((call, _)) = scope.calls.iter().find(|(call, _)| runs(file, call, name)) else { return false };
        let mentions = |span: &Span| identifiers(file.at(span)).filter(|it| *it == name).count();
        let may_repeat = |node: &&Node| match node {
            Node::Loop(it) => it.span.contains(&call.span.start),
            Node::Closure(it) => it.span.contains(&call.span.start),
            Node::Call(other) => other.closures.iter().any(|it| it.span.contains(&call.span.start)),
            _ => false,
        };
        // Its declaration, and that call.
        mentions(&function.span) == 2 && !scope.nodes.iter().any(may_repeat)
    };
    if !scope.gotos.is_empty() || !words::tells_of_retries(scope.name) {
        return Vec::new();
    }
    let names =
        function.parameters.iter().map(|it| identifiers(file.at(it)).find(|it| *it != "mut").unwrap_or_default());
    let given = names.filter(|it| !is_in(it, "self cls"));
    given.enumerate().filter_map(|(place, name)| is_run_once(name).then_some(place)).collect()
}

/// The names under which this function retries for others: its own, and for a decorator those of the functions around it.
pub fn names_of<'a>(scope: &Scope<'a>, hit: &Hit) -> Vec<&'a str> {
    let file = scope.file;
    let chain = std::iter::successors(Some(scope.function), |it| it.outer.map(|outer| &file.functions[outer]));
    let chain: Vec<_> = chain.filter(|function| function.outer.is_some()).collect();
    let is_run = |parameter: &str| {
        scope.calls.iter().any(|(call, _)| hit.span.contains(&call.span.start) && runs(file, call, parameter))
    };
    let is_operation =
        |name: &str| !has_part(name, "callback cb done next resolve reject log on should check cls handler");
    let takes_work = |place: &usize| {
        chain[*place]
            .parameters
            .iter()
            .filter_map(|it| identifiers(file.at(it)).find(|it| *it != "mut"))
            .any(|it| is_operation(it) && is_run(it))
    };
    let first = (0..chain.len()).find(takes_work).unwrap_or(chain.len());
    chain[first..].iter().take(2).map(|function| file.at(&function.name)).collect()
}

pub fn uses(scope: &Scope) -> Vec<Use> {
    let file = scope.file;
    let decorators = scope.function.decorators.iter().filter_map(|span| {
        let name = identifiers(decorator_name(file.at(span))).next_back()?;
        let is_evident = has_part(name, RETRIES) && !has_part(name, "no not test") && !words::is_benign(name);
        Some(Use {
            name: name.to_owned(),
            span: span.start..scope.function.span.end.max(span.end),
            is_evident,
            place: 0,
        })
    });
    let calls = scope.calls.iter().filter(|(call, _)| !call.arguments.is_empty()).filter_map(|(call, _)| {
        let name = identifiers(file.at(&call.name)).rfind(|it| *it != "default")?;
        let owner = identifiers(file.owner_of(call)).next_back().unwrap_or_default();
        let is_run = is_in(name, "do run call execute") && has_part(owner, RETRIES);
        // `retry_if` is given a test, and not the work.
        let sets_up = has_part(name, SETS_UP) || words::parts(name).nth(1).is_some_and(|it| is_in(it, "if when"));
        let is_named = is_run || (has_part(name, RETRIES) && !sets_up && !words::is_benign(name));
        let is_evident = is_named && !file.at(&call.callee).starts_with("new ") && is_given_work(scope, call);
        let may_be = is_evident || !call.closures.is_empty() || words::tells_of_retries(name);
        let place =
            call.closures.first().and_then(|work| call.arguments.iter().position(|it| *it == work.span)).unwrap_or(0);
        (may_be && name != scope.name).then(|| Use {
            name: name.to_owned(),
            span: call.span.clone(),
            is_evident,
            place,
        })
    });
    decorators.chain(calls).collect()
}

/// A closure, an object of an anonymous class, or first of all a function of this file by its name.
fn is_given_work(scope: &Scope, call: &Call) -> bool {
    let (file, first) = (scope.file, scope.file.at(&call.arguments[0]));
    let name = identifiers(first).next_back().filter(|_| file.language != Language::Java && !first.contains('('));
    let is_given = |it: &Function| {
        call.arguments
            .iter()
            .any(|span| span.start < it.span.start && span.contains(&it.span.start) && file.language == Language::Java)
            || Some(file.at(&it.name)) == name
    };
    !call.closures.is_empty() || file.functions.iter().any(is_given)
}
