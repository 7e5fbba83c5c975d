//! Ties a committed build product to the sources that it was built from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::Shell;

/// Ties a committed `object` to its `sources`, and to whatever else in `recipe` shapes it.
pub fn stamp_of(shell: &Shell, recipe: &str, mut sources: Vec<PathBuf>, object: &str) -> Result<String> {
    sources.sort();
    let mut digest = Sha256::new_with_prefix(recipe);
    for file in sources {
        digest.update(file.as_os_str().as_encoded_bytes());
        digest.update(Sha256::digest(shell.read_binary_file(file)?));
    }
    let object = Sha256::digest(shell.read_binary_file(object)?);
    Ok(format!("sources {}\nobject {}\n", hex(&digest.finalize()), hex(&object)))
}

/// Every file under `folder`, in order. Each path starts with `folder` as it was given.
pub fn files(shell: &Shell, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in shell.read_dir(folder)? {
        let path = folder.join(entry.file_name().unwrap_or_default());
        if entry.is_dir() {
            found.extend(files(shell, &path)?);
        } else {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

pub fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
