//! Loops that wait for something, and send nothing again.

use super::Rounds;
use crate::conditions::{self, Sign};
use crate::flow;
use crate::syntax::{self, Call, Node, Try};
use crate::words::{self, has_part, is_in};

impl Rounds<'_> {
    /// It catches nothing, and only looks at a state.
    pub(super) fn only_polls(&self) -> bool {
        !self.nodes.iter().any(|it| matches!(it, Node::Try(_)))
            && self.operations().all(|call| has_part(self.text(&call.name), "state exists ready"))
    }

    /// A failure is only logged, so the next round comes all the same, as that of a periodic task does.
    pub(super) fn only_logs(&self) -> bool {
        let file = self.scope.file;
        let is_log = |node: &&Node| matches!(node, Node::Call(call) if words::is_inert(file.at(&call.callee), file.at(&call.name)));
        let makes_no_difference = |node: &&Node| match node {
            Node::Try(_) => false,
            Node::Choice(it) if conditions::of_arms(file, it).contains(&Sign::Failed) => {
                syntax::all(node.blocks()).iter().all(is_log)
            }
            _ => true,
        };
        let is_reconnect = self.backs_off() || self.counts_attempts() || self.has_call(words::connects);
        flow::is_endless(file, self.it) && !is_reconnect && self.nodes.iter().all(makes_no_difference)
    }

    /// It polls for what comes in, and sends nothing.
    pub(super) fn only_listens(&self) -> bool {
        self.has_call(|name| name == "poll")
            && !self.has_call(|name| has_part(name, "send sendto sendmsg resend write"))
    }

    /// All that it catches is the time-out of a wait for a future, whose work goes on regardless.
    pub(super) fn only_awaits(&self) -> bool {
        let is_awaiting = |call: &Call| {
            is_in(self.text(&call.name), "get result join")
                && has_part(self.scope.file.owner_of(call), "future fut promise")
        };
        let awaits = |attempt: &Try| {
            let body = syntax::all([&attempt.body]);
            attempt
                .handlers
                .iter()
                .all(|(types, _)| has_part(self.text(types), "timeout") || words::is_benign(self.text(types)))
                && syntax::calls(&body).any(is_awaiting)
                && syntax::calls(&body).all(|call| is_awaiting(call) || !self.scope.is_operation(call))
        };
        let is_made_anew = |call: &Call| {
            syntax::assignments(&self.nodes).any(|it| self.text(&it.target) == self.scope.file.owner_of(call))
        };
        let mut attempts =
            self.nodes.iter().filter_map(|it| if let Node::Try(it) = it { Some(it) } else { None }).peekable();
        attempts.peek().is_some()
            && attempts.all(awaits)
            && !self.operations().any(|it| is_awaiting(it) && is_made_anew(it))
    }
}
