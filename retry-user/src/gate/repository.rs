//! Paths as the repository has them, wherever it is checked out.

use std::path::{Component, Path, PathBuf};

#[derive(Default)]
pub struct Repository {
    pub(super) root: PathBuf,
    /// What relative paths start from.
    pub(super) working_folder: PathBuf,
}

impl Repository {
    /// The git checkout around the working directory, or else that directory.
    pub fn here() -> Self {
        let working_folder = std::env::current_dir().unwrap_or_default();
        let root = working_folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&working_folder);
        Self { root: root.to_owned(), working_folder }
    }

    /// None for a file outside it.
    pub fn path_of(&self, file: &str) -> Option<String> {
        let mut whole = PathBuf::new();
        for part in self.working_folder.join(file).components() {
            match part {
                Component::ParentDir => _ = whole.pop(),
                part => whole.push(part),
            }
        }
        // Java names a file from its package, and Go with -trimpath from its module.
        let is_there = Path::new(file).is_absolute() || whole.exists();
        Some(whole.strip_prefix(&self.root).ok().filter(|_| is_there)?.to_str()?.to_owned())
    }
}
