//! Asks for `/busy` through rustls until it is served. Each session moves in memory after its handshake.

use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

#[allow(deprecated, reason = "any cryptography will do for a test")]
fn main() -> anyhow::Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("cert.pem")?)?;
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config =
        Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth());
    for attempt in 0..6 {
        let mut session = ClientConnection::new(config.clone(), "127.0.0.1".try_into()?)?;
        let mut socket = TcpStream::connect("127.0.0.1:8080")?;
        session.complete_io(&mut socket)?;
        let (mut stream, mut reply) = (Box::new(StreamOwned::new(session, socket)), [0; 12]);
        let request: [&[u8]; 2] = [b"GET /busy HTTP/1.1\r\n", b"Host: shop\r\n\r\n"];
        if attempt % 2 == 0 {
            stream.write_all(&request.concat())?;
        } else {
            anyhow::ensure!(stream.conn.writer().write_vectored(&request.map(IoSlice::new))? > 0);
        }
        stream.read_exact(&mut reply)?;
        if reply.ends_with(b"200") {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(30));
    }
    anyhow::bail!("never served")
}
