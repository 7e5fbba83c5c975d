//! What a system call works on. It is found in the kernel, since a loop has closed its descriptor before user space
//! could ask. Every failure needs the object's identity; only those that are sent need its name.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use retry_ebpf::calls::{operand, role};
use retry_ebpf::context::CallerEvent;
use retry_ebpf::errno::EALREADY;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{AttemptEvent, LONG_RANGE, Peer, flag, object};

use crate::call::{self, Call};
use crate::kernel::{Address, Step, current_task, offset, opaque, read_user, repeat};
use crate::ring::WithRanges;
use crate::{clocks, connection, goroutines, paths, ring, syscalls};

/// Calls on longer paths are not observed.
const NAME_LIMIT: usize = 1024;
const UNIX_NAME_LIMIT: usize = 108;
const AT_FDCWD: i32 = -100;
const FILE_TYPE: u16 = 0o170_000;
const SOCKET: u16 = 0o140_000;
pub const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

/// The path of the call in hand, with room to zero a word after it. Only `sys_exit` uses it, and that never nests.
#[map]
static NAME: PerCpuArray<[u64; NAME_LIMIT / 8 + 1]> = PerCpuArray::with_max_entries(1, 0);
#[map]
static OBJECT: PerCpuArray<[u64; size_of::<Object>().div_ceil(8)]> = PerCpuArray::with_max_entries(1, 0);

#[derive(Clone, Copy)]
pub struct Object {
    /// Zero if the object is unknown, or is none of this probe's business.
    pub identity: u64,
    pub request: u64,
    /// The `struct path` of the file, or of the directory that its name is relative to. Zero if there is none.
    base: Address,
    name_len: usize,
    pub kind: u8,
    /// A socket or an unnamed pipe, whose end is final.
    pub is_stream: bool,
}

impl Object {
    pub const NONE: Self =
        Self { identity: 0, request: 0, base: Address(0), name_len: 0, kind: object::CALL, is_stream: false };

    #[inline(always)]
    pub fn is_relative(&self) -> bool {
        self.base.0 != 0
    }
}

/// The object that was identified last.
#[inline(always)]
pub fn in_hand() -> Option<&'static mut Object> {
    // SAFETY: the value is this CPU's, and lives as long as the map. It starts as zeros, which are a valid `Object`.
    OBJECT.get_ptr_mut(0).map(|stored| unsafe { &mut *stored.cast::<Object>() })
}

/// The object of the call that is returning.
#[inline(always)]
pub fn identify() -> Option<&'static mut Object> {
    identify_object();
    in_hand()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify_object() -> u32 {
    if let Some(call) = Call::current()
        && let Some(found) = in_hand()
    {
        identify_operand(&call, found);
    }
    0
}

#[inline(always)]
fn identify_operand(call: &Call, found: &mut Object) {
    *found = Object { request: call.request(), ..Object::NONE };
    match call.class.operand {
        operand::DESCRIPTOR => identify_descriptor(call, found),
        operand::ADDRESS => identify_address(call, found),
        operand::PATH | operand::PATH_AT => {
            let relative = call.class.operand == operand::PATH_AT;
            let (directory, name) =
                if relative { (call.argument(0) as i32, call.argument(1)) } else { (AT_FDCWD, call.argument(0)) };
            let Some(buffer) = NAME.get_ptr_mut(0) else { return };
            // SAFETY: the length is within the buffer.
            let len = unsafe { helper::bpf_probe_read_user_str(buffer.cast(), NAME_LIMIT as u32, name as *const _) };
            if (1..NAME_LIMIT as i64).contains(&len) {
                (found.kind, found.name_len) = (object::FILE, len as usize - 1);
                identify_name(directory, found);
            }
        }
        _ => found.identity = mix(1, call.argument(0)),
    }
}

#[inline(always)]
fn identify_descriptor(call: &Call, found: &mut Object) {
    const PIPE: u16 = 0o010_000;
    let file = file(call.argument(0) as i32);
    found.kind = object::DESCRIPTOR;
    if file.0 == 0 {
        found.identity = mix(1, call.argument(0) & 0xffff_ffff);
        return;
    }
    let inode = file.follow(offset!(file_inode));
    found.identity = mix(mix(1, inode.get(offset!(inode_sb))), inode.get(offset!(inode_ino)));
    let path = file.at(offset!(file_path));
    let dentry = path.follow(offset!(path_dentry));
    let is_mount_root = || path.follow(offset!(path_mnt)).follow(offset!(vfsmount_root)) == dentry;
    if dentry.follow(offset!(dentry_parent)) != dentry || is_mount_root() {
        (found.kind, found.base) = (object::FILE, path);
        return;
    }
    // A descriptor's number is used again, but reading another stream is another request.
    if call.class.role == role::READ {
        found.request = found.identity;
    }
    // Event, timer and signal descriptors all share one inode.
    found.identity = mix(found.identity, call.argument(0) & 0xffff_ffff);
    found.is_stream = match inode.get::<u16>(offset!(inode_mode)) & FILE_TYPE {
        SOCKET => is_stream_socket(file),
        kind => kind == PIPE,
    };
}

#[inline(always)]
fn identify_address(call: &Call, found: &mut Object) {
    match read_user::<u16>(call.argument(1)) {
        AF_UNIX => {
            let Some(buffer) = NAME.get_ptr_mut(0) else { return };
            let (name, room) = (call.argument(1) + 2, (call.argument(2) as u32 as usize).saturating_sub(2));
            let room = opaque(room).min(UNIX_NAME_LIMIT);
            // SAFETY: both lengths are within the buffer.
            found.name_len = unsafe {
                if read_user::<u8>(name) == 0 {
                    helper::bpf_probe_read_user(buffer.cast(), room as u32, name as *const _);
                    room
                } else {
                    (helper::bpf_probe_read_user_str(buffer.cast(), room as u32 + 1, name as *const _).max(1) - 1)
                        as usize
                }
            };
            found.kind = object::UNIX;
            identify_name(AT_FDCWD, found);
        }
        AF_INET | AF_INET6 if call.class.role != role::CONNECT => {
            let [port, high, low] = words_of(call.argument(1));
            (found.kind, found.identity) = (object::LISTENER, mix(mix(mix(1, port), high), low));
        }
        AF_INET | AF_INET6 => {
            // The socket probes see every connect that got a source port. Resolvers connect UDP sockets to test routes.
            let file = file(call.argument(0) as i32);
            let socket = file.follow(offset!(file_private_data)).follow(offset!(socket_sk));
            found.kind = object::PEER;
            found.identity = match call.result == -i64::from(EALREADY) {
                true => mix(1, socket.0),
                false => (is_stream_socket(file) && socket.get::<u16>(offset!(inet_sport)) == 0).into(),
            };
        }
        _ => {}
    }
}

/// What tells one IP address and port from another.
#[inline(always)]
fn words_of(address: u64) -> [u64; 3] {
    let first: u64 = read_user(address);
    if first as u16 == AF_INET { [first, 0, 0] } else { [first, read_user(address + 8), read_user(address + 16)] }
}

/// Identifies a `sockaddr_un` of the kernel's.
#[inline(always)]
pub fn identify_bound(address: Address, len: u32, found: &mut Object) {
    let Some(buffer) = NAME.get_ptr_mut(0) else { return };
    let (name, room) = (address.at(2), opaque((len as usize).saturating_sub(2)).min(UNIX_NAME_LIMIT));
    // SAFETY: the length is within the buffer.
    unsafe { helper::bpf_probe_read_kernel(buffer.cast(), room as u32, name.pointer()) };
    // A path's length includes its final zero.
    (found.kind, found.name_len) = (object::UNIX, room.saturating_sub((name.get::<u8>(0) != 0).into()));
    identify_name(AT_FDCWD, found);
}

/// Identifies the name in `NAME`.
#[inline(always)]
fn identify_name(directory: i32, found: &mut Object) {
    let Some(words) = NAME.get_ptr_mut(0) else { return };
    let len = opaque(found.name_len) % NAME_LIMIT;
    // SAFETY: the buffer is this CPU's, and has a word to spare after the longest name.
    let words = unsafe {
        words.cast::<u8>().add(len).cast::<[u8; 8]>().write([0; 8]);
        &*words
    };
    let mut name = NameHash { words, hash: 1 };
    repeat(len.div_ceil(8) as u32, &mut name);
    found.identity = name.hash;

    let first = words[0].to_ne_bytes()[0];
    let is_abstract = first == 0 && found.kind == object::UNIX;
    if first != b'/' && !is_abstract {
        found.base = match directory {
            AT_FDCWD => current_task().address().follow(offset!(task_fs)).at(offset!(fs_pwd)),
            _ => file(directory).at(offset!(file_path)),
        };
        found.identity = mix(found.identity, found.base.get(offset!(path_dentry)));
    }
}

#[inline(always)]
fn file(descriptor: i32) -> Address {
    let table = current_task().follow(offset!(task_files)).follow(offset!(files_fdt));
    if descriptor as u32 >= table.get(offset!(fdtable_max_fds)) {
        return Address(0);
    }
    table.address().follow(offset!(fdtable_fd)).follow(descriptor as u32 as usize * 8)
}

#[inline(always)]
fn is_stream_socket(file: Address) -> bool {
    const SOCK_STREAM: u16 = 1;
    file.follow(offset!(file_private_data)).get::<u16>(offset!(socket_type)) == SOCK_STREAM
}

/// The `struct sock` of a descriptor, or zero if it is no stream socket.
#[inline(always)]
pub fn stream_socket(descriptor: i32) -> Address {
    let file = file(descriptor);
    let is_socket = file.follow(offset!(file_inode)).get::<u16>(offset!(inode_mode)) & FILE_TYPE == SOCKET;
    if is_socket && is_stream_socket(file) {
        file.follow(offset!(file_private_data)).follow(offset!(socket_sk))
    } else {
        Address(0)
    }
}

#[inline(always)]
fn namespaces() -> Address {
    current_task().address().follow(offset!(task_nsproxy))
}

#[inline(always)]
pub fn net_namespace() -> u32 {
    namespaces().follow(offset!(nsproxy_net_ns)).get(offset!(net_inum))
}

#[inline(always)]
pub fn mount_namespace() -> u32 {
    namespaces().follow(offset!(nsproxy_mnt_ns)).get(offset!(mnt_namespace_inum))
}

/// Puts the address that the current task has dialled in the place of its socket's, which a hook may have changed.
#[inline(never)]
pub fn read_dialled(peer: &mut Peer) {
    let (saved, mut dialled) = (goroutines::saved_registers(), Peer::ZERO);
    if call::class_of(saved.get(offset!(regs_number))).is_some_and(|it| it.role == role::CONNECT)
        && syscalls::is_native()
    {
        read_peer(saved.get(offset!(regs_arguments[1])), &mut dialled);
    }
    // The kernel itself turns an unspecified address into loopback.
    let [a, b, _, d] = dialled.address;
    if dialled.port != 0 && a | b | d != 0 {
        (peer.address, peer.port) = (dialled.address, dialled.port);
    }
}

/// Reads the socket address that a call was given.
#[inline(always)]
pub fn read_peer(address: u64, peer: &mut Peer) {
    let [family, port] = read_user::<[u16; 2]>(address);
    peer.address = if family == AF_INET { connection::mapped(read_user(address + 4)) } else { read_user(address + 8) };
    (peer.port, peer.net_namespace) = (u16::from_be(port).into(), net_namespace());
}

/// Sends an attempt with its object's name.
#[inline(never)]
pub fn send(found: &Object, event: &mut AttemptEvent, caller: &CallerEvent) -> bool {
    event.pauses.timer_at = event.pauses.timer_at.max(clocks::last_sleep_nearby(current_task()));
    if found.kind != object::FILE && found.kind != object::UNIX {
        return ring::send(event, caller);
    }
    (event.mount_namespace, event.peer.net_namespace) = (mount_namespace(), net_namespace());
    ring::send_with_ranges::<LONG_RANGE>(event, caller, |record| write_name(found, record))
}

/// Says how long it is.
#[inline(always)]
pub fn copy_name<const ROOM: usize>(found: &Object, into: &mut [u8; ROOM]) -> u16 {
    let Some(name) = NAME.get_ptr(0) else { return 0 };
    let len = opaque(found.name_len) % NAME_LIMIT.min(ROOM);
    // SAFETY: the length is within both buffers.
    unsafe { helper::bpf_probe_read_kernel(into.as_mut_ptr().cast(), len as u32, name.cast()) };
    len as u16
}

#[inline(always)]
pub fn write_name(found: &Object, record: &mut WithRanges<LONG_RANGE>) {
    record.event.first_len = copy_name(found, &mut record.first);
    if found.is_relative() {
        let (len, whole) = paths::write_chain(found.base, &mut record.second);
        record.event.second_len = len as u16;
        record.event.flags |= if whole { 0 } else { flag::PATH_CUT };
    }
}

struct NameHash<'a> {
    words: &'a [u64; NAME_LIMIT / 8 + 1],
    hash: u64,
}

impl Step for NameHash<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        self.hash = mix(self.hash, self.words[opaque(round) % (NAME_LIMIT / 8)]);
        true
    }
}
