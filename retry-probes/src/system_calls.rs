//! What each system call means to the probes, by name, since numbers differ between architectures.

use retry_ebpf::calls::operand::{ADDRESS, DESCRIPTOR, NONE, PATH, PATH_AT};
use retry_ebpf::calls::{CALL_LIMIT, CallClass, role};
use retry_ebpf::context::transfer::{CLOSES, FLAGS, MESSAGE, READS, RESULT, SHUTS_DOWN, VECTOR, WRITES};
use syscalls::Sysno;

/// A role, an operand, and the calls that have them. A name that this architecture lacks is passed over.
const CLASSES: &[(u8, u8, &str)] = &[
    (role::IGNORED, NONE, "rt_sigreturn restart_syscall"),
    // Its ENOSPC says that the processor has no protection keys, which V8 asks each time it starts.
    (role::IGNORED, NONE, "pkey_alloc"),
    (role::READ, DESCRIPTOR, "read readv recvfrom recvmsg"),
    (
        role::PROGRESS,
        DESCRIPTOR,
        "write writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 sendto sendmsg sendmmsg recvmmsg sendfile \
         splice tee copy_file_range accept accept4 getdents getdents64 fsync fdatasync ftruncate fallocate",
    ),
    (role::PROGRESS, PATH, "mkdir rmdir unlink rename mknod truncate"),
    (role::PROGRESS, PATH_AT, "mkdirat unlinkat renameat renameat2 mknodat"),
    (role::OPEN, PATH, "open"),
    (role::OPEN, PATH_AT, "openat"),
    (role::FLOCK, DESCRIPTOR, "flock"),
    (role::FCNTL, DESCRIPTOR, "fcntl"),
    (role::CONNECT, ADDRESS, "connect"),
    (role::OTHER, ADDRESS, "bind"),
    (role::LOOK, PATH, "stat lstat"),
    (role::LOOK, PATH_AT, "newfstatat fstatat statx"),
    (role::NANOSLEEP, NONE, "nanosleep"),
    (role::CLOCK_NANOSLEEP, NONE, "clock_nanosleep"),
    (role::POLL, NONE, "poll"),
    (role::SELECT, NONE, "select pselect6 ppoll"),
    (role::EPOLL, DESCRIPTOR, "epoll_wait epoll_pwait"),
    (role::EPOLL_PRECISE, DESCRIPTOR, "epoll_pwait2"),
    (role::FUTEX, NONE, "futex"),
    (
        role::OTHER,
        DESCRIPTOR,
        "close dup dup2 dup3 ioctl lseek fstat fstatfs fchdir fchmod fchown fgetxattr fsetxattr listen shutdown \
         getsockopt setsockopt getsockname getpeername epoll_ctl inotify_add_watch io_uring_enter",
    ),
    (
        role::OTHER,
        PATH,
        "access readlink chdir chmod chown lchown creat execve statfs link symlink getxattr lgetxattr \
         setxattr lsetxattr listxattr llistxattr",
    ),
    (role::OTHER, PATH_AT, "faccessat faccessat2 readlinkat openat2 fchmodat fchownat linkat execveat"),
];

pub fn classes() -> [CallClass; CALL_LIMIT] {
    let mut table = [CallClass::ZERO; CALL_LIMIT];
    for &(role, operand, names) in CLASSES {
        for call in names.split_whitespace().filter_map(|name| name.parse::<Sysno>().ok()) {
            table[call.id() as usize] = CallClass { role, operand };
        }
    }
    table
}

/// How each call moves bytes on a socket.
pub fn transfers() -> [u8; CALL_LIMIT] {
    let mut table = [0; CALL_LIMIT];
    for (call, how) in [
        (Sysno::read, READS),
        (Sysno::readv, READS | VECTOR),
        (Sysno::recvfrom, READS | FLAGS),
        (Sysno::recvmsg, READS | MESSAGE),
        (Sysno::write, WRITES),
        (Sysno::writev, WRITES | VECTOR),
        (Sysno::sendto, WRITES),
        (Sysno::sendmsg, WRITES | MESSAGE),
        (Sysno::connect, RESULT),
        (Sysno::getsockopt, RESULT),
        (Sysno::close, CLOSES),
        (Sysno::shutdown, SHUTS_DOWN),
    ] {
        table[call.id() as usize] = how;
    }
    table
}

pub fn name(number: u16) -> String {
    Sysno::new(number.into()).map_or_else(|| format!("syscall_{number}"), |call| call.name().to_owned())
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_real_call() {
        let names = CLASSES.iter().flat_map(|(.., names)| names.split_whitespace());
        let unknown: Vec<_> = names.filter(|name| name.parse::<Sysno>().is_err()).collect();
        assert_eq!(unknown, ["fstatat"], "only arm64 has that one");
    }
}
