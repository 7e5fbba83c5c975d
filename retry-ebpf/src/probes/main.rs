//! The eBPF programs. They watch and count; outside `diversions` they change nothing, and they drop no packet.
//!
//! A function that is `no_mangle` and `extern "C"` is global: the verifier checks it once, and not again for each way of
//! reaching it. It takes and returns only integers; `global!` makes one of a method.

#![no_std]
#![no_main]
#![allow(clippy::needless_borrows_for_generic_args, reason = "a copy would take room on a stack of 512 bytes")]

mod accepted;
mod areas;
mod call;
mod callers;
mod census;
mod clocks;
mod connection;
mod containers;
mod datagrams;
mod descriptors;
mod diversions;
mod flows;
mod following;
mod framed;
mod functions;
mod global;
mod goroutines;
mod handshakes;
mod hook;
mod images;
mod incoming;
mod kernel;
mod launches;
mod locks;
mod neighbours;
mod newcomers;
mod notes;
mod objects;
mod outstanding;
mod overflow;
mod packets;
mod parked;
mod paths;
mod plaintext;
mod processes;
mod python;
mod request;
mod ring;
mod rustls;
mod segment;
mod sites;
mod sockets;
mod stream;
mod suspects;
mod syscalls;
mod timers;
mod tls_calls;
mod transfers;
mod trouble;
mod unframed;
mod unix;
mod unix_names;
mod unread;
mod watch;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic never loads.
    loop {}
}
