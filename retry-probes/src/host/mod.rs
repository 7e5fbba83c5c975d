//! What retryscope needs of the machine that it runs on.

mod clock;
mod namespaces;
mod privileges;

use std::fs;

use anyhow::{Context, Result};

pub use self::clock::now;
pub(crate) use self::clock::started_by;
pub use self::namespaces::Namespaces;
pub(crate) use self::privileges::{PRIVILEGE_REMEDY, check_lockdown, check_uprobes, remedy_for_refusal};
pub use self::privileges::{check_privileges, keep_only};

/// Where the kernel describes its own types.
pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// The kernel's release, and its first three numbers.
pub fn kernel() -> (String, [u32; 3]) {
    let release =
        nix::sys::utsname::uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default();
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let version = [(); 3].map(|()| numbers.next().and_then(|part| part.parse().ok()).unwrap_or(0));
    (release, version)
}

/// The kernel's BTF, unparsed.
pub fn read_btf() -> Result<Vec<u8>> {
    fs::read(BTF_PATH).ok().filter(|btf| !btf.is_empty()).with_context(|| {
        format!("there is no BTF at {BTF_PATH}; mount sysfs, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")
    })
}

/// Gives the heap's free pages back to the system. glibc keeps them otherwise, and reading the kernel's types leaves 35 MB.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
