//! A `goto` that leads back from a failure.

use super::{Hit, Scope};
use crate::Mechanism;
use crate::flow::WAITED;
use crate::syntax::{Node, Span};
use crate::words::{self, has_part};

/// One for each label.
pub fn find(scope: &Scope) -> Vec<Hit> {
    let labels = scope.nodes.iter().filter_map(|node| if let Node::Label(label) = node { Some(label) } else { None });
    labels.filter_map(|label| back_to(scope, label)).collect()
}

fn back_to(scope: &Scope, label: &Span) -> Option<Hit> {
    let name = scope.file.at(label);
    let is_named = words::tells_of_retries(name) || has_part(name, "again redo restart");
    let (jump, paths) = scope.gotos.iter().find(|(jump, paths)| {
        let is_back = scope.file.at(&jump.label) == name && jump.span.start > label.start;
        is_back && paths.is_only_failed() && (is_named || (paths.any_with(WAITED) && !has_part(name, "next")))
    })?;
    let span = label.start..jump.span.end;
    let has_operation = scope.calls.iter().any(|(call, _)| span.contains(&call.span.start) && scope.is_operation(call));
    let (cap, delay) = (scope.has_limit().then_some(true), paths.any_with(WAITED).then_some(true));
    has_operation.then(|| Hit::new(&span, Mechanism::Loop, cap, delay))
}
