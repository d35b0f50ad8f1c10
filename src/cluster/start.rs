//! Founding a cluster, joining one, or returning to it.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::host::Store;
use openraft::{BasicNode, SnapshotPolicy};
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;

use super::joining::{JOIN_PATIENCE, NOT_JOINED, greet, refuse_copy, refuse_second_founding, register};
use super::network::{Dialer, Failure, Links, Network, Service};
use super::orders::{self, Bell, Order};
use super::serving::Driver;
use super::steward::Steward;
use super::storage::{Identity, Log, Machine, Members, Membership, Replica, Roster, unfinished_install};
use super::{Raft, log_id};
use crate::journal::disk::Disk;
use crate::journal::{self, Journal};
use crate::random;

/// Set aside for connections to other nodes, and for the files that they are sent.
pub const DESCRIPTORS: usize = 96;
/// Short enough to type.
const LARGEST_NODE_ID: u64 = 999_999_999;

pub struct Options {
    pub secret: String,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub join: Option<String>,
    pub advertise: Option<Address>,
}

pub struct Address {
    pub host: String,
    pub port: Option<u16>,
}

/// A node that knows its cluster, and has changed nothing yet.
pub struct Start {
    runtime: Runtime,
    dialer: Arc<Dialer>,
    identity: Identity,
    is_new: bool,
    listeners: Vec<TcpListener>,
    /// Where the others reach this node, if its options say. A member otherwise keeps the address that it has.
    address: Option<String>,
    /// From where it reached the node to join, which a newcomer goes by otherwise.
    address_seen: Option<String>,
    join: Option<String>,
}

impl Start {
    pub fn new(options: Options, known: Option<Identity>) -> Result<Start, String> {
        let listeners = listen(&options, known.as_ref().map_or(0, |it| it.port))?;
        let bound = listeners[0].local_addr().map_err(|error| error.to_string())?;
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let id = known.as_ref().map_or_else(|| 1 + random() % LARGEST_NODE_ID, |it| it.id);
        let mut dialer = Dialer::new(&options.secret, id, known.as_ref().map(|it| it.cluster));

        let mut address_seen = None;
        if let Some(join) = &options.join {
            let patience = if known.is_some() { Duration::ZERO } else { JOIN_PATIENCE };
            match runtime.block_on(greet(&dialer, join, None, patience)) {
                Ok((cluster, own_ip)) => {
                    dialer.cluster = Some(cluster);
                    address_seen = Some(SocketAddr::new(own_ip, bound.port()).to_string());
                }
                // A member knows the others, and the node that it joined may be long gone.
                Err(Failure::Unreachable(_)) if known.is_some() => {}
                Err(failure) => return Err(format!("--join: {join} {failure}")),
            }
        }
        let cluster = *dialer.cluster.get_or_insert_with(random);
        if known.is_none() && options.join.is_none() && options.port != 0 {
            runtime.block_on(refuse_second_founding(&dialer, &listeners))?;
        }
        let address = match options.advertise {
            Some(Address { host, port }) => Some(format!("{host}:{}", port.unwrap_or(bound.port()))),
            None => (!bound.ip().is_unspecified()).then(|| bound.to_string()),
        };
        let is_new = known.is_none();
        let mut identity = known.unwrap_or_else(|| Identity::new(cluster, id, options.join.is_none()));
        identity.port = bound.port();
        Ok(Start {
            runtime,
            dialer: Arc::new(dialer),
            identity,
            is_new,
            listeners,
            address,
            address_seen,
            join: options.join,
        })
    }

    /// Recovers the state into `store`, and starts Raft's thread. A newcomer returns once it has been admitted.
    pub fn run(
        self,
        path: PathBuf,
        disk: Arc<dyn Disk>,
        config: journal::Config,
        store: &mut Store,
        bell: Bell,
    ) -> io::Result<(Journal, Driver)> {
        if self.is_new
            && let Some(copy) = unfinished_install(&path)
        {
            let fault = "is left from an earlier member, and would replace the data; delete it";
            return Err(refusal(format!("{} {fault}", copy.display())));
        }
        let blank = store.structures.clone();
        let (mut replica, mut journal) =
            Replica::open(path.clone(), Arc::clone(&disk), config, store, Arc::clone(&bell))?;
        self.claim(&*disk, &mut journal, store)?;
        let stored = replica.describe(&journal, store)?;
        let Start { runtime, dialer, identity, listeners, address, address_seen, join, .. } = self;
        let bound = listeners[0].local_addr()?;
        let members = stored.history.last().map(|members| members.addresses.clone()).unwrap_or_default();
        if let Some(recorded) = members.get(&dialer.id) {
            runtime.block_on(refuse_copy(&dialer, &listeners, recorded)).map_err(refusal)?;
        }

        let (orders, inbox) = orders::channel(bell);
        let ((reporter, reports), (changer, changes)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let log = Log::new(identity, &stored, disk, orders.clone());
        let machine = Machine::new(log.clone(), path.clone(), &stored);
        let network = Network { dialer: Arc::clone(&dialer), log: log.clone() };
        let raft =
            runtime.block_on(Raft::new(dialer.id, raft_config(), network, log.clone(), machine.clone()));
        let raft = raft.map_err(io::Error::other)?;
        let links = Arc::new(Links::new(Arc::clone(&dialer), machine.clone(), orders.clone()));
        let service = Arc::new(Service {
            dialer: Arc::clone(&dialer),
            raft: raft.clone(),
            machine: machine.clone(),
            links: Arc::clone(&links),
            changes: changer.clone(),
            directory: path,
            receiving: blank.into(),
        });
        for listener in listeners {
            let _inside = runtime.enter();
            runtime.spawn(Arc::clone(&service).listen(listener.try_into()?));
        }

        match address.or(address_seen.filter(|_| members.is_empty())) {
            Some(address) => register(&runtime, &dialer, address, join.clone(), &members).map_err(refusal)?,
            None if members.is_empty() => return Err(refusal(format!("--join: {NOT_JOINED}"))),
            None => {}
        }

        log::info!("node {} of a cluster, on {bound}", dialer.id);
        let driver = Driver::new(dialer.id, replica, inbox, reporter, changer);
        let notes = Default::default();
        let mut steward = Steward { raft, log, machine, dialer, links, orders, reports, changes, notes };
        let thread = std::thread::Builder::new().name("raft".into()).spawn(move || {
            match runtime.block_on(steward.run(join.filter(|_| members.is_empty()))) {
                Ok(()) => {
                    log::warn!("this node has been removed from the cluster; stopping");
                    _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
                }
                Err(fatal) => steward.orders.give(Order::Fail(fatal.to_string())),
            }
            runtime.block_on(std::future::pending::<()>());
        });
        thread.map(|_| (journal, driver)).map_err(crate::no_thread)
    }

    /// Makes the directory this node's. Each step may have been done by a start that crashed.
    fn claim(&self, disk: &dyn Disk, journal: &mut Journal, store: &mut Store) -> io::Result<()> {
        let refuse = |fault: &str| Err(refusal(format!("{} {fault}", disk.path(""))));
        let founded_at = store.get::<Roster>().map_err(io::Error::other)?.history.first().map(|it| it.index);
        if self.is_new && founded_at.is_some() {
            return refuse(
                "is a member's without its file `node`; empty it, or use `hopperq dump` and `hopperq restore`",
            );
        } else if self.identity.is_founder && self.identity.vote().is_some() && founded_at.is_none() {
            return refuse(
                "has a member's file `node` beside other data; delete that file, or empty it and --join",
            );
        } else if !self.identity.is_founder && founded_at.is_none() && journal.index() > 0 {
            return refuse(
                "holds data, which joining would discard; use an empty directory, or leave out --join",
            );
        }
        self.identity.write(disk)?;
        if !self.identity.is_founder
            || founded_at.is_some_and(|index| index <= journal.snapshot_end().0.index)
        {
            return Ok(());
        }
        if founded_at.is_none() {
            let address = self.address.clone().unwrap_or_else(|| format!("0.0.0.0:{}", self.identity.port));
            let membership = Membership::from(BTreeMap::from([(self.identity.id, BasicNode::new(address))]));
            let payload = Members::new(log_id(0, journal.index() + 1), &membership).to_payload();
            journal.adopt(store, 0, journal.time(), payload)?;
        }
        // Raft starts from a snapshot, so that newcomers are sent what the node held before.
        let index = journal.index();
        journal.replication.iter_mut().for_each(|it| it.committed = index);
        journal.close_with_snapshot(store)?;
        journal.release(index);
        Ok(())
    }
}

/// An error of this kind is shown as it is, and not put down to the choice of directory.
fn refusal(fault: String) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, fault)
}

/// A follower waits for the longest election time, then for a random one, before it stands. So a new leader
/// takes about a second, and a second round still fits into two.
fn raft_config() -> Arc<openraft::Config> {
    Arc::new(openraft::Config {
        heartbeat_interval: 75,
        election_timeout_min: 250,
        election_timeout_max: 500,
        enable_pre_vote: Some(true),
        // A member whose log was cut off behind its back votes either way, and is better sent the rest again.
        allow_log_reversion: Some(true),
        max_payload_entries: 4096,
        backoff: Some("50ms 100ms ...200ms".into()),
        // The journal takes the snapshots, and the steward purges.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: u32::MAX.into(),
        broadcast_submitted_on_append: Some(true),
        ..Default::default()
    })
}

fn listen(options: &Options, last_port: u16) -> Result<Vec<TcpListener>, String> {
    let mut port = if options.port == 0 { last_port } else { options.port };
    let bind = |&ip: &IpAddr| {
        let address = SocketAddr::new(ip, port);
        let listener = TcpListener::bind(address).and_then(|it| it.set_nonblocking(true).map(|()| it));
        listener
            .inspect(|it| port = it.local_addr().map_or(port, |bound| bound.port()))
            .map_err(|error| format!("cannot listen on {address}: {error}; check --bind and --cluster-port"))
    };
    options.addresses.iter().map(bind).collect()
}
