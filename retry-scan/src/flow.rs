//! Follows every path through a block. A path is known only by a few flags, so all of them fit in one word.

use crate::conditions::{self, Sign};
use crate::syntax::{Block, Call, Choice, File, Jump, JumpKind, Loop, Node, Try};
use crate::words;

/// It has met a failure.
pub const FAILED: u8 = 1;
pub const BENIGN: u8 = 1 << 1;
pub const WAITED: u8 = 1 << 2;
/// After its failure it has called code that may wait, or give up.
pub const UNKNOWN: u8 = 1 << 3;
/// It has stepped a counter.
pub const COUNTED: u8 = 1 << 4;
/// It has set a variable of the loop's condition.
pub const FLAGGED: u8 = 1 << 5;

/// A bit for each set of flags that some path has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Paths(u64);

/// Where the paths through a block go.
#[derive(Default)]
pub struct Ends<'a> {
    pub next: Paths,
    pub leaves: Paths,
    /// By their labels.
    pub breaks: Vec<(&'a str, Paths)>,
    pub continues: Vec<(&'a str, Paths)>,
}

pub enum Event<'a> {
    Call(&'a Call),
    Goto(&'a Jump),
}

pub struct Walk<'a, 'w> {
    pub file: &'a File,
    /// The condition of the loop whose body this is.
    pub condition: &'a str,
    /// It is told of each call and `goto`, also in closures, with the paths that reach it.
    pub watcher: Option<&'w mut dyn FnMut(Event<'a>, Paths)>,
}

impl Paths {
    pub const START: Self = Self(1);

    fn flags(self) -> impl Iterator<Item = u8> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| rest.trailing_zeros() as u8)?;
            rest &= rest - 1;
            Some(lowest)
        })
    }

    fn map(self, change: impl Fn(u8) -> Option<u8>) -> Self {
        Self(self.flags().filter_map(change).fold(0, |bits, flags| bits | 1 << flags))
    }

    pub fn with(self, flag: u8) -> Self {
        self.map(|flags| Some(flags | flag))
    }

    pub fn after(self, sign: Sign) -> Self {
        match sign {
            Sign::Nothing => self,
            Sign::Failed => self.with(FAILED),
            Sign::Benign => self.with(BENIGN),
        }
    }

    /// Those that have all of `has`, and none of `lacks`.
    pub fn only(self, has: u8, lacks: u8) -> Self {
        self.map(|flags| (flags & has == has && flags & lacks == 0).then_some(flags))
    }

    pub fn failures(self) -> Self {
        self.only(FAILED, BENIGN)
    }

    /// Whether it is reached only after a failure.
    pub fn is_only_failed(self) -> bool {
        self.failures().any() && !self.only(0, FAILED).any()
    }

    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn any_with(self, flag: u8) -> bool {
        self.only(flag, 0).any()
    }
}

impl std::ops::BitOr for Paths {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl<'a> Ends<'a> {
    /// Takes over another block's jumps, and gives the paths that run off its end.
    fn absorb(&mut self, other: Self) -> Paths {
        self.leaves = self.leaves | other.leaves;
        self.breaks.extend(other.breaks);
        self.continues.extend(other.continues);
        other.next
    }
}

/// Takes out the jumps that are meant for a statement with this label.
pub fn take(jumps: &mut Vec<(&str, Paths)>, label: &str) -> Paths {
    jumps
        .extract_if(.., |(own, _)| own.is_empty() || *own == label)
        .fold(Paths::default(), |all, (_, paths)| all | paths)
}

impl<'a> Walk<'a, '_> {
    pub fn block(&mut self, block: &'a Block, start: Paths) -> Ends<'a> {
        let mut ends = Ends { next: start, ..Ends::default() };
        for node in block {
            let now = ends.next;
            ends.next = match node {
                Node::Call(call) => self.call(call, now, &mut ends),
                Node::Closure(closure) => {
                    self.closure(
                        &closure.body,
                        if closure.is_on_failure { Paths::START.with(FAILED) } else { Paths::START },
                    );
                    now
                }
                Node::Choice(choice) => self.choice(choice, now, &mut ends),
                Node::Try(attempt) => self.attempt(attempt, now, &mut ends),
                Node::Loop(inner) => self.inner_loop(inner, now, &mut ends),
                Node::Jump(jump) => self.jump(jump, now, &mut ends),
                // A `goto` may come here.
                Node::Label(_) if !now.any() => Paths::START,
                Node::Label(_) => now,
                Node::Assign(assign) if assign.is_step => now.with(COUNTED),
                Node::Assign(assign) if words::shares_identifier(self.file.at(&assign.target), self.condition) => {
                    now.with(FLAGGED)
                }
                Node::Assign(_) => now,
            };
        }
        ends
    }

    fn closure(&mut self, body: &'a Block, start: Paths) {
        if self.watcher.is_some() {
            self.block(body, start);
        }
    }

    fn call(&mut self, call: &'a Call, now: Paths, ends: &mut Ends<'a>) -> Paths {
        let (callee, name) = (self.file.at(&call.callee), self.file.at(&call.name));
        self.watcher.iter_mut().for_each(|watcher| watcher(Event::Call(call), now));
        for (place, closure) in call.closures.iter().enumerate() {
            let is_handler = call.is_on_failure
                || words::is_in(name, "catch or_else exceptionally add_errback onfailure onerror")
                || (name == "then" && place == 1);
            let start = if is_handler { now.with(FAILED) } else { now };
            self.closure(&closure.body, if words::is_timer(name) { start.with(WAITED) } else { start });
        }
        let waits_inside = || {
            let inner = crate::syntax::all(call.closures.iter().map(|closure| &closure.body));
            crate::syntax::calls(&inner).any(|call| words::is_timer(self.file.at(&call.name)))
        };
        if words::is_exit(name) {
            ends.leaves = ends.leaves | now;
            Paths::default()
        } else if words::is_wait(name) || (name == "Promise" && waits_inside()) {
            now.with(WAITED)
        } else if !now.any_with(FAILED) || words::is_inert(callee, name) || words::is_for_interrupts(name) {
            now
        } else {
            now.only(0, FAILED) | now.only(FAILED, 0).with(UNKNOWN)
        }
    }

    fn choice(&mut self, choice: &'a Choice, now: Paths, ends: &mut Ends<'a>) -> Paths {
        let mut next = Paths::default();
        for ((_, block), sign) in choice.arms.iter().zip(conditions::of_arms(self.file, choice)) {
            let mut arm = self.block(block, now.after(sign));
            if choice.takes_break {
                next = next | take(&mut arm.breaks, "");
            }
            next = next | ends.absorb(arm);
        }
        next
    }

    fn attempt(&mut self, attempt: &'a Try, now: Paths, ends: &mut Ends<'a>) -> Paths {
        let body = self.block(&attempt.body, now);
        let otherwise = self.block(&attempt.otherwise, ends.absorb(body));
        let mut next = ends.absorb(otherwise);
        for (types, block) in &attempt.handlers {
            let handler = self.block(block, now.after(conditions::of_handler(self.file.at(types))));
            next = next | ends.absorb(handler);
        }
        let finally = self.block(&attempt.finally, next);
        ends.absorb(finally)
    }

    /// A failure after which it only goes round again is its own affair.
    fn inner_loop(&mut self, inner: &'a Loop, now: Paths, ends: &mut Ends<'a>) -> Paths {
        let (label, head) = (self.file.at(&inner.label), self.block(&inner.head, now));
        let [holds, _] = conditions::of(self.file.at(&inner.condition), self.file.language);
        let mut body = self.block(&inner.body, ends.absorb(head).after(holds));
        take(&mut body.continues, label);
        let broken = take(&mut body.breaks, label);
        let waited = if ends.absorb(body).any_with(WAITED) { now.with(WAITED) } else { Paths::default() };
        let otherwise =
            self.block(&inner.otherwise, if is_endless(self.file, inner) { Paths::default() } else { now | waited });
        broken | ends.absorb(otherwise)
    }

    fn jump(&mut self, jump: &'a Jump, now: Paths, ends: &mut Ends<'a>) -> Paths {
        match jump.kind {
            JumpKind::Break => ends.breaks.push((self.file.at(&jump.label), now)),
            JumpKind::Continue => ends.continues.push((self.file.at(&jump.label), now)),
            JumpKind::Return | JumpKind::Goto => ends.leaves = ends.leaves | now,
            JumpKind::Throw => ends.leaves = ends.leaves | now.with(FAILED),
        }
        if let Some(watcher) = self.watcher.as_mut().filter(|_| jump.kind == JumpKind::Goto) {
            watcher(Event::Goto(jump), now);
        }
        Paths::default()
    }
}

/// Whether only a jump can end it.
pub fn is_endless(file: &File, it: &Loop) -> bool {
    match &it.each {
        Some((_, over)) => file.at(over).contains("count(") || file.at(over).ends_with(".."),
        None => words::identifiers(file.at(&it.condition)).all(|word| words::is_in(word, "true 1")),
    }
}
