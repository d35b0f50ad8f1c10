//! Where to connect, and how.

use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::{Error, Result};

/// Not `Debug`, so that the token cannot end up in a log.
#[derive(Clone)]
pub struct Config {
    /// One host or several, tried in turn: `a`, `a,b:3444`, `[::1]:3443`.
    pub hosts: String,
    /// For hosts that name no port.
    pub port: u16,
    pub token: Option<String>,
    pub tls: Option<Tls>,
    /// How long each host has to accept the connection, and to answer each step of logging in.
    pub connect_timeout: Duration,
    /// How long the server may be silent, on top of any wait that the request asks for.
    pub timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hosts: "127.0.0.1".into(),
            port: 3443,
            token: None,
            tls: None,
            connect_timeout: Duration::from_secs(5),
            timeout: Duration::from_secs(30),
        }
    }
}

impl Config {
    /// Tries `attempt` on each host in turn, from the one at `first`, for as long as they are out.
    pub(crate) fn fail_over<T>(
        &self,
        first: usize,
        mut attempt: impl FnMut(&Host, usize) -> Result<T>,
    ) -> Result<T> {
        let hosts: Vec<Host> =
            self.hosts.split(',').map(|host| Host::parse(host.trim(), self.port)).collect::<Result<_>>()?;
        let mut reasons = Vec::new();
        for (index, host) in hosts.iter().enumerate().cycle().skip(first).take(hosts.len()) {
            match attempt(host, index) {
                Err(Error::Interrupted(cause)) => reasons.push(format!("{host}: {cause}")),
                Err(error) if error.is_outage() => reasons.push(format!("{host}: {error}")),
                outcome => return outcome,
            }
        }
        Err(Error::Unreachable(reasons.join(", nor to ")))
    }

    pub(crate) fn has_several_hosts(&self) -> bool {
        self.hosts.contains(',')
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Host<'a> {
    pub name: &'a str,
    pub port: u16,
}

impl<'a> Host<'a> {
    fn parse(text: &'a str, default_port: u16) -> Result<Self> {
        let is_ipv6 = |name: &str| name.parse::<Ipv6Addr>().is_ok();
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !is_ipv6(text) && !text.ends_with(']') => (name, port.parse().ok()),
            _ => (text, Some(default_port)),
        };
        let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
        let is_plain = |c: char| c.is_alphanumeric() || "-._".contains(c);
        match port {
            Some(port) if is_ipv6(name) || (!name.is_empty() && name.chars().all(is_plain)) => {
                Ok(Self { name, port })
            }
            _ => Err(Error::Invalid(format!("{text:?} is not a host; write NAME, NAME:PORT or [::1]:PORT"))),
        }
    }
}

impl fmt::Display for Host<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(out, "[{name}]:{port}") } else { write!(out, "{name}:{port}") }
    }
}

/// Whom to trust over TLS. Clones share the certificates.
#[derive(Clone, Debug)]
pub struct Tls(pub Arc<ClientConfig>);

impl Tls {
    /// Trusts the authorities that the operating system trusts.
    pub fn system_roots() -> Result<Self> {
        Self::trusting(rustls_native_certs::load_native_certs().certs, "the system's store")
    }

    /// Trusts only the certificates in a PEM file.
    pub fn ca_file(path: impl AsRef<Path>) -> Result<Self> {
        let source = format!("{:?}", path.as_ref());
        let certificates = std::fs::read(path)
            .and_then(|pem| {
                let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
                CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(io::Error::other)
            })
            .map_err(|cause| Error::Invalid(format!("cannot read the CA file {source}: {cause}")))?;
        Self::trusting(certificates, &source)
    }

    fn trusting(certificates: Vec<CertificateDer<'static>>, source: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        if roots.is_empty() {
            return Err(Error::Invalid(format!("{source} holds no PEM certificate to trust")));
        }
        // Named, since `builder()` panics in a program that links a second provider.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(config.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts() {
        for (text, name, port) in [
            ("a", "a", 7),
            ("a.b:1", "a.b", 1),
            ("::1", "::1", 7),
            ("[::1]", "::1", 7),
            ("[::1]:2", "::1", 2),
        ] {
            assert_eq!(Host::parse(text, 7).unwrap(), Host { name, port });
        }
        for text in ["", ":1", "a:", "a:99999", "http://a", "http://a:1", "a b", "[::1"] {
            assert!(Host::parse(text, 7).is_err(), "{text}");
        }
    }
}
