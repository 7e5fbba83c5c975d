//! The user who ran sudo, for whom commands are run and files are written.

use std::env;
use std::ffi::CString;

use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

#[derive(Clone)]
pub struct Invoker {
    pub uid: Uid,
    pub gid: Gid,
    pub account: Option<User>,
    pub groups: Vec<Gid>,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
        if uid.is_root() || !Uid::effective().is_root() {
            return None;
        }
        let account = User::from_uid(uid).ok().flatten();
        let groups = account.as_ref().and_then(|account| getgrouplist(&CString::new(&*account.name).ok()?, gid).ok());
        Some(Self { uid, gid, account, groups: groups.unwrap_or_else(|| vec![gid]) })
    }

    /// Makes this process the user's, for good. It makes only system calls.
    pub fn assume(&self) -> nix::Result<()> {
        setgroups(&self.groups)?;
        setgid(self.gid)?;
        setuid(self.uid)
    }
}
