//! A real CPython of each version whose frames the probes read, and of the versions on either side.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

const VERSIONS: [&str; 8] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];

/// Their paths, joined as in `PATH`. Those that pyenv lacks come from conda-forge.
pub fn all(shell: &Shell) -> Result<std::ffi::OsString> {
    let root = cmd!(shell, "pyenv root").quiet().ignore_stderr().read().unwrap_or_default();
    let installed = shell.read_dir(Path::new(&root).join("versions")).unwrap_or_default();
    let find = |version: &str| -> Result<PathBuf> {
        let (program, prefix) = (format!("bin/python{version}"), host::cache(shell)?.join(format!("python-{version}")));
        let mut candidates = installed.iter().chain([&prefix]).map(|folder| folder.join(&program));
        if let Some(found) = candidates.find(|path| path.exists()) {
            return Ok(found);
        }
        cmd!(shell, "micromamba create -q -y -p {prefix} -c conda-forge python={version}")
            .ignore_stdout()
            .run()
            .with_context(|| {
                format!("the tests need Python {version}: install it with pyenv, or install micromamba")
            })?;
        Ok(prefix.join(program))
    };
    Ok(std::env::join_paths(VERSIONS.map(find).into_iter().collect::<Result<Vec<_>>>()?)?)
}
