//! Errors that a project retries at most places but not at one, or the other way round.

use std::collections::BTreeMap;

use crate::Piece;

/// Fewer say nothing of what is usual.
const LEAST_PLACES: usize = 3;

/// A handler in a retry loop.
pub struct Handling {
    pub piece: Piece,
    pub error: String,
    pub is_retried: bool,
}

/// A handler that goes against two thirds or more of those for the same error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outlier {
    /// Its loop, with the handler's line.
    pub piece: Piece,
    /// The name of the error's type.
    pub error: String,
    /// Whether it is retried here.
    pub is_retried: bool,
    /// At how many places it is retried.
    pub retried: usize,
    /// At how many it is caught in a retry loop.
    pub places: usize,
}

pub fn find(handlings: Vec<Handling>) -> Vec<Outlier> {
    let mut by_error = BTreeMap::<_, Vec<_>>::new();
    handlings.into_iter().for_each(|it| by_error.entry((it.piece.language, it.error.clone())).or_default().push(it));
    let of_error = |all: Vec<Handling>| {
        let (places, retried) = (all.len(), all.iter().filter(|it| it.is_retried).count());
        let is_odd = move |it: &Handling| if it.is_retried { retried * 3 <= places } else { retried * 3 >= places * 2 };
        let odd = all.into_iter().filter(move |it| places >= LEAST_PLACES && is_odd(it));
        odd.map(move |Handling { piece, error, is_retried }| Outlier { piece, error, is_retried, retried, places })
    };
    let mut found: Vec<_> = by_error.into_values().flat_map(of_error).collect();
    found.sort_by(|a, b| (&a.piece.file, a.piece.line).cmp(&(&b.piece.file, b.piece.line)));
    found
}
