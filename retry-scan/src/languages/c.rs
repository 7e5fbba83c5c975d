//! C, without its preprocessor.

use super::{Grammar, Language, Role};

pub(super) const C: Grammar = Grammar {
    language: Language::C,
    extensions: &["c", "h"],
    parser: || tree_sitter_c::LANGUAGE.into(),
    roles: &[
        (Role::Literal, "string_literal char_literal string_content preproc_arg"),
        (Role::Comment, "comment"),
        (Role::Function, "function_definition"),
        (Role::Call, "call_expression"),
        (Role::If, "if_statement"),
        (Role::Switch, "switch_statement"),
        (Role::Case, "case_statement"),
        (Role::While, "while_statement"),
        (Role::DoWhile, "do_statement"),
        (Role::For, "for_statement"),
        (Role::Break, "break_statement"),
        (Role::Continue, "continue_statement"),
        (Role::Return, "return_statement"),
        (Role::Goto, "goto_statement"),
        (Role::Labeled, "labeled_statement"),
        (Role::Assign, "assignment_expression init_declarator"),
        (Role::Step, "update_expression"),
    ],
    patterns: &["value"],
    switch_takes_break: true,
};
