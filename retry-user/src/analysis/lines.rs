//! The lines of a program's own that have led to an attempt.

use std::collections::{BTreeMap, BTreeSet};

use retry_core::Trace;
use serde::{Deserialize, Serialize};

const MOST_LINES: usize = 200_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReachedLines {
    /// Without them, Node and the JVM have no lines.
    pub hooks: bool,
    /// Some are missing, since there was no room or events were lost.
    pub cut: bool,
    pub lines: BTreeMap<String, BTreeSet<u32>>,
    /// Some attempt was made on a library's own thread, so the code that waited for it is missing.
    #[serde(skip)]
    pub has_library_threads: bool,
    #[serde(skip)]
    count: usize,
}

impl ReachedLines {
    pub fn new(hooks: bool) -> Self {
        Self { hooks, ..Self::default() }
    }

    pub fn add(&mut self, trace: &Trace) {
        self.has_library_threads |= !trace.stack.is_empty() && !trace.stack.iter().any(|frame| frame.own);
        for (file, line) in trace.stack.iter().filter(|it| it.own).filter_map(|it| it.file.as_ref().zip(it.line)) {
            self.cut |= self.count == MOST_LINES;
            if !self.cut {
                self.count += usize::from(self.lines.entry(file.clone()).or_default().insert(line));
            }
        }
    }
}
