//! The options of a cluster's node.

use std::net::{IpAddr, Ipv4Addr};

use super::arguments::{Arguments, environment};
use super::listen::parse_port;
use crate::cluster::{Address, Options};

/// Shorter ones can be guessed by whoever reaches the port.
const SOUND_SECRET_BYTES: usize = 16;

/// `None` for a single node.
pub fn options(arguments: &Arguments) -> Result<Option<Options>, String> {
    let join = arguments.parsed("join", |text| match address(text)? {
        Address { host, port: Some(port) } => Ok(format!("{host}:{port}")),
        _ => Err(format!("{text:?} has no port; add the --cluster-port of that node")),
    })?;
    let advertise = arguments.parsed("advertise", address)?;
    let port = match arguments.parsed("cluster-port", parse_port)? {
        Some(port) => port,
        None if join.is_some() => 0,
        None if advertise.is_some() => return Err("--advertise needs --cluster-port".into()),
        None => return Ok(None),
    };
    let secret = environment("cluster-secret")?.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let secret = secret
        .ok_or("a cluster needs HOPPERQ_CLUSTER_SECRET: one long random text, the same on every node")?;
    let mut addresses = arguments.bind_addresses()?;
    if secret.len() < SOUND_SECRET_BYTES && !addresses.iter().all(IpAddr::is_loopback) {
        log::warn!(
            "HOPPERQ_CLUSTER_SECRET is short enough to guess; `openssl rand -hex 16` makes a sound one"
        );
    }
    if addresses.is_empty() {
        addresses.push(Ipv4Addr::LOCALHOST.into());
    }
    Ok(Some(Options { secret, addresses, port, join, advertise }))
}

fn address(text: &str) -> Result<Address, String> {
    let (host, port) = match text.trim() {
        bare if bare.parse::<std::net::Ipv6Addr>().is_ok() => {
            return Ok(Address { host: format!("[{bare}]"), port: None });
        }
        whole => whole
            .rsplit_once(':')
            .filter(|_| !whole.ends_with(']'))
            .map_or((whole, None), |(host, port)| (host, Some(port))),
    };
    if host.is_empty() || !host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:[]%".contains(it)) {
        return Err(format!("{text:?} is not a host with a port, such as 10.0.0.1:3444"));
    }
    Ok(Address { host: host.into(), port: port.map(parse_port).transpose()? })
}
