//! Putting a server together from its options.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::Handler;
use hopperq_router::access::{Right, Tokens};
use hopperq_router::host::{Store, Structures};
use hopperq_router::units::{parse_positive_duration, parse_size};

use super::arguments::{Arguments, Flag, environment};
use super::guards::{advise, identity, refuse_member};
use super::listen::{certificate, listen, refuse_exposure};
use crate::cluster::{self, Forwarding, Start};
use crate::engine::{Clock, Engine, Limits};
use crate::journal::disk::Directory;
use crate::journal::{self, Journal};
use crate::reactor::{Reactor, Stream, wall_clock};
use crate::{LARGEST_MAX_MESSAGE, random};

pub const FLAGS: &[Flag] = &[
    Flag { name: "bind", value: "ADDR", help: "IP addresses to listen on (127.0.0.1 and ::1)" },
    Flag { name: "port", value: "N", help: "0 picks a free one (3443)" },
    Flag { name: "data-dir", value: "DIR", help: "where the state is kept (./hopperq-data)" },
    Flag { name: "tokens", value: "FILE", help: "lines of TOKEN RIGHTS [PREFIX]; reread on SIGHUP" },
    Flag { name: "open", value: "", help: "serve beyond loopback with no token" },
    Flag { name: "tls-cert", value: "FILE", help: "a PEM chain: --port then speaks TLS; reread on SIGHUP" },
    Flag { name: "tls-key", value: "FILE", help: "its PEM private key" },
    Flag { name: "tls-port", value: "N", help: "speak TLS here, and leave --port plain" },
    Flag { name: "cluster-port", value: "N", help: "be in a cluster; needs HOPPERQ_CLUSTER_SECRET" },
    Flag { name: "join", value: "HOST:PORT", help: "the --cluster-port of any member" },
    Flag { name: "advertise", value: "HOST[:PORT]", help: "where the other nodes reach this one" },
    Flag { name: "snapshot-every", value: "N", help: "also take a snapshot every N transactions" },
    Flag { name: "max-message", value: "SIZE", help: "the largest body (1MiB)" },
    Flag { name: "max-connections", value: "N", help: "(100000)" },
    Flag { name: "max-buffered", value: "SIZE", help: "unfinished requests and unsent replies (256MiB)" },
    Flag { name: "max-memory", value: "SIZE", help: "indexes and filters (4GiB)" },
    Flag { name: "max-disk", value: "SIZE", help: "the data directory (all that is free)" },
    Flag { name: "request-timeout", value: "TIME", help: "for a request left half sent (60s)" },
    Flag { name: "peer-timeout", value: "TIME", help: "for a client that acknowledges nothing (30s)" },
];

const SMALLEST_MAX_DISK: u64 = 1 << 20;

pub fn serve<H: Handler>(
    path: &Path,
    arguments: &Arguments,
    structures: Structures,
    handler: H,
) -> Result<(), String> {
    let (limits, config, tokens) = (limits(arguments)?, journal_config(arguments)?, tokens(arguments)?);
    let peer_timeout =
        arguments.parsed("peer-timeout", parse_positive_duration)?.unwrap_or(Duration::from_secs(30));
    let mut reactor = Reactor::new(peer_timeout, certificate(arguments)?)
        .map_err(|error| format!("cannot start: {error}"))?;
    refuse_exposure(arguments, &tokens)?;
    let listening = listen(&mut reactor, arguments)?;

    let mut store = Store::new(structures, random());
    store.tokens = tokens;
    crate::tools::replace::refuse_unfinished(path)?;
    let start = super::cluster::options(arguments)?
        .map(|options| Start::new(options, identity(path)?))
        .transpose()?;
    let unusable = |error: io::Error| match error.kind() {
        ErrorKind::InvalidData | ErrorKind::Unsupported => advise(error, path).to_string(),
        // As when there are too many threads.
        ErrorKind::WouldBlock => error.to_string(),
        _ => format!(
            "cannot use the data directory {}: {error}; choose another with --data-dir",
            path.display()
        ),
    };
    let disk = Arc::new(Directory::create(path).map_err(unusable)?);

    if let Some(start) = start {
        reactor.spare_descriptors(cluster::DESCRIPTORS);
        let (journal, mut driver) =
            start.run(path.into(), disk, config, &mut store, Arc::new(reactor.bell())).map_err(unusable)?;
        let engine = Engine::new(store, journal, Forwarding::new(handler), limits, wall_clock());
        // A member recovers afresh whenever it cuts its log.
        let turn = |engine: &mut _, clock| driver.turn(engine, clock).map_err(|error| advise(error, path));
        run(reactor, engine, turn, &listening, arguments)
    } else {
        refuse_member(path)?;
        let journal = Journal::open(disk, config, &mut store, random()).map_err(unusable)?;
        let engine = Engine::new(store, journal, handler, limits, wall_clock());
        run(reactor, engine, Engine::turn, &listening, arguments)
    }
}

fn run<H: Handler>(
    reactor: Reactor,
    mut engine: Engine<H, Stream>,
    turn: impl FnMut(&mut Engine<H, Stream>, Clock) -> io::Result<()>,
    listening: &[String],
    arguments: &Arguments,
) -> Result<(), String> {
    listening.iter().for_each(|line| log::info!("{line}"));
    let served = reactor.run(&mut engine, turn, |engine| match tokens(arguments) {
        Ok(tokens) => {
            engine.set_tokens(tokens);
            log::info!("reloaded");
        }
        Err(fault) => log::error!("keeping the old tokens: {fault}"),
    });
    // Freeing a large index takes time, and the process is about to end.
    std::mem::forget(engine);
    served.map_err(|error| format!("{error}; stopping, so that nothing unsafe is acknowledged"))
}

fn tokens(arguments: &Arguments) -> Result<Tokens, String> {
    let read = |path: &str| {
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
        Tokens::parse(&text).map_err(|fault| format!("{path}, {fault}"))
    };
    let mut tokens = arguments.parsed("tokens", read)?.unwrap_or_default();
    if let Some(token) = environment("token")? {
        if token.trim().is_empty() {
            return Err("HOPPERQ_TOKEN holds only spaces".into());
        }
        tokens.grant(token.trim(), Right::Admin, "");
    }
    Ok(tokens)
}

fn limits(arguments: &Arguments) -> Result<Limits, String> {
    let default = Limits::default();
    let size = |name, default: u64, allowed: RangeInclusive<u64>| {
        arguments.parsed(name, |text| size_within(text, allowed)).map(|size| size.unwrap_or(default))
    };
    let max_message = size("max-message", default.max_message_bytes as u64, 1..=LARGEST_MAX_MESSAGE)?;
    // Half is for input, and the largest request must fit there with room to spare.
    let least_buffered = (4 * max_message).max(1 << 20);
    let max_buffered = least_buffered.max(default.max_buffered_bytes as u64);
    Ok(Limits {
        max_message_bytes: max_message as usize,
        max_connections: arguments.count("max-connections")?.unwrap_or(default.max_connections),
        max_buffered_bytes: size("max-buffered", max_buffered, least_buffered..=u64::MAX)? as usize,
        max_memory_bytes: size("max-memory", default.max_memory_bytes, 1..=u64::MAX)?,
        request_timeout: arguments
            .parsed("request-timeout", parse_positive_duration)?
            .unwrap_or(default.request_timeout),
    })
}

fn journal_config(arguments: &Arguments) -> Result<journal::Config, String> {
    let max_disk = arguments.parsed("max-disk", |text| size_within(text, SMALLEST_MAX_DISK..=u64::MAX))?;
    Ok(journal::Config {
        max_disk_bytes: max_disk.unwrap_or(u64::MAX),
        snapshot_every: arguments.count("snapshot-every")?,
    })
}

fn size_within(text: &str, allowed: RangeInclusive<u64>) -> Result<u64, String> {
    match parse_size(text)? {
        size if size < *allowed.start() => Err(format!("it must be at least {} bytes", allowed.start())),
        size if size > *allowed.end() => Err(format!("it can be at most {} bytes", allowed.end())),
        size => Ok(size),
    }
}
