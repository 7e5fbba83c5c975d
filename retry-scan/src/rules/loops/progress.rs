//! Loops whose next round is for other work, whatever became of this one.

use super::Rounds;
use crate::Language;
use crate::conditions::{self, Sign};
use crate::flow::{FLAGGED, WAITED};
use crate::syntax::{self, Assign, Call};
use crate::words::{self, has_part, identifiers, is_in, shares_identifier};

/// Calls that give a loop another piece of work.
const TAKES_NEXT: &str = "next hasnext has_next hasmoreelements pop popleft pop_front pop_back shift poll_next \
    poll_frame scan readline getline fgets readdir strtok strsep isempty is_empty";
/// Calls that make a name which differs each time.
const MAKES_NAME: &str = "unique mktemp";

impl Rounds<'_> {
    pub(super) fn makes_progress(&self) -> bool {
        if let Some(is_over_items) = self.goes_over_items() {
            return is_over_items;
        }
        if words::tells_of_retries(&self.header()) {
            return false;
        }
        let is_plain = !self.counts_attempts() && !self.backs_off();
        self.is_indexed() || (is_plain && (self.takes_next() || self.follows_links() || self.makes_name()))
    }

    /// None unless it goes over a collection. One of delays is a policy.
    fn goes_over_items(&self) -> Option<bool> {
        let (variable, over) = self.it.each.as_ref().map(|(variable, over)| (self.text(variable), self.text(over)))?;
        if has_part(variable, "attempt retry delay wait backoff") || has_part(over, "delays backoff backoffs retrying")
        {
            return Some(false);
        }
        let is_go_count =
            self.scope.file.language == Language::Go && has_part(over, "max timer") && words::tells_of_retries(over);
        let is_range = ["range(", "..", "count("].iter().any(|it| over.contains(it)) || over.parse::<u32>().is_ok();
        (!is_range).then_some(!is_go_count)
    }

    /// Its counter picks the work.
    fn is_indexed(&self) -> bool {
        let is_counter = |it: &&str| self.counters.contains(it) && !words::tells_of_retries(it);
        let has_counter = |text: &str| text.len() < 40 && identifiers(text).any(|it| is_counter(&it));
        let is_given = |text: &str| {
            let is_argument = |call: &Call| call.arguments.iter().any(|it| shares_identifier(self.text(it), text));
            self.operations().any(is_argument)
        };
        let is_derived =
            |it: &Assign| !it.is_step && has_counter(self.text(&it.value)) && is_given(self.text(&it.target));
        let body = self.text(&self.it.span);
        let is_index = |counter: &&str| body.contains(&format!("[{counter}]")) || body.contains(&format!("*{counter}"));
        (self.it.each.is_some() || identifiers(self.condition).any(|it| is_counter(&it)))
            && (self.operations().any(|call| call.arguments.iter().any(|it| has_counter(self.text(it))))
                || self.counters.iter().any(is_index)
                || syntax::assignments(&self.nodes).any(is_derived))
    }

    fn takes_next(&self) -> bool {
        let is_taking = |call: &Call| {
            let is_its_own = call.arguments.is_empty() || shares_identifier(self.text(&call.callee), self.condition);
            is_in(self.text(&call.name).trim_start_matches('_'), TAKES_NEXT)
                && (is_its_own || self.scope.file.language == Language::C)
        };
        has_part(self.condition, "len length size") || syntax::calls(&self.nodes).any(is_taking)
    }

    /// `while link: link = link.next`
    fn follows_links(&self) -> bool {
        // `for err != nil { err = again(err) }`
        let is_result =
            words::tells_of_failure(self.condition) && ["!=", "=="].iter().any(|it| self.condition.contains(it));
        let is_link = |it: &Assign| {
            let (target, value) = (self.text(&it.target), self.text(&it.value));
            !it.is_step
                && !self.it.condition.contains(&it.target.start)
                && shares_identifier(target, self.condition)
                && shares_identifier(value, self.condition)
        };
        // A state machine stays where it is after a failure.
        let is_after_failure = !self.retries.only(0, FLAGGED).any();
        let head = syntax::all([&self.it.head]);
        !is_result && syntax::assignments(if is_after_failure { &self.nodes } else { &head }).any(is_link)
    }

    /// What one round receives is the input of the next, as in a handshake.
    pub(super) fn feeds_next_round(&self) -> bool {
        let is_test = |call: &Call| {
            syntax::conditions(&self.nodes).chain([&self.it.condition]).any(|it| it.contains(&call.span.start))
        };
        syntax::assignments(&self.nodes).any(|it| {
            let variable = self.text(&it.target);
            let is_fed = |call: &Call| {
                call.span.end <= it.target.start
                    && !is_test(call)
                    && call.arguments.iter().any(|given| self.text(given) == variable)
            };
            !it.is_step
                && !words::tells_of_retries(variable)
                && syntax::assignments(&self.nodes).filter(|other| self.text(&other.target) == variable).count() == 1
                && self.operations().any(|call| call.span.end == it.value.end)
                && self.operations().any(is_fed)
        })
    }

    /// `do { more = step() == OK; } while (more)`
    pub(super) fn goes_on_after_success(&self) -> bool {
        let flag = self.condition.trim_matches(['(', ')', ' ']);
        let mut values = syntax::assignments(&self.nodes).filter(|it| self.text(&it.target) == flag).peekable();
        let is_success = |it: &Assign| {
            conditions::of(self.text(&it.value), self.scope.file.language) == [Sign::Nothing, Sign::Failed]
        };
        values.peek().is_some() && values.all(is_success)
    }

    /// With a wait, a name that is taken is a lock.
    fn makes_name(&self) -> bool {
        let is_name_taken = has_part(self.text(&self.it.span), "eexist") || self.text(&self.it.span).contains("Exists");
        !self.retries.any_with(WAITED)
            && !self.has_counter(self.condition)
            && (is_name_taken || self.has_call(|it| has_part(it, MAKES_NAME)))
    }
}
