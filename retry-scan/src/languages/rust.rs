//! Rust. What stands inside a macro is not parsed.

use super::{Grammar, Language, Role};

pub(super) const RUST: Grammar = Grammar {
    language: Language::Rust,
    extensions: &["rs"],
    parser: || tree_sitter_rust::LANGUAGE.into(),
    roles: &[
        (Role::Literal, "string_literal raw_string_literal char_literal"),
        (Role::Comment, "line_comment block_comment"),
        (Role::Function, "function_item"),
        (Role::Closure, "closure_expression async_block"),
        (Role::Call, "call_expression macro_invocation"),
        (Role::If, "if_expression"),
        (Role::Switch, "match_expression"),
        (Role::Case, "match_arm"),
        (Role::While, "while_expression loop_expression"),
        (Role::ForEach, "for_expression"),
        (Role::Break, "break_expression"),
        (Role::Continue, "continue_expression"),
        (Role::Return, "return_expression"),
        (Role::Assign, "assignment_expression let_declaration"),
        (Role::Step, "compound_assignment_expr"),
    ],
    patterns: &["pattern"],
    switch_takes_break: false,
};
