//! Work that is handed on to be done again: to a timer, or back to a queue.

use super::{Hit, Scope};
use crate::Mechanism;
use crate::flow::Paths;
use crate::syntax::{self, Assign, Call, Loop, Node};
use crate::words::{self, has_part, identifiers, is_in, shares_identifier};

const PUTS: &str =
    "put put_nowait push append appendleft push_back push_front unshift add addfirst addlast offer enqueue submit";
const TAKES: &str = "get get_nowait pop popleft pop_front shift take poll pollfirst remove dequeue";
const PUTS_BACK: &str = "requeue reenqueue re_enqueue resubmit addratelimited";

pub fn find(scope: &Scope) -> Option<Hit> {
    let handed_on = scope.calls.iter().find_map(|&(call, paths)| {
        let (mechanism, delay) = match () {
            () if is_requeue(scope, call, paths) => (Mechanism::Requeue, None),
            () if is_timed(scope, call, paths) => (Mechanism::Callback, Some(true)),
            () if is_reconnect(scope, call, paths) => (Mechanism::Callback, None),
            () => return None,
        };
        Some(Hit::in_function(scope, call, mechanism, scope.has_limit().then_some(true), delay))
    });
    handed_on.or_else(|| syntax::loops(&scope.nodes).find_map(|it| second_pass(scope, it)))
}

/// A loop over what an earlier one has set aside.
fn second_pass(scope: &Scope, it: &Loop) -> Option<Hit> {
    let over = scope.file.at(&it.each.as_ref()?.1);
    let has_work = || syntax::calls(&syntax::all([&it.body])).any(|call| scope.is_operation(call));
    (has_part(over, "to") && has_part(over, "retry resend") && has_work())
        .then(|| Hit::new(&it.span, Mechanism::Requeue, None, None))
}

/// The counts of attempts that the function steps, such as `job.retries`.
fn counts<'a>(scope: &'a Scope) -> impl Iterator<Item = &'a str> {
    let steps = syntax::assignments(&scope.nodes).filter(|it| it.is_step || scope.file.at(&it.value).contains("_add("));
    let targets = steps.map(|it| scope.file.at(&it.target));
    targets.filter(|it| identifiers(it).next_back().is_some_and(words::tells_of_retries))
}

fn is_requeue(scope: &Scope, call: &Call, paths: Paths) -> bool {
    let (file, name) = (scope.file, scope.file.at(&call.name));
    let puts_back = is_in(name, PUTS_BACK) || words::parts(name).next().is_some_and(|verb| is_in(verb, PUTS_BACK));
    if puts_back || (name == "retry" && paths.is_only_failed() && file.at(&call.callee) == "self.retry") {
        return paths.failures().any();
    }
    let queue = if call.is_send { file.at(&call.callee) } else { file.owner_of(call) };
    // A pool takes back what was borrowed, and a list of errors is no work.
    if !(call.is_send || is_in(name, PUTS))
        || has_part(queue, "pool resource resources")
        || words::tells_of_failure(queue)
    {
        return false;
    }
    let is_given =
        |variable: &str| call.arguments.iter().any(|it| identifiers(variable).any(|word| word == file.at(it)));
    let is_taken = |other: &Call| is_in(file.at(&other.name), TAKES) && file.owner_of(other) == queue;
    let holds_taken = |it: &Assign| {
        is_given(file.at(&it.target))
            && scope.calls.iter().any(|(other, _)| it.value.contains(&other.span.start) && is_taken(other))
    };
    let goes_over_it = |it: &Loop| {
        let each = it.each.as_ref().filter(|_| it.span.contains(&call.span.start));
        each.is_some_and(|(variable, over)| file.at(over) == queue && (call.is_send || is_given(file.at(variable))))
    };
    let is_put_back = call.arguments.len() == 1
        && (syntax::assignments(&scope.nodes).any(holds_taken) || syntax::loops(&scope.nodes).any(goes_over_it));
    // A queue of work gets something after a failure that has been found worth a retry.
    let is_chosen = has_part(queue, "queue pending requests")
        && syntax::conditions(&scope.nodes)
            .chain(&call.arguments)
            .any(|it| has_part(file.at(it), "retry retriable retryable"));
    let carries = |count: &str| {
        !count.contains(['.', '[', '>']) || call.arguments.iter().any(|it| shares_identifier(file.at(it), count))
    };
    let is_work = has_part(queue, "queue pending requests retry retries jobs tasks") || is_put_back;
    let is_counted = words::tells_of_retries(scope.name) || (is_work && counts(scope).any(carries));
    ((is_put_back || is_chosen) && paths.is_only_failed())
        || (scope.has_limit() && is_counted && counts(scope).next().is_some())
}

/// A timer that makes the next attempt.
fn is_timed(scope: &Scope, call: &Call, paths: Paths) -> bool {
    let file = scope.file;
    if !words::is_timer(file.at(&call.name)) {
        return false;
    }
    let (inner, arguments) =
        (syntax::all(call.closures.iter().map(|it| &it.body)), call.arguments.iter().map(|it| file.at(it)));
    // A task that schedules itself may only be periodic.
    if arguments.clone().next().is_some_and(|it| is_in(it, "this self")) {
        let handles_failure = paths.is_only_failed() || words::tells_of_failure(scope.name);
        if handles_failure || arguments.clone().any(|it| scope.comes_from_policy(it)) {
            return true;
        }
    }
    let is_next = |name: &str| (words::connects(name) || has_part(name, "retry resend")) && !words::tells_of_pace(name);
    let is_handed_next = call.closures.is_empty() && arguments.clone().any(|it| identifiers(it).take(2).any(is_next));
    let is_backoff = arguments.clone().any(|it| it.len() < 60 && words::tells_of_retries(it));
    let is_counted = is_backoff || counts(scope).next().is_some();
    if is_handed_next || syntax::calls(&inner).any(|it| is_next(file.at(&it.name))) {
        let is_for_failure =
            words::tells_of_retries(scope.name) || has_part(scope.name, "close closed error disconnect");
        return is_counted || is_for_failure || paths.is_only_failed();
    }
    // JavaScript's timers pass their further arguments on.
    let is_handed_count = arguments.skip(2).any(|it| words::tells_of_retries(it) && it.contains('+'));
    let is_work = |it: &Call| scope.is_operation(it) && !is_in(file.at(&it.name), "resolve reject emit");
    is_handed_count || (is_counted && syntax::calls(&inner).any(is_work))
}

/// A handler of a lost connection that makes the connection which the function has made.
fn is_reconnect(scope: &Scope, call: &Call, paths: Paths) -> bool {
    let file = scope.file;
    let is_first =
        |(it, paths): &(&Call, Paths)| file.at(&it.callee) == file.at(&call.callee) && !paths.failures().any();
    let is_handler = |node: &&Node| match node {
        Node::Closure(it) => it.is_on_failure,
        Node::Call(it) => it.is_on_failure,
        _ => false,
    };
    paths.is_only_failed()
        && words::connects(file.at(&call.name))
        && scope.calls.iter().any(is_first)
        && scope.nodes.iter().any(is_handler)
}
