//! Once the probes are attached, their descriptors are all that it takes to read them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

/// Keeps the right to read container metadata, and to write in `folders` if one is another user's.
pub fn drop_unneeded(folders: &[&Path]) -> Result<()> {
    let is_own =
        |folder: &&Path| folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
    let writing = if folders.iter().all(is_own) { CapabilitySet::empty() } else { CapabilitySet::DAC_OVERRIDE };
    let kept = capabilities(None)?.permitted & (CapabilitySet::DAC_READ_SEARCH | writing);
    set_no_new_privs(true)?;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
        .context("cannot drop capabilities; allow the capset system call")
}
