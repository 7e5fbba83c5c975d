//! Loops in which a failure leads round to the same operation.

mod policy;
mod polls;
mod progress;

use super::{Hit, Scope};
use crate::Language;
use crate::conditions::{self, Sign};
use crate::flow::{self, BENIGN, FAILED, FLAGGED, Paths, UNKNOWN, WAITED, Walk};
use crate::syntax::{self, Assign, Call, Jump, JumpKind, Loop, Node, Span, Try};
use crate::words::{self, identifiers};

/// How the rounds of one loop end.
struct Rounds<'a> {
    scope: &'a Scope<'a>,
    it: &'a Loop,
    condition: &'a str,
    nodes: Vec<&'a Node>,
    /// The paths that go round again after a failure, and after none.
    retries: Paths,
    others: Paths,
    /// Some path goes round again after `EINTR` or the like.
    resumes: bool,
    /// A round can end it with no failure.
    ends_well: bool,
    /// The variables that it steps.
    counters: Vec<&'a str>,
}

pub fn find<'a>(scope: &'a Scope<'a>) -> Vec<Hit> {
    let rounds = syntax::loops(&scope.nodes).map(|it| Rounds::of(scope, it));
    let found: Vec<_> = rounds.filter(Rounds::is_retry).collect();
    // A loop around a retry has all of its names in it, so it needs a failure or a count of its own.
    let is_only_around = |outer: &Rounds| {
        let is_inside = |it: &Rounds| it.it.span != outer.it.span && outer.it.span.contains(&it.it.span.start);
        !outer.retries.any() && !outer.counts_attempts() && found.iter().any(is_inside)
    };
    found.iter().filter(|it| !is_only_around(it)).map(Rounds::hit).collect()
}

impl<'a> Rounds<'a> {
    fn of(scope: &'a Scope<'a>, it: &'a Loop) -> Self {
        let (file, nodes) = (scope.file, syntax::all([&it.head, &it.body]));
        let (condition, label) = (file.at(&it.condition), file.at(&it.label));
        let mut ends = Walk { file, condition, watcher: None }.block(&it.body, Paths::START);
        let again = ends.next | flow::take(&mut ends.continues, label);
        // "While it is not connected" says nothing of the last round, unless that round has set it.
        let is_work = |call: &Call| scope.is_operation(call) && !words::is_question(file.at(&call.name));
        let is_told = again.any_with(FLAGGED) || syntax::calls(&syntax::all([&it.head])).any(is_work);
        let [holds, _] = conditions::of(condition, file.language);
        let holds = if is_told || holds == Sign::Benign { holds } else { Sign::Nothing };
        let (again, out) = (again.after(holds), ends.breaks.iter().fold(ends.leaves, |all, (_, paths)| all | *paths));
        // What each round sets anew, and an inner loop steps, counts the rounds of that loop.
        let is_inner = |step: &Assign| {
            let resets = |it: &Assign| !it.is_step && file.at(&it.target) == file.at(&step.target);
            syntax::loops(&nodes).any(|inner| inner.span.contains(&step.target.start))
                && syntax::assignments(&nodes).any(|it| resets(it) && it.target.start < step.target.start)
        };
        let is_own = |it: &&Assign| it.is_step && !(words::tells_of_retries(file.at(&it.target)) && is_inner(it));
        let steps = syntax::assignments(&nodes).filter(is_own).map(|it| &it.target);
        let steps = steps.chain(it.each.iter().map(|(variable, _)| variable));
        Self {
            scope,
            it,
            condition,
            retries: again.failures(),
            others: again.only(0, FAILED | BENIGN | FLAGGED),
            resumes: again.any_with(BENIGN),
            ends_well: out.only(0, FAILED).any() || holds == Sign::Failed || again.only(FLAGGED, FAILED).any(),
            counters: steps.filter_map(|target| identifiers(file.at(target)).next_back()).collect(),
            nodes,
        }
    }

    fn text(&self, span: &Span) -> &'a str {
        self.scope.file.at(span)
    }

    /// Its condition, or what it goes over.
    fn header(&self) -> String {
        let each = self.it.each.iter().flat_map(|(variable, over)| [self.text(variable), self.text(over)]);
        each.chain([self.condition]).collect::<Vec<_>>().join(" ")
    }

    fn operations(&self) -> impl Iterator<Item = &'a Call> {
        syntax::calls(&self.nodes).filter(|call| self.scope.is_operation(call))
    }

    /// Its own, and those of the choices in it.
    fn conditions(&self) -> impl Iterator<Item = &'a str> {
        syntax::conditions(&self.nodes).map(|it| self.text(it)).chain([self.condition])
    }

    fn has_call(&self, is_named: impl Fn(&str) -> bool) -> bool {
        syntax::calls(&self.nodes).any(|call| is_named(self.text(&call.name)))
    }

    fn has_counter(&self, text: &str) -> bool {
        identifiers(text).any(|it| self.counters.contains(&it))
    }

    fn counts_attempts(&self) -> bool {
        words::tells_of_retries(&self.header()) || self.counters.iter().any(|counter| words::tells_of_retries(counter))
    }

    /// It meets failures, and waits for a time that is named as a retry's, or in a function that is.
    fn backs_off(&self) -> bool {
        let mut waits = syntax::calls(&self.nodes).filter(|call| words::is_wait(self.text(&call.name)));
        let is_named = words::tells_of_retries(self.scope.name);
        let meets_failures =
            self.retries.any() || self.nodes.iter().any(|it| matches!(it, Node::Try(it) if self.catches_failure(it)));
        meets_failures && waits.any(|call| is_named || words::tells_of_retries(self.text(&call.span)))
    }

    fn catches_failure(&self, attempt: &Try) -> bool {
        attempt.handlers.iter().any(|(types, _)| conditions::of_handler(self.text(types)) == Sign::Failed)
    }

    fn is_retry(&self) -> bool {
        // `do … while (false)` is only there to be left with `break`.
        let runs_once = ["false", "0"].contains(&self.condition.trim_matches(['(', ')', ' ']));
        if runs_once
            || self.operations().next().is_none()
            || self.has_call(words::asks_a_person)
            || self.makes_progress()
            || self.only_awaits()
        {
            return false;
        }
        if !self.retries.any() {
            // Nothing shows a failure, but it counts its attempts, or has the work count them, and stops once that is done.
            let does_work = self.operations().any(|call| !words::is_question(self.text(&call.name)));
            let is_count = |text: &str| text.len() < 40 && words::tells_of_retries(text) && !words::tells_of_pace(text);
            let hands_on = |call: &Call| call.arguments.iter().any(|it| is_count(self.text(it)));
            let is_handed_on = flow::is_endless(self.scope.file, self.it) && self.operations().any(hands_on);
            let is_counted =
                (self.counts_attempts() || is_handed_on) && self.ends_well && !self.conditions().any(words::is_benign);
            let is_for_other_ends = self.only_listens() || self.feeds_next_round();
            return does_work && ((is_counted && !is_for_other_ends) || self.backs_off());
        }
        if self.only_polls() || self.only_logs() || (self.has_call(words::is_atomic) && !self.retries.any_with(WAITED))
        {
            return false;
        }
        self.is_meant_to_retry()
            || self.is_judged_elsewhere()
            || self.starts_over()
            || (!self.others.any() && self.ends_well && self.is_shape_enough())
    }

    /// Where success goes round too, as in a server's loop, a failure must be treated as one that will be tried again.
    fn is_meant_to_retry(&self) -> bool {
        let mut calls = self.scope.calls.iter().filter(|(call, _)| self.it.span.contains(&call.span.start));
        let connects = self.operations().any(|call| words::connects(self.text(&call.name)));
        self.counts_attempts()
            || self.backs_off()
            || (connects && self.it.each.is_none())
            || (self.retries.any_with(WAITED) && !self.others.any_with(WAITED) && !self.resumes)
            || self.conditions().any(words::tells_of_retries)
            || calls.any(|(call, paths)| paths.is_only_failed() && words::tells_of_retries(self.text(&call.span)))
    }

    /// The round's first operation fails, and all that was to be done with its result is skipped. A server's loop looks
    /// like that too, but there the operation takes in the next piece of work.
    fn starts_over(&self) -> bool {
        let Some(first) = self.operations().next() else { return false };
        let takes_in = words::may_block(self.text(&first.name)) || words::has_part(self.text(&first.name), "read next");
        let is_result = |it: &Assign| it.value == first.span && words::tells_of_failure(self.text(&it.target));
        let skips = |node: &Node| {
            matches!(node, Node::Choice(choice) if matches!(&choice.arms[0].1[..], [Node::Jump(it)] if it.kind == JumpKind::Continue)
                && conditions::of_arms(self.scope.file, choice)[0] == Sign::Failed)
        };
        let mut after = self.nodes.iter().skip_while(|node| !matches!(node, Node::Assign(it) if is_result(it)));
        self.it.each.is_none() && self.ends_well && !takes_in && after.nth(1).is_some_and(|node| skips(node))
    }

    /// Other code is handed each failure, and a result goes round too if it is found wanting. A server's loop may look
    /// like that, but it does not return what it has received, and tells no retry policy of its failures.
    fn is_judged_elsewhere(&self) -> bool {
        let returns_result = |attempt: &Try| {
            let body = syntax::all([&attempt.body]);
            let is_returned = |variable: &str| {
                let returns = |it: &Jump| {
                    it.kind == JumpKind::Return && identifiers(self.text(&it.span)).eq(["return", variable])
                };
                body.iter().any(|node| matches!(node, Node::Jump(it) if returns(it)))
            };
            let is_result = |it: &Assign| self.operations().any(|call| call.span.end == it.value.end);
            syntax::assignments(&body).any(|it| is_result(it) && is_returned(self.text(&it.target)))
        };
        let tells_policy = |(call, paths): &(&Call, Paths)| {
            self.it.span.contains(&call.span.start)
                && paths.is_only_failed()
                && self.scope.comes_from_policy(self.scope.file.owner_of(call))
        };
        self.ends_well
            && flow::is_endless(self.scope.file, self.it)
            && !self.retries.only(0, UNKNOWN).any()
            && (self.it.body.iter().any(|node| matches!(node, Node::Try(it) if returns_result(it)))
                || self.scope.calls.iter().any(tells_policy))
    }

    /// Whether it settles the matter that only a failure goes round. In C a result that is not zero may as well mean
    /// "more to come", so there the rounds must be counted too.
    fn is_shape_enough(&self) -> bool {
        let is_counted = self.has_counter(&self.header());
        let is_plain = !(self.resumes || self.scope.file.language == Language::C || self.goes_on_after_success());
        self.retries.any_with(WAITED) || is_counted || is_plain
    }
}
