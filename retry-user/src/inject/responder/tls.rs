//! Reads inside TLS. The client gets a certificate from an authority that lasts for one campaign, whose key never leaves
//! this process, and that only the command is told to trust.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use foldhash::HashMap;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use retry_probes::threads::locked;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::Acceptor;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme};
use tokio::io::BufReader;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::{Client, PART, Server};
use crate::inject::network;

const MOST_CERTIFICATES: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Of every server that it plays.
    key: KeyPair,
    issued: Mutex<HashMap<Vec<String>, CertificateDer<'static>>>,
    /// For servers on other hosts, and on this one.
    remote: ClientConfig,
    local: ClientConfig,
}

#[allow(deprecated, reason = "it lacks only post-quantum key exchange, and the other provider is a large C library")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn is_hello(first: &[u8]) -> bool {
    matches!(first, [0x16, 0x03, ..])
}

impl Authority {
    /// A server on another host must have a certificate from one of the authorities in `trusted`, which is in PEM.
    pub fn create(trusted: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "retryscope inject");
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten());
        let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let local = client.clone().dangerous().with_custom_certificate_verifier(Arc::new(OnThisHost));
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            key: KeyPair::generate()?,
            issued: Mutex::default(),
            remote: client.with_root_certificates(roots).with_no_client_auth(),
            local: local.with_no_client_auth(),
        })
    }

    /// Its certificate.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    fn issue(&self, names: Vec<String>) -> Result<CertificateDer<'static>, rcgen::Error> {
        let mut issued = locked(&self.issued);
        if let Some(certificate) = issued.get(&names) {
            return Ok(certificate.clone());
        }
        let mut params = CertificateParams::new(names.clone())?;
        params.distinguished_name.push(DnType::CommonName, &names[0]);
        (params.extended_key_usages, params.use_authority_key_identifier_extension) =
            (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
        let certificate = params.signed_by(&self.key, &self.issuer)?.der().clone();
        if issued.len() < MOST_CERTIFICATES {
            issued.insert(names, certificate.clone());
        }
        Ok(certificate)
    }

    /// Shakes hands with the server first, so that the client is offered the protocol that the server has chosen.
    pub(super) async fn intercept<'a>(
        &self,
        client: Client<'a>,
        server: Server,
        peer: Option<SocketAddr>,
    ) -> io::Result<(Client<'a>, Server)> {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
        let hello = begun.client_hello();
        let address = peer.map_or("localhost".to_owned(), |peer| peer.ip().to_string());
        let names: Vec<_> = hello.server_name().map(str::to_owned).into_iter().chain([address]).collect();
        let is_local = peer.is_none_or(|peer| network::is_local(peer.ip()));
        let mut config = if is_local { &self.local } else { &self.remote }.clone();
        config.alpn_protocols = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();
        let name = ServerName::try_from(names[0].clone()).map_err(io::Error::other)?;
        let server = TlsConnector::from(Arc::new(config)).connect(name, server).await?;

        let (chain, key) = (vec![self.issue(names).map_err(io::Error::other)?], self.key.serialize_der());
        let mut config = (ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions())
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into()))
            .map_err(io::Error::other)?;
        config.alpn_protocols.extend(server.get_ref().1.alpn_protocol().map(<[u8]>::to_vec));
        config.send_tls13_tickets = 0;
        let client = begun.into_stream(Arc::new(config)).await?;
        Ok((BufReader::with_capacity(PART, Box::new(client)), BufReader::with_capacity(PART, Box::new(server))))
    }
}

/// Accepts any server. No network lies between, and a test's server has a certificate that only the test knows.
#[derive(Debug)]
struct OnThisHost;

impl ServerCertVerifier for OnThisHost {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
