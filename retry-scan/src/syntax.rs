//! A file as the rules see it, whatever its language: functions, and in each its calls and control flow.

use std::ops::Range;

use crate::Language;
use crate::libraries::Library;

/// Bytes of [`File::text`].
pub type Span = Range<usize>;

pub struct File {
    pub language: Language,
    /// The source, with spaces in place of its comments and `"` and spaces in place of its strings.
    pub text: String,
    /// Where each line starts.
    pub lines: Vec<usize>,
    /// The first stands for the file's top level.
    pub functions: Vec<Function>,
    /// Where comments that accept a finding start.
    pub acceptances: Vec<usize>,
    /// Those that it imports.
    pub libraries: Vec<&'static Library>,
    /// Some functions have been left out, since they do not parse.
    pub is_partial: bool,
}

#[derive(Default)]
pub struct Function {
    pub span: Span,
    pub name: Span,
    pub parameters: Vec<Span>,
    /// What a method of Go calls itself.
    pub receiver: Span,
    /// The function that it is defined in.
    pub outer: Option<usize>,
    pub decorators: Vec<Span>,
    pub body: Block,
}

/// In the order in which they are carried out.
pub type Block = Vec<Node>;

pub enum Node {
    Call(Call),
    /// A function with no name that is not an argument.
    Closure(Closure),
    Choice(Choice),
    Try(Try),
    Loop(Box<Loop>),
    Jump(Jump),
    Label(Span),
    Assign(Assign),
}

pub struct Call {
    pub span: Span,
    /// `self.queue.put`
    pub callee: Span,
    /// `put`
    pub name: Span,
    pub arguments: Vec<Span>,
    /// Those of its arguments that are functions.
    pub closures: Vec<Closure>,
    /// It sends to a channel, which is its callee.
    pub is_send: bool,
    /// Its first argument names an event that tells of a failure.
    pub is_on_failure: bool,
}

pub struct Closure {
    pub span: Span,
    pub body: Block,
    /// It is assigned to a handler of failures, such as `onclose`.
    pub is_on_failure: bool,
}

pub struct Choice {
    /// Of a switch.
    pub subject: Option<Span>,
    /// An `else` or a `default` has an empty condition.
    pub arms: Vec<(Span, Block)>,
    pub takes_break: bool,
}

pub struct Try {
    pub body: Block,
    /// Each with the types that it catches.
    pub handlers: Vec<(Span, Block)>,
    pub otherwise: Block,
    pub finally: Block,
}

pub struct Loop {
    pub span: Span,
    pub label: Span,
    /// Empty if it has none.
    pub condition: Span,
    /// The calls and steps of its condition and its update.
    pub head: Block,
    /// Its variable, and what that goes over.
    pub each: Option<(Span, Span)>,
    pub body: Block,
    /// Python's `else`.
    pub otherwise: Block,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JumpKind {
    Break,
    Continue,
    Return,
    Throw,
    Goto,
}

pub struct Jump {
    pub span: Span,
    pub kind: JumpKind,
    pub label: Span,
}

pub struct Assign {
    pub target: Span,
    pub value: Span,
    /// The new value is worked out from the old.
    pub is_step: bool,
}

impl File {
    pub fn at(&self, span: &Span) -> &str {
        &self.text[span.clone()]
    }

    /// `self.queue`, of `self.queue.put(job)`.
    pub fn owner_of(&self, call: &Call) -> &str {
        self.text[call.callee.start..call.name.start.max(call.callee.start)].trim_end().trim_end_matches('.').trim_end()
    }

    /// From one.
    pub fn line_of(&self, place: usize) -> u32 {
        self.lines.partition_point(|&start| start <= place) as u32
    }
}

impl Node {
    /// The blocks directly inside it.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Call(call) => call.closures.iter().map(|closure| &closure.body).collect(),
            Self::Closure(closure) => vec![&closure.body],
            Self::Choice(choice) => choice.arms.iter().map(|(_, block)| block).collect(),
            Self::Try(it) => {
                let handlers = it.handlers.iter().map(|(_, block)| block);
                [&it.body].into_iter().chain(handlers).chain([&it.otherwise, &it.finally]).collect()
            }
            Self::Loop(it) => vec![&it.head, &it.body, &it.otherwise],
            Self::Jump(_) | Self::Label(_) | Self::Assign(_) => Vec::new(),
        }
    }
}

/// Every node of some blocks, however deep, in order.
pub fn all<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Vec<&'a Node> {
    fn add<'a>(block: &'a Block, found: &mut Vec<&'a Node>) {
        for node in block {
            found.push(node);
            node.blocks().into_iter().for_each(|inner| add(inner, found));
        }
    }
    let mut found = Vec::new();
    blocks.into_iter().for_each(|block| add(block, &mut found));
    found
}

pub fn calls<'a>(nodes: &[&'a Node]) -> impl Iterator<Item = &'a Call> {
    nodes.iter().filter_map(|node| if let Node::Call(call) = node { Some(call) } else { None })
}

pub fn loops<'a>(nodes: &[&'a Node]) -> impl Iterator<Item = &'a Loop> {
    nodes.iter().filter_map(|node| if let Node::Loop(it) = node { Some(&**it) } else { None })
}

pub fn assignments<'a>(nodes: &[&'a Node]) -> impl Iterator<Item = &'a Assign> {
    nodes.iter().filter_map(|node| if let Node::Assign(assign) = node { Some(assign) } else { None })
}

/// Of `if`s and cases.
pub fn conditions<'a>(nodes: &[&'a Node]) -> impl Iterator<Item = &'a Span> {
    let arms = nodes.iter().filter_map(|node| if let Node::Choice(choice) = node { Some(&choice.arms) } else { None });
    arms.flatten().map(|(condition, _)| condition)
}
