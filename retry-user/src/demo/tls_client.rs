//! A client that retries a 503 inside TLS, through the host's own OpenSSL. Its server is a thread beside it, and the two
//! agree on an anonymous cipher, so no certificate is needed.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::clients::SELF_TEST_ATTEMPTS;

const NAMES: [&str; 3] = ["libssl.so.3", "libssl.so.1.1", "libssl.so"];
const SET_MAX_VERSION: c_int = 124;
const TLS_1_2: c_long = 0x0303;

type Handle = *mut c_void;

pub fn retry() -> Result<()> {
    // SAFETY: OpenSSL's initialisers ask nothing of the program that loads it.
    let library = NAMES.iter().find_map(|&name| unsafe { Library::new(name) }.ok()).context("there is no libssl")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (client, (server, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    std::thread::scope(|scope| {
        scope.spawn(|| converse(&library, server, false, b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n"));
        converse(&library, client, true, b"GET /secure HTTP/1.1\r\nHost: shop\r\n\r\n")
    })
}

fn converse(library: &Library, stream: TcpStream, is_client: bool, message: &[u8]) -> Result<()> {
    macro_rules! call {
        ($name:expr, ($($value:expr => $kind:ty),*) -> $result:ty) => {
            library.get::<unsafe extern "C" fn($($kind),*) -> $result>($name)?($($value),*)
        };
    }
    let mut heard = [0_u8; 256];
    // SAFETY: each function is given the type that OpenSSL declares, handles are checked, and lengths are the buffers'.
    unsafe {
        let context = call!("SSL_CTX_new", (call!("TLS_method", () -> Handle) => Handle) -> Handle);
        ensure!(!context.is_null(), "OpenSSL cannot start");
        call!("SSL_CTX_ctrl", (context => Handle, SET_MAX_VERSION => c_int, TLS_1_2 => c_long, std::ptr::null_mut() => Handle) -> c_long);
        call!("SSL_CTX_set_cipher_list", (context => Handle, c"AECDH:@SECLEVEL=0".as_ptr() => *const c_char) -> c_int);
        let session = call!("SSL_new", (context => Handle) -> Handle);
        ensure!(!session.is_null(), "OpenSSL cannot start");
        call!("SSL_set_fd", (session => Handle, stream.as_raw_fd() => c_int) -> c_int);
        let shaken = call!(if is_client { "SSL_connect" } else { "SSL_accept" }, (session => Handle) -> c_int);
        ensure!(shaken == 1, "OpenSSL has no anonymous cipher");
        for turn in 0..2 * SELF_TEST_ATTEMPTS {
            if turn.is_multiple_of(2) == is_client {
                call!("SSL_write", (session => Handle, message.as_ptr() => *const u8, message.len() as c_int => c_int) -> c_int);
            } else {
                call!("SSL_read", (session => Handle, heard.as_mut_ptr() => *mut u8, heard.len() as c_int => c_int) -> c_int);
            }
        }
        call!("SSL_free", (session => Handle) -> ());
        call!("SSL_CTX_free", (context => Handle) -> ());
    }
    Ok(())
}
