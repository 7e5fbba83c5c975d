#![no_main]

use retry_core::protocols::Protocol;

libfuzzer_sys::fuzz_target!(|input: &[u8]| retry_fuzz::protocols::play(Protocol::Http2, input));
