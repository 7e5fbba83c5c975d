//! Requests to a container daemon, which show whose the container is that starts next. They have a ring of their own that
//! wakes its reader at once, since that has to attach the probes before the container's program runs.

use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use retry_ebpf::containers::ContainerRequest;

use crate::connection::Connection;
use crate::global::global;
use crate::kernel::{adds_cgroups, now};

/// As far as `containers/` reaches in `POST /v10.10.10/libpod/containers/`.
const SEARCHED: usize = 36;

#[map]
static CONTAINER_REQUESTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

impl Connection {
    #[inline(always)]
    pub fn look_for_container(&self) {
        if adds_cgroups() && self.exchange.http && matches!(self.request, [b'P', b'O', ..]) {
            self.tell_of_container();
        }
    }
}

global! {
    impl Connection {
        fn tell_of_container(&self) {
            let mut latest = 0_u64;
            let is_about_one = self.request[..SEARCHED].iter().any(|&byte| {
                latest = latest << 8 | u64::from(byte);
                latest == u64::from_be_bytes(*b"tainers/")
            });
            // A container whose request finds no room is reported as not watched.
            if is_about_one && let Some(mut entry) = CONTAINER_REQUESTS.reserve::<ContainerRequest>(0) {
                // SAFETY: ring memory is always initialised, and any bytes are valid for these integers.
                let request = unsafe { entry.assume_init_mut() };
                (request.at, request.peer) = (now(), self.flow.peer);
                request.head.copy_from_slice(&self.request[..128]);
                entry.submit(0);
            }
        }
    }
}
