//! The text of a file that a person has saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::anyhow;
use serde::de::DeserializeOwned;

use crate::printable::{Escaped, reason};

const LONGEST_REPORT: u64 = 256 << 20;

/// None if it has more than `most` bytes.
pub fn read(path: &Path, most: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}

/// UTF-8, unless a byte order mark says otherwise. The error is the line that cannot be read.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
        Some(at) => Err(text[..at].split('\n').count()),
        None => Ok(text),
    }
}

/// `wanted` says what would have done, such as "the --json of `run`".
pub fn read_report<T: DeserializeOwned>(path: &Path, wanted: &str) -> anyhow::Result<T> {
    let refuse = |cause: &str| anyhow!("cannot read {}: {cause}; give {wanted}", Escaped(&path.to_string_lossy()));
    let bytes = read(path, LONGEST_REPORT).map_err(|error| refuse(&reason(&error)))?;
    let text =
        decode(&bytes.ok_or_else(|| refuse("it is longer than 256 MiB"))?).map_err(|_| refuse("it is not text"))?;
    serde_json::from_str(&text).map_err(|error| match error.is_data() {
        true => refuse(&format!("it is some other kind of JSON ({error})")),
        false => refuse(&format!("it is not JSON ({error})")),
    })
}
