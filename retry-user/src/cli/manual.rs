//! `retryscope completions`, and the man pages. Both are made from the definitions of the flags.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::output::try_stdout;

/// Completions would offer hidden commands too.
fn visible(program: Command) -> Command {
    let mut shown = Command::new("retryscope").args(program.get_arguments());
    shown = shown.version(program.get_version().unwrap_or_default().to_owned());
    shown.subcommands(program.get_subcommands().filter(|command| !command.is_hide_set()))
}

pub fn completions(program: Command, shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible(program), "retryscope", &mut script);
    try_stdout(&String::from_utf8(script)?).map(|()| 0)
}

pub fn write_pages(program: Command, folder: &Path) -> Result<u8> {
    clap_mangen::generate_to(program, folder).with_context(|| format!("cannot write into {}", folder.display()))?;
    Ok(0)
}
