//! Where in a program retries are made, and for which call, in words.

use std::path::Path;

use retry_core::Frame;
use retry_core::model::{Context, ContextKind, Evidence, Retrier};

use crate::printable::Escaped;

/// `while serving GET /checkout; evidence: shown`
pub fn grounds(context: Option<&Context>, evidence: Option<Evidence>) -> Option<String> {
    let parts = [context.map(call), evidence.map(|evidence| format!("evidence: {}", evidence.name()))];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

pub fn call(context: &Context) -> String {
    let doing = match context.kind {
        ContextKind::Test => "in the test",
        ContextKind::Message => "for a message of the queue",
        _ => "while serving",
    };
    format!("{doing} {}", Escaped(&context.name))
}

/// A file below the working directory is given from there.
pub fn call_site(frame: &Frame) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let below = |file: &String| Some(Path::new(file).strip_prefix(here?).ok()?.to_str()?.to_owned());
    let file = frame.file.as_ref().and_then(below).or_else(|| frame.file.clone());
    let remark = if frame.is_script() && frame.function.is_none() { " (line unknown)" } else { "" };
    format!("{}{remark}", Escaped(&Frame { file, ..frame.clone() }.to_string()))
}

/// ``retried by urllib3 `Retry`, from fetch (orders.py:41)``
pub fn retrier(retrier: &Retrier) -> String {
    let who = match (&retrier.library, retrier.evidence) {
        (Some(library), _) => format!("retried by {}", Escaped(library)),
        (None, Evidence::Shown) => format!("retried by {}", call_site(&retrier.frame)),
        (None, _) => format!("in a loop of {}", call_site(&retrier.frame)),
    };
    let from = retrier.called_from.as_ref().map(|frame| format!(", from {}", call_site(frame)));
    who + &from.unwrap_or_default()
}
