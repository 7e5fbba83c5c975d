//! Python.

use super::{Grammar, Language, Role};

pub(super) const PYTHON: Grammar = Grammar {
    language: Language::Python,
    extensions: &["py"],
    parser: || tree_sitter_python::LANGUAGE.into(),
    roles: &[
        (Role::Literal, "string"),
        (Role::Comment, "comment"),
        (Role::Function, "function_definition"),
        (Role::Closure, "lambda"),
        (Role::Decorator, "decorator"),
        (Role::Call, "call"),
        (Role::If, "if_statement elif_clause"),
        (Role::Switch, "match_statement"),
        (Role::Case, "case_clause"),
        (Role::Pattern, "case_pattern"),
        (Role::While, "while_statement"),
        (Role::ForEach, "for_statement"),
        (Role::Try, "try_statement"),
        (Role::Catch, "except_clause"),
        (Role::Else, "else_clause"),
        (Role::Finally, "finally_clause"),
        (Role::Break, "break_statement"),
        (Role::Continue, "continue_statement"),
        (Role::Return, "return_statement"),
        (Role::Throw, "raise_statement"),
        (Role::Assign, "assignment named_expression"),
        (Role::Step, "augmented_assignment"),
    ],
    patterns: &["guard"],
    switch_takes_break: false,
};
