//! Java.

use super::{Grammar, Language, Role};

pub(super) const JAVA: Grammar = Grammar {
    language: Language::Java,
    extensions: &["java"],
    parser: || tree_sitter_java::LANGUAGE.into(),
    roles: &[
        (Role::Literal, "string_literal character_literal"),
        (Role::Comment, "line_comment block_comment"),
        (Role::Function, "method_declaration constructor_declaration"),
        (Role::Closure, "lambda_expression method_reference"),
        (Role::Decorator, "annotation marker_annotation"),
        (Role::Call, "method_invocation object_creation_expression"),
        (Role::If, "if_statement"),
        (Role::Switch, "switch_expression"),
        (Role::Case, "switch_block_statement_group switch_rule"),
        (Role::Pattern, "switch_label"),
        (Role::While, "while_statement"),
        (Role::DoWhile, "do_statement"),
        (Role::For, "for_statement"),
        (Role::ForEach, "enhanced_for_statement"),
        (Role::Try, "try_statement try_with_resources_statement"),
        (Role::Catch, "catch_clause"),
        (Role::Finally, "finally_clause"),
        (Role::Break, "break_statement"),
        (Role::Continue, "continue_statement"),
        (Role::Return, "return_statement"),
        (Role::Throw, "throw_statement"),
        (Role::Labeled, "labeled_statement"),
        (Role::Assign, "assignment_expression variable_declarator resource"),
        (Role::Step, "update_expression"),
    ],
    patterns: &[],
    switch_takes_break: true,
};
