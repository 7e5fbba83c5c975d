//! `retryscope read-stacks`, the hidden command that the probes start to name stack samples. It gives up what it can first.

use anyhow::Result;
use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use retry_probes::{Audience, host};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::CapabilitySet;

use crate::invoker::Invoker;

const NOBODY: u32 = 65_534;
const NICENESS: i32 = 10;

#[derive(clap::Args)]
pub struct Options {
    audience: Audience,
}

pub fn run(Options { audience }: Options) -> Result<u8> {
    confine(audience)?;
    retry_symbols::stacks::serve(audience != Audience::Daemon).map(|()| 0)
}

fn confine(audience: Audience) -> Result<()> {
    SigSet::empty().thread_set_mask()?;
    let memory = match audience {
        // A sanitizer maps terabytes for its own use.
        _ if cfg!(sanitized) => u64::MAX,
        Audience::Daemon => 128 << 20,
        _ => 1 << 30,
    };
    for (resource, most) in [(Resource::Data, memory), (Resource::Core, 0)] {
        // It fails only where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let _ = rustix::process::nice(NICENESS);
    if audience != Audience::Daemon {
        return Ok(Invoker::find().map_or(Ok(()), |invoker| invoker.assume())?);
    }
    // A daemon that is not root stays who it is.
    let _ = setgroups(&[]).and_then(|()| setgid(Gid::from_raw(NOBODY))).and_then(|()| setuid(Uid::from_raw(NOBODY)));
    host::keep_only(CapabilitySet::empty())
}
