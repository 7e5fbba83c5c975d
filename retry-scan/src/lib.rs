//! Finds retry code in source files: control flow that goes from a failure back to the same operation.
//!
//! Start with [`scan`]. No string or comment of the source is in anything that it gives.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod conditions;
mod files;
mod flow;
mod languages;
mod libraries;
mod lower;
mod outliers;
mod pieces;
mod rules;
mod syntax;
mod words;

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

pub use self::files::{is_source, scan};
pub use self::languages::Language;
pub use self::outliers::Outlier;

/// A longer file is passed over.
pub const MOST_BYTES: u64 = 2 << 20;
/// So is one whose syntax nests more deeply.
pub const MOST_DEPTH: usize = 500;
/// A function with more calls, assignments and branches is left out. Some rules compare each with all the others.
pub const MOST_NODES: usize = 5000;
/// A comment with this in it accepts the findings of the retry code on its line, or of the next line that has code.
pub const ACCEPTANCE: &str = "retryscope: accept";

/// What some files and folders hold.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// In the order of files and lines.
    pub pieces: Vec<Piece>,
    /// Places that treat an error otherwise than most do.
    pub outliers: Vec<Outlier>,
    /// The files of which all or some was not read.
    pub passed_over: Vec<(PathBuf, Reason)>,
    /// How many files were read.
    pub files: u64,
    /// And how many lines they have.
    pub lines: u64,
}

/// A piece of retry code.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Piece {
    /// Its path, starting as the one that was given does.
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    /// Where it starts, or makes the next attempt.
    pub line: u32,
    /// The first and the last line that belong to it.
    pub lines: [u32; 2],
    /// None at a file's top level.
    pub function: Option<String>,
    /// That of its file.
    pub language: Language,
    /// How it gets to the next attempt.
    pub mechanism: Mechanism,
    /// The library, or the project's own function, that retries for it.
    pub library: Option<String>,
    /// Whether its attempts are limited, by count or by time. None where settings or other code decide.
    pub cap: Option<bool>,
    /// Whether it waits between attempts. None likewise.
    pub delay: Option<bool>,
    /// It keeps up a connection and backs off, so it is meant to have no cap.
    #[serde(skip)]
    pub is_reconnect: bool,
    /// It sets up a library's client, so no attempt has a line in it.
    #[serde(skip)]
    pub only_sets_up: bool,
    /// A comment accepts its findings.
    #[serde(skip)]
    pub is_accepted: bool,
    /// Its first few lines from `line` on, without their strings and comments.
    #[serde(skip)]
    pub excerpt: Vec<String>,
}

/// How retry code gets to its next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mechanism {
    /// By a loop or a `goto`, or by a second try that is written out.
    Loop,
    /// By calling itself.
    Recursion,
    /// Through a timer or a handler of events.
    Callback,
    /// By putting the work back on a queue.
    Requeue,
    /// Through a library, or a function of the project's that retries for others.
    Library,
}

/// Why a file was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is displayed as a sentence")]
pub enum Reason {
    Unreadable(std::io::ErrorKind),
    TooLong,
    NotText,
    DoesNotParse,
    ParsesInPart,
    TooDeep,
    HasLongFunction,
    OtherLanguage,
    Generated,
}

fn lossy<S: serde::Serializer>(path: &std::path::Path, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&path.display())
}

impl fmt::Display for Mechanism {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Reason {
    /// Whether the file's other functions were read.
    pub fn is_partial(self) -> bool {
        matches!(self, Self::ParsesInPart | Self::HasLongFunction)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(kind) => write!(out, "it cannot be read: {kind}"),
            Self::TooLong => write!(out, "it is longer than {} MiB", MOST_BYTES >> 20),
            Self::OtherLanguage => out.write_str("its name is not that of a file in a known language"),
            Self::Generated => out.write_str("it is generated or minified"),
            Self::NotText => out.write_str("it is not UTF-8"),
            Self::DoesNotParse => out.write_str("it does not parse"),
            Self::ParsesInPart => out.write_str("it does not parse"),
            Self::HasLongFunction => {
                write!(out, "it has a function of over {MOST_NODES} calls and branches")
            }
            Self::TooDeep => write!(out, "it nests more than {MOST_DEPTH} deep"),
        }
    }
}
