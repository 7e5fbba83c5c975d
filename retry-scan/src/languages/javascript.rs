//! JavaScript and TypeScript, which one pair of grammars reads.

use super::{Grammar, Language, Role};

pub(super) const JAVASCRIPT: Grammar = Grammar {
    language: Language::JavaScript,
    extensions: &["js", "cjs", "mjs", "jsx", "tsx"],
    parser: || tree_sitter_typescript::LANGUAGE_TSX.into(),
    roles: &[
        (Role::Literal, "string template_string template_literal_type regex jsx_text"),
        (Role::Comment, "comment html_comment hash_bang_line"),
        (Role::Function, "function_declaration generator_function_declaration method_definition"),
        (Role::Closure, "arrow_function function_expression generator_function"),
        (Role::Decorator, "decorator"),
        (Role::Call, "call_expression new_expression"),
        (Role::If, "if_statement"),
        (Role::Switch, "switch_statement"),
        (Role::Case, "switch_case switch_default"),
        (Role::While, "while_statement"),
        (Role::DoWhile, "do_statement"),
        (Role::For, "for_statement"),
        (Role::ForEach, "for_in_statement"),
        (Role::Try, "try_statement"),
        (Role::Catch, "catch_clause"),
        (Role::Finally, "finally_clause"),
        (Role::Break, "break_statement"),
        (Role::Continue, "continue_statement"),
        (Role::Return, "return_statement"),
        (Role::Throw, "throw_statement"),
        (Role::Labeled, "labeled_statement"),
        (Role::Assign, "assignment_expression variable_declarator"),
        (Role::Step, "augmented_assignment_expression update_expression"),
    ],
    patterns: &["value"],
    switch_takes_break: true,
};

/// Its casts would read as tags in the other.
pub(super) const TYPESCRIPT: Grammar = Grammar {
    extensions: &["ts", "cts", "mts"],
    parser: || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
    ..JAVASCRIPT
};
