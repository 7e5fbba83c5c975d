//! What the source shows of a retry loop's cap, its delay and the errors that it retries.

use super::Rounds;
use crate::Mechanism;
use crate::conditions::{self, Sign};
use crate::flow::{self, COUNTED, FLAGGED, Paths, UNKNOWN, WAITED, Walk};
use crate::rules::{Handler, Hit};
use crate::syntax::{self, Assign, Block, Call, Node};
use crate::words::{self, has_part, identifiers, is_in};

/// Too general to say which errors a project retries.
const ANY_ERROR: &str = "exception throwable baseexception error runtimeexception";

impl Rounds<'_> {
    pub(super) fn hit(&self) -> Hit {
        let (text, delay) = (self.text(&self.it.span), self.delay());
        let grows = has_part(text, "backoff") || ["*=", "**", "<<", "* 2"].iter().any(|it| text.contains(it));
        let is_reconnect = delay == Some(true) && grows && (words::connects(text) || words::connects(self.scope.name));
        Hit { is_reconnect, handlers: self.handlers(), ..Hit::new(&self.it.span, Mechanism::Loop, self.cap(), delay) }
    }

    /// Other code has a say: it is called after a failure, is named for retries, or is told which attempt this is.
    fn is_decided_elsewhere(&self) -> bool {
        let is_told = |call: &Call| call.arguments.iter().any(|it| self.has_counter(self.text(it)));
        !self.retries.any()
            || self.retries.any_with(UNKNOWN)
            || self.has_call(words::tells_of_retries)
            || self.operations().any(is_told)
    }

    /// The conditions that can end it. One that only clamps a wait or thins out a log cannot.
    fn exits(&self) -> impl Iterator<Item = &str> {
        let ends = |node: &&Node| match node {
            Node::Jump(_) => true,
            Node::Call(call) => words::is_exit(self.text(&call.name)),
            Node::Assign(it) => words::shares_identifier(self.text(&it.target), self.condition),
            _ => false,
        };
        let choices = self
            .nodes
            .iter()
            .filter(move |node| matches!(node, Node::Choice(_)) && syntax::all(node.blocks()).iter().any(ends));
        let conditions = choices.flat_map(|node| syntax::conditions(&[*node]).collect::<Vec<_>>());
        conditions.map(|it| self.text(it)).chain([self.condition])
    }

    /// `most is not None and tries >= most` limits nothing unless other code has set `most`.
    fn is_optional(&self, limit: &str) -> bool {
        let clauses = || limit.split("&&").flat_map(|it| it.split(" and "));
        let is_switch = |clause: &str| {
            let mut names = identifiers(clause).filter(|it| !is_in(it, "is not none nil null undefined 0 self this"));
            let (Some(name), None) = (names.next(), names.next()) else { return false };
            !self.has_counter(name) && clauses().filter(|it| words::shares_identifier(it, name)).count() > 1
        };
        limit != self.condition && !limit.contains("||") && !limit.contains(" or ") && clauses().any(is_switch)
    }

    /// The `left > 0` of `while (left >= 0) { … if (left > 0) left--; … }`, which stops the counter one short of the end.
    fn brake(&self) -> Option<&str> {
        let compact = |text: &str| text.replace([' ', '(', ')'], "");
        let condition = compact(self.condition);
        let (counter, bound) = condition.split_once(">=").or(condition.split_once("<="))?;
        let is_counter = |it: &&Assign| [counter, bound].contains(&self.text(&it.target));
        let [step] = syntax::assignments(&self.nodes).filter(is_counter).collect::<Vec<_>>()[..] else { return None };
        let is_by_one = step.is_step && identifiers(self.text(&step.value)).all(|it| it == "1" || it == counter);
        let choices = self.nodes.iter().filter_map(|it| if let Node::Choice(it) = it { Some(&it.arms) } else { None });
        let has_step = |block: &Block| syntax::assignments(&syntax::all([block])).any(|it| it.target == step.target);
        let is_strict = |test: &str| compact(test) == condition.replace('=', "");
        let (brake, _) = choices.flatten().find(|(test, block)| is_strict(self.text(test)) && has_step(block))?;
        // The paths through a handler do not show what its `try` had done before the failure.
        let is_in_try = self.nodes.iter().any(|node| matches!(node, Node::Try(it) if has_step(&it.body)));
        (is_by_one && !is_in_try && self.retries.only(0, COUNTED).any()).then(|| self.text(brake))
    }

    fn cap(&self) -> Option<bool> {
        if let Some(brake) = self.brake() {
            let is_harmless = |it: &str| it.is_empty() || it == brake || it == self.condition;
            let may_end = !self.conditions().all(is_harmless) || self.retries.only(UNKNOWN, COUNTED).any();
            return (!may_end).then_some(false);
        }
        let is_endless = flow::is_endless(self.scope.file, self.it);
        let is_limit =
            |text: &str| self.has_counter(text) || (words::tells_the_time(text) && words::is_comparison(text));
        let limits: Vec<_> = self.exits().filter(|it| is_limit(it)).collect();
        if (self.it.each.is_some() && !is_endless) || limits.iter().any(|it| !self.is_optional(it)) {
            return Some(true);
        }
        if !limits.is_empty() {
            return None;
        }
        let is_only_a_flag = self.it.each.is_none()
            && identifiers(self.condition).filter(|it| *it != "not").count() == 1
            && !self.retries.any_with(FLAGGED)
            && !self.retries.any_with(COUNTED);
        // A condition that is about no failure may be a limit that is kept elsewhere.
        let is_about_failure = |text: &str| {
            conditions::of(text, self.scope.file.language) != [Sign::Nothing; 2] && !words::tells_of_retries(text)
        };
        let has_other_exit =
            self.conditions().any(|it| !it.is_empty() && it != self.condition && !is_about_failure(it));
        // What is given a context or a deadline fails for good when that has run out.
        let has_deadline = has_part(self.text(&self.it.span), "ctx deadline signal");
        let may_end = has_other_exit || has_deadline || self.counts_attempts() || self.is_decided_elsewhere();
        ((is_endless || is_only_a_flag) && !may_end).then_some(false)
    }

    fn delay(&self) -> Option<bool> {
        let (text, has_wait) = (self.text(&self.it.span), self.has_call(words::is_wait));
        if self.retries.any_with(WAITED) || (!self.retries.any() && has_wait) {
            return Some(true);
        }
        let may_wait = has_wait || words::tells_of_pace(text) || text.contains("<-") || self.has_call(words::may_block);
        // An attempt that has timed out has taken its time.
        let retried: Vec<_> = self.handlers().into_iter().filter(|it| it.is_retried).collect();
        let is_for_timeouts = !retried.is_empty() && retried.iter().all(|it| has_part(&it.error, "timeout"));
        (!may_wait && !is_for_timeouts && !self.is_decided_elsewhere()).then_some(false)
    }

    fn handlers(&self) -> Vec<Handler> {
        let (file, mut found) = (self.scope.file, Vec::new());
        let all =
            self.it.body.iter().filter_map(|node| if let Node::Try(it) = node { Some(&it.handlers) } else { None });
        for (types, block) in all.flatten().filter(|(types, _)| conditions::of_handler(file.at(types)) == Sign::Failed)
        {
            let ends = Walk { file, condition: "", watcher: None }.block(block, Paths::START);
            let is_retried = ends.next.any() || !ends.continues.is_empty();
            let is_type = |it: &&str| (it.ends_with("Error") || it.ends_with("Exception")) && !is_in(it, ANY_ERROR);
            let names = file.at(types).split([',', '|']).filter_map(|it| identifiers(it).rfind(is_type));
            found.extend(names.map(|name| Handler { error: name.to_owned(), start: types.start, is_retried }));
        }
        found
    }
}
