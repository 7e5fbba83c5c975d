//! The licences of the crates that are built into the program, which ask to be passed on with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{agent, host};

pub fn gather(shell: &Shell) -> Result<String> {
    let tree = cmd!(shell, "cargo tree --locked --package retry-user --edges normal,no-proc-macro --prefix none");
    let (tree, target) = (tree.quiet().read()?, host::triple(shell)?);
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata =
        cmd!(shell, "cargo metadata --locked --format-version 1 --filter-platform {target}").quiet().read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let (mut list, mut texts) = (String::new(), BTreeMap::<_, Vec<_>>::new());
    for package in metadata["packages"].as_array().context("cargo listed no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        if !linked.contains(&*format!("{} v{}", field("name"), field("version"))) {
            continue;
        }
        list += &format!("{} {}: {}\n", field("name"), field("version"), field("license"));
        for file in shell.read_dir(Path::new(field("manifest_path")).with_file_name(""))? {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if file.is_file() && ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start)) {
                texts.entry(shell.read_file(file)?.trim().to_owned()).or_default().push(field("name"));
            }
        }
    }
    texts.entry(shell.read_file(agent::ASM_LICENSE)?.trim().to_owned()).or_default().push("ASM, in the JVM's hook");
    Ok(texts.iter().fold(list, |all, (text, crates)| format!("{all}\n---- {}\n\n{text}\n", crates.join(", "))))
}
