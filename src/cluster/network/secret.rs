//! TLS between nodes, from nothing but the shared secret.
//!
//! Every node derives the same key from it, and accepts only a peer that proves to have that key.

use std::error::Error;
use std::num::NonZeroU32;
use std::sync::Arc;

use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const SERVER_NAME: &str = "cluster.hopperq";
/// Whoever reaches the port sees the public key, and can test guesses against it. This slows them down.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub fn tls(secret: &str) -> Result<(TlsConnector, TlsAcceptor), Box<dyn Error>> {
    let mut seed = [0; 32];
    ring::pbkdf2::derive(
        ring::pbkdf2::PBKDF2_HMAC_SHA256,
        ROUNDS,
        SERVER_NAME.as_bytes(),
        secret.as_bytes(),
        &mut seed,
    );
    let key = PrivateKeyDer::from(PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat()));
    // By default it is valid for millennia, so no clock is too wrong for it.
    let certificate =
        rcgen::CertificateParams::new([SERVER_NAME.into()])?.self_signed(&rcgen::KeyPair::try_from(&key)?)?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate.der().clone())?;
    let (roots, provider, chain) =
        (Arc::new(roots), crate::reactor::crypto(), vec![certificate.der().clone()]);

    let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(Arc::clone(&roots))
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&provider)).build()?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    Ok((Arc::new(client).into(), Arc::new(server).into()))
}
