//! Go.

use super::{Grammar, Language, Role};

pub(super) const GO: Grammar = Grammar {
    language: Language::Go,
    extensions: &["go"],
    parser: || tree_sitter_go::LANGUAGE.into(),
    roles: &[
        (Role::Literal, "interpreted_string_literal raw_string_literal rune_literal"),
        (Role::Comment, "comment"),
        (Role::Function, "function_declaration method_declaration"),
        (Role::Closure, "func_literal"),
        (Role::Call, "call_expression"),
        (Role::If, "if_statement"),
        (Role::Switch, "expression_switch_statement type_switch_statement select_statement"),
        (Role::Case, "expression_case type_case communication_case default_case"),
        (Role::For, "for_statement"),
        (Role::Break, "break_statement"),
        (Role::Continue, "continue_statement"),
        (Role::Return, "return_statement"),
        (Role::Goto, "goto_statement"),
        (Role::Labeled, "labeled_statement"),
        (Role::Assign, "assignment_statement short_var_declaration"),
        (Role::Step, "inc_statement dec_statement"),
        (Role::Send, "send_statement"),
    ],
    patterns: &["value", "type", "communication"],
    switch_takes_break: true,
};
