//! The error numbers that the probes single out. They are the same on x86_64 and aarch64.

#![expect(missing_docs, reason = "each has the name and meaning that errno(3) gives it")]

pub const EPERM: u16 = 1;
pub const ENOENT: u16 = 2;
pub const EINTR: u16 = 4;
pub const EAGAIN: u16 = 11;
pub const EACCES: u16 = 13;
pub const EEXIST: u16 = 17;
pub const ENOTDIR: u16 = 20;
pub const ENFILE: u16 = 23;
pub const EMFILE: u16 = 24;
pub const ENOSPC: u16 = 28;
pub const EPIPE: u16 = 32;
pub const EADDRNOTAVAIL: u16 = 99;
pub const ENETUNREACH: u16 = 101;
pub const ECONNRESET: u16 = 104;
pub const ETIMEDOUT: u16 = 110;
pub const ECONNREFUSED: u16 = 111;
pub const EHOSTUNREACH: u16 = 113;
pub const EDQUOT: u16 = 122;
/// The kernel's own restart codes start here. A program never sees them.
pub const FIRST_INTERNAL: u16 = 512;
pub const ENOTTY: u16 = 25;
pub const ESPIPE: u16 = 29;
pub const EADDRINUSE: u16 = 98;
pub const EALREADY: u16 = 114;
