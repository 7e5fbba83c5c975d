//! What each grammar calls the constructs that matter. A language is one file here, and one entry of `ALL`.

mod c;
mod go;
mod java;
mod javascript;
mod python;
mod rust;

use std::path::Path;

use serde::Serialize;

const ALL: [&Grammar; 7] =
    [&c::C, &go::GO, &java::JAVA, &javascript::JAVASCRIPT, &javascript::TYPESCRIPT, &python::PYTHON, &rust::RUST];

/// TypeScript counts as JavaScript.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub enum Language {
    C,
    Go,
    Java,
    JavaScript,
    Python,
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Other,
    /// A string or the like, whose text is never kept.
    Literal,
    Comment,
    Function,
    Closure,
    Decorator,
    Call,
    If,
    Switch,
    Case,
    /// The label of a case, where it is a node of its own.
    Pattern,
    While,
    DoWhile,
    For,
    ForEach,
    Try,
    Catch,
    Else,
    Finally,
    Break,
    Continue,
    Return,
    Throw,
    Goto,
    Labeled,
    Assign,
    /// `i++` and `i += 2`
    Step,
    /// To a channel.
    Send,
}

pub(crate) struct Grammar {
    pub language: Language,
    pub extensions: &'static [&'static str],
    pub parser: fn() -> tree_sitter::Language,
    /// The kinds of node for each role, with spaces between them.
    pub roles: &'static [(Role, &'static str)],
    /// The fields of a case that say when it is taken.
    pub patterns: &'static [&'static str],
    /// A `break` in a case leaves only its switch.
    pub switch_takes_break: bool,
}

impl Grammar {
    pub fn of(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?.to_str()?;
        ALL.into_iter().find(|grammar| grammar.extensions.contains(&extension))
    }

    /// By the id of each kind of node.
    pub fn role_table(&self, parser: &tree_sitter::Language) -> Vec<Role> {
        let role = |id| {
            let kind = parser.node_kind_for_id(id).filter(|_| parser.node_kind_is_named(id))?;
            self.roles.iter().find(|(_, kinds)| kinds.split_whitespace().any(|it| it == kind)).map(|(role, _)| *role)
        };
        (0..parser.node_kind_count() as u16).map(|id| role(id).unwrap_or(Role::Other)).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_that_is_named_is_in_its_grammar() {
        for grammar in super::ALL.into_iter().filter(|it| !it.extensions.contains(&"ts")) {
            let parser = (grammar.parser)();
            for kind in grammar.roles.iter().flat_map(|(_, kinds)| kinds.split_whitespace()) {
                assert_ne!(parser.id_for_node_kind(kind, true), 0, "{:?} has no {kind}", grammar.language);
            }
        }
    }
}
