//! The only programs that change anything, and only `inject` loads them: `cgroup/connect` sends a connection to a
//! responder on loopback, and `getpeername`, `getsockname` and `recvfrom` go on giving the addresses that it would have had.
//!
//! A refusal is a diversion to a port where nothing listens. So every fault comes through TCP as a real one does, and the
//! socket probes see it.

use aya_ebpf::bindings::{BPF_SK_STORAGE_GET_F_CREATE, bpf_sock, bpf_sock_addr};
use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{btf_map, cgroup_sock_addr, map};
use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use aya_ebpf::programs::SockAddrContext;
use retry_ebpf::add_shared;
use retry_ebpf::aim::{Hits, Relay};
use retry_ebpf::exchange::state;
use retry_ebpf::wire::Peer;

use crate::connection::mapped;
use crate::kernel::{Typed, now, offset};

const ALLOW: i32 = 1;
const AF_INET: u32 = 2;
const SOCK_STREAM: u32 = 1;
const DNS: u32 = 53;
const LOOPBACK_V4: [u32; 4] = mapped(0x7f00_0001_u32.to_be());
const LOOPBACK_V6: [u32; 4] = [0, 0, 0, 1_u32.to_be()];

/// The peer's address, its port or zero, and the local address.
type Original = [u32; 9];

#[map]
static RELAY: Array<Relay> = Array::with_max_entries(1, 0);
/// The peers that are relayed, by address and port, each with the local address that reaches it. User space sets the size.
#[map]
static ROUTES: HashMap<[u32; 5], [u32; 4]> = HashMap::with_max_entries(1, 0);
#[map]
static HITS: Array<Hits> = Array::with_max_entries(1, 0);
/// Diverted connections, by their own address and port and the responder's port. User space sets the size.
#[map]
static DIVERTED: LruHashMap<[u32; 6], Original> = LruHashMap::with_max_entries(1, 0);
#[btf_map]
static ORIGINALS: SkStorage<Original> = SkStorage::new();

/// The address in a hook's context. The verifier allows only whole words of it to be read and written.
#[derive(Clone, Copy)]
struct Name<const IS_V6: bool>(*mut bpf_sock_addr);

impl<const IS_V6: bool> Name<IS_V6> {
    #[inline(always)]
    fn get(self) -> ([u32; 4], u32) {
        // SAFETY: the context is valid, and these are the members of its family.
        unsafe {
            let word = |index: usize| (&raw const (*self.0).user_ip6[index]).read_volatile();
            let address = if IS_V6 {
                [word(0), word(1), word(2), word(3)]
            } else {
                mapped((&raw const (*self.0).user_ip4).read_volatile())
            };
            (address, u16::from_be((&raw const (*self.0).user_port).read_volatile() as u16).into())
        }
    }

    #[inline(always)]
    fn set(self, [a, b, c, d]: [u32; 4], port: u32) {
        // SAFETY: as for `get`.
        unsafe {
            let word = |index: usize, value| (&raw mut (*self.0).user_ip6[index]).write_volatile(value);
            if IS_V6 {
                _ = (word(0, a), word(1, b), word(2, c), word(3, d));
            } else {
                (&raw mut (*self.0).user_ip4).write_volatile(d);
            }
            (&raw mut (*self.0).user_port).write_volatile((port as u16).to_be().into());
        }
    }

    #[inline(always)]
    fn original(self, flags: u32) -> Option<&'static mut Original> {
        // SAFETY: the context is valid.
        original(Typed(unsafe { (*self.0).__bindgen_anon_1.sk }.cast_const().cast()), flags)
    }

    #[inline(always)]
    fn connect(self) -> Option<()> {
        // A socket may be connected again after a failure.
        self.original(0).into_iter().for_each(|original| original[4] = 0);
        // SAFETY: an array's memory outlives any program run. Racing connects may divert one too many.
        let hits = unsafe { &mut *HITS.get_ptr_mut(0)? };
        // SAFETY: the context is valid, and the helper is given it.
        let (kind, namespace) = unsafe { ((*self.0).type_, helper::bpf_get_netns_cookie(self.0.cast())) };
        let (mut address, port) = self.get();
        let is_v4 = address[0] | address[1] | (address[2] ^ LOOPBACK_V4[2]) == 0;
        if address[3] == 0 && (is_v4 || address[0] | address[1] | address[2] == 0) {
            address = if is_v4 { LOOPBACK_V4 } else { LOOPBACK_V6 };
        }
        let relay = RELAY.get(0).filter(|relay| relay.namespace == namespace)?;
        self.relay(relay, hits, (address, port), is_v4, kind == SOCK_STREAM)
    }

    #[inline(always)]
    fn relay(self, relay: &Relay, hits: &mut Hits, peer: ([u32; 4], u32), is_v4: bool, is_tcp: bool) -> Option<()> {
        let (address @ [a, b, c, d], port) = peer;
        let loopback = if is_v4 { LOOPBACK_V4 } else { LOOPBACK_V6 };
        let of_family = |ports: &[u32; 2]| if is_v4 { ports[0] } else { ports[1] };
        let route = ROUTES.get_ptr([a, b, c, d, port]);
        let to = if is_tcp {
            let is_loopback = if is_v4 { u32::from_be(d) >> 24 == 127 } else { a | b | c | (d ^ LOOPBACK_V6[3]) == 0 };
            let is_chosen = is_loopback && (relay.ports[0]..=relay.ports[1]).contains(&port);
            let refused_port = if relay.refused_port == 0 { hits.port } else { relay.refused_port };
            let is_same = |one: [u32; 4], other: [u32; 4]| (0..4).fold(0, |bits, at| bits | (one[at] ^ other[at])) == 0;
            let twin = if is_v4 { LOOPBACK_V6 } else { LOOPBACK_V4 };
            let is_refusing = hits.diverted < relay.most_refused.into();
            if is_loopback && port == refused_port && is_same(twin, relay.refused_address) {
                // A client of `localhost` would get round the refusal through the other family.
                of_family(&relay.closed)
            } else if !(route.is_some() || is_chosen) || (is_loopback && !self.has_listener(address, port, is_v4)) {
                // A connect that would be refused by itself must not succeed.
                0
            } else if is_refusing
                && is_same(address, relay.refused_address)
                && (port == refused_port || (refused_port == 0 && route.is_none()))
            {
                hits.port = port;
                count(hits);
                of_family(&relay.closed)
            } else {
                of_family(&relay.responder)
            }
        } else {
            of_family(&relay.resolver) * u32::from(port == DNS)
        };
        if to == 0 {
            return None;
        }
        // SAFETY: a preallocated map's memory outlives any program run.
        let [e, f, g, h] = route.map_or(loopback, |source| unsafe { *source });
        *self.original(BPF_SK_STORAGE_GET_F_CREATE)? = [a, b, c, d, port, e, f, g, h];
        self.set(loopback, to);
        Some(())
    }

    #[inline(always)]
    fn has_listener(self, [a, b, c, d]: [u32; 4], port: u32, is_v4: bool) -> bool {
        const THIS_NAMESPACE: u64 = u64::MAX;
        let ports = u32::from_ne_bytes([0, 0, (port >> 8) as u8, port as u8]);
        let look_up = |tuple: &mut [u32]| {
            let (tuple, len) = (tuple.as_mut_ptr().cast(), size_of_val(tuple) as u32);
            // SAFETY: the words are a `bpf_sock_tuple` of that length, and the socket is released at once.
            unsafe {
                let found = helper::bpf_sk_lookup_tcp(self.0.cast(), tuple, len, THIS_NAMESPACE, 0);
                !found.is_null() && helper::bpf_sk_release(found.cast()) == 0
            }
        };
        if is_v4 { look_up(&mut [0, d, ports]) } else { look_up(&mut [0, 0, 0, 0, a, b, c, d, ports]) }
    }

    #[inline(always)]
    fn restore_peer(self) {
        if let Some(&mut [a, b, c, d, port @ (1..), ..]) = self.original(0) {
            self.set([a, b, c, d], port);
        }
    }

    /// An address that the program has bound stays.
    #[inline(always)]
    fn restore_own(self) {
        let (address, port) = self.get();
        let is_loopback =
            address[0] | address[1] == 0 && (address[3] == LOOPBACK_V4[3] || address[3] == LOOPBACK_V6[3]);
        if is_loopback && let Some(&mut [_, _, _, _, (1..), a, b, c, d]) = self.original(0) {
            self.set([a, b, c, d], port);
        }
    }
}

#[inline(always)]
fn count(hits: &mut Hits) {
    add_shared(&mut hits.diverted, 1);
    hits.last_at = now();
    if hits.first_at == 0 {
        hits.first_at = hits.last_at;
    }
}

#[inline(always)]
fn original(socket: Typed, flags: u32) -> Option<&'static mut Original> {
    let map = core::ptr::from_ref(&ORIGINALS).cast_mut().cast();
    // SAFETY: the storage lives as long as the socket, and starts as zeros.
    unsafe {
        helper::bpf_sk_storage_get(map, socket.0.cast_mut().cast(), core::ptr::null_mut(), flags.into())
            .cast::<Original>()
            .as_mut()
    }
}

/// Gives a diverted socket's attempts to the peer that they were meant for.
#[inline(never)]
pub fn restore(socket: Typed, peer: &mut Peer) {
    if let Some(&mut [a, b, c, d, port @ (1..), ..]) = original(socket, 0) {
        (peer.address, peer.port) = ([a, b, c, d], port);
    }
}

/// Lists a diverted connection as its SYN leaves, which is when its own port is known. The responder serves no other.
#[inline(always)]
pub fn list(socket: Typed, common: *const bpf_sock) {
    // SAFETY: these are members of the packet's socket that its hook may read, a whole word at a time.
    let get = |member: *const u32| unsafe { member.read_volatile() };
    // SAFETY: the hook has checked that the packet has a socket.
    let Some(common) = (unsafe { common.as_ref() }) else { return };
    if get(&common.state) != state::SYN_SENT {
        return;
    }
    let Some(original) = original(socket, 0).filter(|original| original[4] != 0) else { return };
    let v6 = &common.src_ip6;
    let (v4, v6) = (mapped(get(&common.src_ip4)), [get(&v6[0]), get(&v6[1]), get(&v6[2]), get(&v6[3])]);
    let [a, b, c, d] = if get(&common.family) == AF_INET { v4 } else { v6 };
    let responder = u16::from_be(socket.get(offset!(sock_dport)));
    let _ = DIVERTED.insert([a, b, c, d, get(&common.src_port), responder.into()], &*original, 0);
}

macro_rules! hooks {
    ($($name:ident on $hook:ident: $is_v6:literal $act:ident,)*) => {$(
        #[cgroup_sock_addr($hook)]
        pub fn $name(context: SockAddrContext) -> i32 {
            Name::<$is_v6>(context.sock_addr).$act();
            ALLOW
        }
    )*};
}

hooks! {
    divert_v4 on connect4: false connect,
    divert_v6 on connect6: true connect,
    restore_peer_v4 on getpeername4: false restore_peer,
    restore_peer_v6 on getpeername6: true restore_peer,
    restore_sender_v4 on recvmsg4: false restore_peer,
    restore_sender_v6 on recvmsg6: true restore_peer,
    restore_own_v4 on getsockname4: false restore_own,
    restore_own_v6 on getsockname6: true restore_own,
}
