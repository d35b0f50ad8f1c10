//! Where a server listens for clients, and with which certificate.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hopperq_router::access::Tokens;

use super::arguments::Arguments;
use crate::reactor::{Certificate, Reactor, Transport};

impl Arguments {
    /// The addresses given to `--bind`. None means loopback.
    pub fn bind_addresses(&self) -> Result<Vec<IpAddr>, String> {
        let parse = |text: &String| match text.trim_matches(['[', ']']) {
            "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            address => address
                .parse()
                .map_err(|_| format!("--bind: {text:?} is not an IP address; a port goes in --port")),
        };
        self.list("bind")?.iter().map(parse).collect()
    }
}

pub fn certificate(arguments: &Arguments) -> Result<Option<Certificate>, String> {
    match (arguments.text("tls-cert")?, arguments.text("tls-key")?) {
        (Some(chain), Some(key)) => Certificate::load(chain, key).map(Some),
        (None, None) if arguments.text("tls-port")?.is_none() => Ok(None),
        _ => Err("TLS needs both --tls-cert and --tls-key".into()),
    }
}

pub fn refuse_exposure(arguments: &Arguments, tokens: &Tokens) -> Result<(), String> {
    match arguments.bind_addresses()?.iter().find(|address| !address.is_loopback()) {
        Some(exposed) if !tokens.is_guarded() && !arguments.switch("open")? => Err(format!(
            "anyone who can reach {exposed} could read and delete everything; \
             set a token (HOPPERQ_TOKEN or --tokens FILE), or pass --open"
        )),
        _ => Ok(()),
    }
}

/// With a certificate, plain text is served only if TLS is given a port of its own. Gives the lines to log.
pub fn listen(reactor: &mut Reactor, arguments: &Arguments) -> Result<Vec<String>, String> {
    let ports: &[_] = match (arguments.text("tls-cert")?, arguments.text("tls-port")?) {
        (None, _) => &[("port", Transport::Plain)],
        (Some(_), None) => &[("port", Transport::Tls)],
        (Some(_), Some(_)) => &[("port", Transport::Plain), ("tls-port", Transport::Tls)],
    };
    let mut lines = Vec::new();
    for &(option, transport) in ports {
        let label = if transport == Transport::Tls { "TLS: " } else { "" };
        let bound = bind(reactor, arguments, option, transport)?;
        lines.extend(bound.iter().map(|address| format!("{label}listening on {address}")));
    }
    Ok(lines)
}

fn bind(
    reactor: &mut Reactor,
    arguments: &Arguments,
    option: &str,
    transport: Transport,
) -> Result<Vec<SocketAddr>, String> {
    let asked_port = arguments.parsed(option, parse_port)?.unwrap_or(3443);
    let given = arguments.bind_addresses()?;
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let mut bound: Vec<SocketAddr> = Vec::new();
    for &ip in if given.is_empty() { &loopback[..] } else { &given } {
        let address = SocketAddr::new(ip, bound.first().map_or(asked_port, SocketAddr::port));
        match reactor.listen(address, transport) {
            Ok(address) => bound.push(address),
            // ::1 is a courtesy, but another server on it would silently get the clients that ask for localhost.
            Err(error) if given.is_empty() && ip.is_ipv6() && (asked_port == 0 || !is_in_use(&error)) => {}
            Err(error) if is_in_use(&error) => {
                return Err(format!(
                    "{address} is already in use; stop what is listening there, or choose another --{option}"
                ));
            }
            Err(error) => {
                return Err(format!("cannot listen on {address}: {error}; check --bind and --{option}"));
            }
        }
    }
    Ok(bound)
}

pub fn parse_port(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a port from 0 to 65535"))
}

fn is_in_use(error: &io::Error) -> bool {
    error.kind() == ErrorKind::AddrInUse
}
