//! `retryscope config`

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, DEFAULTS, USUAL_PATH};
use crate::output::try_stdout;
use crate::printable::Escaped;

#[derive(clap::Subcommand)]
pub enum Options {
    /// Print every setting at its default, with comments
    Defaults,
    /// Check a config file
    Check {
        #[arg(value_name = "FILE", default_value = USUAL_PATH)]
        file: PathBuf,
    },
}

pub fn run(options: Options) -> Result<u8> {
    match options {
        Options::Defaults => try_stdout(DEFAULTS)?,
        Options::Check { file } => {
            Config::read(&file)?;
            try_stdout(&format!("{} is valid\n", Escaped(&file.to_string_lossy())))?;
        }
    }
    Ok(0)
}
