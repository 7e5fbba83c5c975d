//! The text of a config file, however an editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::printable::reason;

const LARGEST: u64 = 1 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)).map_err(|error| {
        anyhow!(
            "cannot read {}: {}; `retryscope config defaults` prints one to start from",
            path.display(),
            reason(&error)
        )
    })?;
    ensure!(bytes.len() as u64 <= LARGEST, "{} is over 1 MiB, which no config file is; check its name", path.display());
    Ok(bytes)
}

/// The error is the line that cannot be read.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>()).map_err(|_| 1_usize)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec())
            .map_err(|error| rest[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count())?,
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
