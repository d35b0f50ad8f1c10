//! The server's certificate and key, from PEM files.

use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{Error, ServerConfig};

pub struct Certificate {
    chain_path: String,
    key_path: String,
    pub(super) config: Arc<ServerConfig>,
}

impl Certificate {
    pub fn load(chain_path: String, key_path: String) -> Result<Certificate, String> {
        Ok(Certificate { config: config(&chain_path, &key_path)?, chain_path, key_path })
    }

    /// Open connections keep the certificate that they began with.
    pub(super) fn reload(&mut self) {
        match config(&self.chain_path, &self.key_path) {
            Ok(config) => {
                self.config = config;
                log::info!("read the certificate again");
            }
            Err(fault) => log::error!("keeping the old certificate: {fault}"),
        }
    }
}

pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn config(chain_path: &str, key_path: &str) -> Result<Arc<ServerConfig>, String> {
    let chain = read::<CertificateDer<'_>>("tls-cert", chain_path, "certificate")?;
    let key = read::<PrivateKeyDer<'_>>("tls-key", key_path, "private key without a passphrase")?.remove(0);
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_no_client_auth()
        .with_single_cert(chain, key);
    config.map(Arc::new).map_err(|fault| match fault {
        Error::InconsistentKeys(_) => {
            format!("--tls-key: {key_path} is not the key of the first certificate in {chain_path}")
        }
        Error::InvalidCertificate(cause) => {
            format!("--tls-cert: {chain_path} is not a usable X.509 version 3 certificate ({cause})")
        }
        _ => format!("--tls-key: {key_path} is not an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key"),
    })
}

/// At least one item. An error never shows the file's text, which may be a key.
fn read<T: PemObject>(option: &str, path: &str, what: &str) -> Result<Vec<T>, String> {
    let text = std::fs::read(path).map_err(|error| format!("--{option}: cannot read {path}: {error}"))?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    match T::pem_slice_iter(text).collect::<Result<Vec<_>, pem::Error>>() {
        Ok(items) if items.is_empty() => Err(format!("--{option}: {path} holds no PEM {what}")),
        Ok(items) => Ok(items),
        Err(_) => Err(format!("--{option}: {path} is damaged or cut short; it should hold a PEM {what}")),
    }
}
