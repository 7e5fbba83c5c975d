//! The ways in which control goes from a failure back to the same operation.

mod again;
mod gotos;
mod handoffs;
mod library_calls;
mod loops;
mod recursion;
pub mod wrappers;

use std::cell::OnceCell;

use crate::flow::{Event, Paths, Walk};
use crate::syntax::{self, Assign, Call, File, Function, Jump, Node, Span};
use crate::words;
use crate::{MOST_NODES, Mechanism};

/// A piece of retry code.
pub struct Hit {
    /// Where it is reported, and all that belongs to it.
    pub start: usize,
    pub span: Span,
    pub mechanism: Mechanism,
    pub library: Option<String>,
    pub cap: Option<bool>,
    pub delay: Option<bool>,
    /// It keeps up a connection, with waits that grow.
    pub is_reconnect: bool,
    pub only_sets_up: bool,
    pub handlers: Vec<Handler>,
}

/// A type of error that a retry loop catches.
pub struct Handler {
    pub error: String,
    pub start: usize,
    pub is_retried: bool,
}

/// One function, with what every rule needs of it.
pub struct Scope<'a> {
    pub file: &'a File,
    pub function: &'a Function,
    pub name: &'a str,
    pub nodes: Vec<&'a Node>,
    /// With the paths that reach each from the function's start.
    pub calls: Vec<(&'a Call, Paths)>,
    pub gotos: Vec<(&'a Jump, Paths)>,
    has_limit: OnceCell<bool>,
}

impl Hit {
    pub fn new(span: &Span, mechanism: Mechanism, cap: Option<bool>, delay: Option<bool>) -> Self {
        let (start, span) = (span.start, span.clone());
        Self {
            start,
            span,
            mechanism,
            library: None,
            cap,
            delay,
            is_reconnect: false,
            only_sets_up: false,
            handlers: Vec::new(),
        }
    }

    /// One that is reported at `call`, though the whole function belongs to it.
    fn in_function(scope: &Scope, call: &Call, mechanism: Mechanism, cap: Option<bool>, delay: Option<bool>) -> Self {
        let span = if scope.function.outer.is_some() { &scope.function.span } else { &call.span };
        Self { start: call.span.start, ..Self::new(span, mechanism, cap, delay) }
    }
}

impl<'a> Scope<'a> {
    /// None for one of more than [`MOST_NODES`].
    pub fn new(file: &'a File, function: &'a Function) -> Option<Self> {
        let nodes = Some(syntax::all([&function.body])).filter(|nodes| nodes.len() <= MOST_NODES)?;
        let (mut calls, mut gotos) = (Vec::new(), Vec::new());
        let mut watcher = |event, paths| match event {
            Event::Call(call) => calls.push((call, paths)),
            Event::Goto(jump) => gotos.push((jump, paths)),
        };
        Walk { file, condition: "", watcher: Some(&mut watcher) }.block(&function.body, Paths::START);
        Some(Self { file, function, name: file.at(&function.name), nodes, calls, gotos, has_limit: OnceCell::new() })
    }

    pub fn hits(&self) -> Vec<Hit> {
        let mut hits = loops::find(self);
        hits.extend(gotos::find(self));
        hits.extend(library_calls::find(self));
        // These rest on less, and would mostly tell of the same code again.
        if hits.is_empty() {
            hits.extend(recursion::find(self).or_else(|| handoffs::find(self)).or_else(|| again::find(self)));
        }
        hits
    }

    /// Whether a call does work that could fail.
    fn is_operation(&self, call: &Call) -> bool {
        let name = self.file.at(&call.name);
        !(words::is_inert(self.file.at(&call.callee), name) || words::is_wait(name) || words::is_exit(name))
    }

    /// Whether this is a variable that holds what a retry policy has given, as after `pause = retrier.next()`.
    fn comes_from_policy(&self, variable: &str) -> bool {
        let is_from_policy = |it: &Assign| {
            let is_asked = |(call, _): &(&Call, Paths)| {
                call.span == it.value && words::tells_of_retries(self.file.at(&call.callee))
            };
            self.file.at(&it.target) == variable && self.calls.iter().any(is_asked)
        };
        syntax::assignments(&self.nodes).any(is_from_policy)
    }

    /// Whether the function weighs a count of attempts against a limit.
    fn has_limit(&self) -> bool {
        let is_limit = |text: &str| words::tells_of_retries(text) && words::is_comparison(text);
        *self.has_limit.get_or_init(|| syntax::conditions(&self.nodes).any(|it| is_limit(self.file.at(it))))
    }
}
