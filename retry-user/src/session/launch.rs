//! Starts a command inside the observed cgroup, as the user who asked for it.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use retry_probes::cgroup::Cgroup;

use crate::invoker::Invoker;
use crate::printable::{Escaped, reason};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime, which ignores SIGPIPE and forgets what it was.
#[used]
// SAFETY: the function has the type that the loader calls, and needs nothing of the runtime.
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is installed.
        let before = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
        SIGPIPE_WAS_IGNORED.store(matches!(before, Ok(SigHandler::SigIgn)), Ordering::Relaxed);
    }
    note
};

/// `signal_mask` is the mask that retryscope itself was started with.
pub fn launch(mut command: Command, cgroup: &Cgroup, user: Option<&Invoker>, signal_mask: SigSet) -> Result<Child> {
    if let Some(account) = user.and_then(|user| user.account.as_ref()) {
        command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
    }
    let (mut procs_file, becomes) = (cgroup.procs_file()?, user.cloned());
    let prepare = move || {
        procs_file.write_all(b"0")?;
        becomes.as_ref().map(Invoker::assume).transpose()?;
        if SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
            // SAFETY: no handler is installed.
            unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
        }
        Ok(signal_mask.thread_set_mask()?)
    };
    // SAFETY: between fork and exec this makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    command.spawn().map_err(|error| {
        let program = command.get_program().to_string_lossy();
        let remedy = match error.kind() {
            io::ErrorKind::NotFound if user.is_some() && !program.contains('/') => {
                "sudo resets PATH, so give its full path or use `sudo env \"PATH=$PATH\" retryscope …`"
            }
            io::ErrorKind::NotFound => "check its name, and the interpreter on its first line if it is a script",
            io::ErrorKind::PermissionDenied if user.is_some() => "make it executable for you, or pass --as-root",
            io::ErrorKind::PermissionDenied => "make it executable with `chmod +x`",
            _ => "check that it runs without retryscope",
        };
        anyhow!("cannot run {}: {}; {remedy}", Escaped(&program), reason(&error))
    })
}
