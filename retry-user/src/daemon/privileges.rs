//! Once the probes are attached, their descriptors are all that it takes to read them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rustix::thread::CapabilitySet;

/// Keeps the right to read container metadata, and to write in `folders` if one is another user's.
pub fn drop_unneeded(folders: &[&Path]) -> Result<()> {
    let is_own =
        |folder: &&Path| folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
    let writing = if folders.iter().all(is_own) { CapabilitySet::empty() } else { CapabilitySet::DAC_OVERRIDE };
    retry_probes::host::keep_only(CapabilitySet::DAC_READ_SEARCH | writing)
}
