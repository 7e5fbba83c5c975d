//! What `retry_scan` finds in source, as findings and as text, and joined to what runs have reached.

pub mod findings;
pub mod reach;
pub mod source;
pub mod text;

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use retry_scan::Scan;

use crate::printable::{Escaped, reason};

pub fn read(paths: &[PathBuf]) -> Result<Scan> {
    for path in paths {
        let name = path.to_string_lossy();
        path.metadata().map_err(|error| {
            anyhow!("cannot read {}: {}; give a source file or a folder", Escaped(&name), reason(&error))
        })?;
    }
    let scan = retry_scan::scan(paths);
    // A gate that has read nothing must not pass.
    if let Some((path, reason)) = scan.passed_over.first().filter(|_| scan.files == 0) {
        bail!("found no source file to read: {} was passed over, since {reason}", Escaped(&path.to_string_lossy()));
    }
    ensure!(
        scan.files > 0,
        "found no source file in Python, JavaScript, TypeScript, Go, Java, Rust or C; check the path and its ignore files"
    );
    Ok(scan)
}
