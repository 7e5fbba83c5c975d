//! What the tasks share with the program that scores accuracy.

pub mod host;
