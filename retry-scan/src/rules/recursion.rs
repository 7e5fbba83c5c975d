//! Functions that call themselves again after a failure: at once, from a timer, or through one other function.

use super::{Hit, Scope};
use crate::flow::{BENIGN, Paths, UNKNOWN, WAITED};
use crate::syntax::{self, Block, Call, Choice, Function, Node, Try};
use crate::words::{self, identifiers};
use crate::{Language, Mechanism};

/// A call by which a function starts anew.
struct Recursion<'a> {
    scope: &'a Scope<'a>,
    call: &'a Call,
    paths: Paths,
    /// The call is a timer's, which is given the function by name.
    is_handed_over: bool,
}

pub fn find<'a>(scope: &'a Scope<'a>) -> Option<Hit> {
    scope.calls.iter().find_map(|&(call, paths)| {
        let direct = Recursion::of(scope, call, paths).filter(Recursion::is_retry);
        direct.map(|it| it.hit()).or_else(|| indirect(scope, call, paths)).or_else(|| through_field(scope, call, paths))
    })
}

/// Whether `call`, in `caller`, is one of `function`, and not of another's method of that name.
fn is_call_of(scope: &Scope, call: &Call, caller: &Function, function: &Function) -> bool {
    let file = scope.file;
    let name = file.at(&function.name);
    if file.at(&call.name) != name {
        return false;
    }
    let mut owners = identifiers(file.owner_of(call));
    let is_method =
        !function.receiver.is_empty() || function.parameters.first().is_some_and(|it| file.at(it).ends_with("self"));
    let namesakes = || file.functions.iter().filter(|it| file.at(&it.name) == name && it.span != function.span);
    let is_own = match (owners.next(), owners.next()) {
        (None, _) => !is_method,
        (Some(owner), None) if owner == file.at(&caller.receiver) => true,
        (Some(owner), None) if owner.starts_with(char::is_uppercase) && namesakes().next().is_none() => file.text
            [..function.span.start]
            .rsplit_once("class ")
            .is_some_and(|(_, rest)| identifiers(rest).next() == Some(owner)),
        // In a callback, `this` is still the object of the method around it.
        (Some(owner), None) => {
            words::is_in(owner, "self this _this cls") && (function.outer == Some(0) || namesakes().next().is_none())
        }
        _ => false,
    };
    // Java picks an overload by types, which are not known here.
    let is_overloaded = || {
        let is_cast = call.arguments.iter().any(|it| file.at(it).starts_with('('));
        call.arguments.len() != function.parameters.len() || (is_cast && namesakes().next().is_some())
    };
    is_own && !(file.language == Language::Java && is_overloaded())
}

impl<'a> Recursion<'a> {
    fn of(scope: &'a Scope<'a>, call: &'a Call, paths: Paths) -> Option<Self> {
        let file = scope.file;
        let names_it = |text: &str| identifiers(text).take(2).any(|it| it == scope.name);
        let is_handed_over = words::is_timer(file.at(&call.name))
            && call.closures.is_empty()
            && call.arguments.iter().any(|it| names_it(file.at(it)));
        (is_handed_over || is_call_of(scope, call, scope.function, scope.function)).then_some(Self {
            scope,
            call,
            paths,
            is_handed_over,
        })
    }

    fn arguments(&self) -> impl Iterator<Item = &'a str> {
        self.call.arguments.iter().map(|it| self.scope.file.at(it))
    }

    fn is_parameter(&self, word: &str) -> bool {
        self.scope.function.parameters.iter().any(|it| identifiers(self.scope.file.at(it)).any(|it| it == word))
    }

    fn passes_count(&self) -> bool {
        self.arguments().any(|it| words::tells_of_retries(it) && it.contains(['+', '-']))
    }

    fn is_for_same_work(&self) -> bool {
        // `walk(node.parent)` and `walk(depth + 1)` are for other work.
        let descends = |text: &str| {
            let is_step = text.contains(['.', '[', '+']) && !text.contains("clone") && !words::tells_of_retries(text);
            is_step && identifiers(text).next().is_some_and(|it| self.is_parameter(it))
        };
        let kept = self.arguments().filter(|it| identifiers(it).any(|it| self.is_parameter(it))).count();
        self.is_handed_over || (!self.arguments().any(descends) && kept * 2 >= self.call.arguments.len())
    }

    fn is_in<'b>(&self, blocks: impl IntoIterator<Item = &'b Block>) -> bool {
        syntax::calls(&syntax::all(blocks)).any(|it| it.span == self.call.span)
    }

    fn is_in_handler(&self) -> bool {
        let has_it = |attempt: &Try| self.is_in(attempt.handlers.iter().map(|(_, block)| block));
        self.scope.nodes.iter().any(|node| matches!(node, Node::Try(it) if has_it(it)))
    }

    /// Whether this choice could be a cap. One that only makes other calls, or asks whether the program is still
    /// running, is none.
    fn may_limit(&self, choice: &Node) -> bool {
        let is_aside = !self.is_in(choice.blocks())
            && syntax::all(choice.blocks())
                .iter()
                .all(|it| matches!(it, Node::Call(call) if !words::is_exit(self.scope.file.at(&call.name))));
        syntax::conditions(&[choice]).map(|it| self.scope.file.at(it)).any(|text| {
            let is_single = !["&&", "||", " and ", " or "].iter().any(|it| text.contains(it));
            let is_harmless = !words::is_comparison(text) && is_single && (is_aside || words::tells_of_running(text));
            !(text.is_empty() || words::tells_of_failure(text) || is_harmless)
        })
    }

    fn is_retry(&self) -> bool {
        let (scope, paths) = (self.scope, self.paths);
        let is_named = words::tells_of_retries(scope.file.at(&scope.function.span));
        let is_after_failure = paths.is_only_failed() || (paths.failures().any() && is_named);
        // A function that takes errors apart tests them, though nothing has failed in it.
        let is_about_errors = words::tells_of_failure(scope.name) && !is_named && !self.is_in_handler();
        let is_counted = self.passes_count() || (scope.has_limit() && self.is_for_same_work());
        (is_after_failure && self.is_for_same_work() && !is_about_errors) || (is_counted && paths.only(0, BENIGN).any())
    }

    fn hit(&self) -> Hit {
        let (scope, file) = (self.scope, self.scope.file);
        let is_around = |it: &Call| it.span.start < self.call.span.start && it.span.end > self.call.span.end;
        let is_timed = self.is_handed_over
            || scope.calls.iter().any(|(it, _)| is_around(it) && words::is_timer(file.at(&it.name)));
        let (text, has_wait) = (file.at(&scope.function.span), is_timed || self.paths.any_with(WAITED));
        // An argument that has changed may be what keeps the next attempt from being followed by another.
        let is_unchanged = self.is_handed_over || self.arguments().all(|it| self.is_parameter(it));
        let is_plain = !self.paths.any_with(UNKNOWN) && scope.function.decorators.is_empty();
        let lacks_cap = is_plain
            && is_unchanged
            && !words::tells_of_retries(text)
            && !scope.nodes.iter().any(|it| matches!(it, Node::Choice(_)) && self.may_limit(it));
        let may_wait =
            words::tells_of_pace(text) || scope.calls.iter().any(|(it, _)| words::is_wait(file.at(&it.name)));
        let lacks_delay = is_plain && (is_unchanged || self.passes_count()) && !may_wait;
        let cap = if self.passes_count() || scope.has_limit() { Some(true) } else { lacks_cap.then_some(false) };
        let delay = if has_wait { Some(true) } else { lacks_delay.then_some(false) };
        let mechanism = if is_timed { Mechanism::Callback } else { Mechanism::Recursion };
        let is_reconnect = has_wait && words::connects(scope.name);
        Hit { is_reconnect, ..Hit::in_function(scope, self.call, mechanism, cap, delay) }
    }
}

/// The other function's name, or a wait in it, must say that it is for this.
fn indirect(scope: &Scope, call: &Call, paths: Paths) -> Option<Hit> {
    let file = scope.file;
    (paths.is_only_failed() && file.at(&call.name) != scope.name).then_some(())?;
    let other = file.functions.iter().find(|other| is_call_of(scope, call, scope.function, other))?;
    let nodes = syntax::all([&other.body]);
    let waits = syntax::calls(&nodes).any(|it| words::is_wait(file.at(&it.name)));
    let comes_back = syntax::calls(&nodes).any(|it| is_call_of(scope, it, other, scope.function));
    (comes_back && (waits || words::tells_of_retries(file.at(&other.name))))
        .then(|| Hit::in_function(scope, call, Mechanism::Recursion, None, waits.then_some(true)))
}

/// A function that is given a request's result starts that request again, and it is called by the callback which the
/// request is given from a field.
fn through_field(scope: &Scope, call: &Call, paths: Paths) -> Option<Hit> {
    let file = scope.file;
    // Results are sorted one after another, so the last `else` is for those that were no success.
    let is_left_over = |node: &Node| {
        let Node::Choice(Choice { arms, .. }) = node else { return false };
        matches!(&arms[..], [_, .., (condition, block)] if condition.is_empty() && matches!(&block[..], [Node::Call(it)] if it.span == call.span))
    };
    let tests_success = || syntax::conditions(&scope.nodes).any(|it| words::has_part(file.at(it), "ok success"));
    (paths.is_only_failed() || (scope.function.body.last().is_some_and(is_left_over) && tests_success()))
        .then_some(())?;
    let starter = file
        .functions
        .iter()
        .find(|it| it.span != scope.function.span && is_call_of(scope, call, scope.function, it))?;
    let calls_back = |callback: &&Function| {
        callback.span == scope.function.span
            || syntax::calls(&syntax::all([&callback.body])).any(|it| is_call_of(scope, it, callback, scope.function))
    };
    let is_callback = |field: &str| {
        let all = syntax::all(file.functions.iter().map(|function| &function.body));
        syntax::assignments(&all).filter(|it| identifiers(file.at(&it.target)).next_back() == Some(field)).any(|it| {
            file.functions.iter().filter(|function| it.value.contains(&function.span.start)).any(|it| calls_back(&it))
        })
    };
    let started = syntax::all([&starter.body]);
    let mut given = syntax::calls(&started).flat_map(|it| &it.arguments).map(|it| file.at(it));
    let is_local = |name: &str| syntax::assignments(&started).any(|it| file.at(&it.target) == name);
    given
        .any(|it| words::has_part(it, "callback") && !is_local(it) && is_callback(it.trim_start_matches("this.")))
        .then(|| Hit::in_function(scope, call, Mechanism::Callback, scope.has_limit().then_some(true), None))
}
