#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| retry_fuzz::protocols::play("http2", input));
