//! What a member does around each of the engine's turns.

use std::collections::BTreeMap;
use std::io;

use hopperq_router::host::{Cluster, Figures, Member, Signal, Store};
use hopperq_router::{ConnectionId, Handler, handoff};
use tokio::sync::mpsc::UnboundedSender;

use super::tunnel::{Post, connection_id, report_arrivals};
use super::twin::{Proxy, Sender};
use super::{Forwarding, Twin};
use crate::cluster::network::{FromTwin, Link, Message, ToTwin};
use crate::cluster::orders::{Inbox, JournalOrder, Order};
use crate::cluster::steward::{Change, Report, Snapshot};
use crate::cluster::storage::Replica;
use crate::cluster::{Frame, NodeId, Reign};
use crate::engine::Clock;
use crate::reactor::Stream;

/// Raft's thread keeps a little for each frame since the snapshot, and reads them all after a restart.
const FRAMES_PER_SNAPSHOT: u64 = 500_000;

type Engine<H> = crate::engine::Engine<Forwarding<H>, Stream>;

pub struct Driver {
    id: NodeId,
    replica: Replica,
    inbox: Inbox,
    reports: UnboundedSender<Report>,
    changes: UnboundedSender<Change>,
    reign: Option<Reign>,
    /// The term and the id of the node that takes requests for stored data.
    leader: Option<(u64, NodeId)>,
    peers: BTreeMap<NodeId, Peer>,
    members: Vec<Member>,
    lags: Vec<(NodeId, u64)>,
    reported_snapshot: Snapshot,
}

/// Another node, while the link to it is up.
struct Peer {
    link: Link,
    /// The term in which it says that it leads.
    leads: Option<u64>,
    /// The twins of its clients' connections. Those that have closed are swept out now and then.
    twins: BTreeMap<u64, ConnectionId>,
}

impl Driver {
    pub(in crate::cluster) fn new(
        id: NodeId,
        replica: Replica,
        inbox: Inbox,
        reports: UnboundedSender<Report>,
        changes: UnboundedSender<Change>,
    ) -> Driver {
        let (peers, members, lags) = Default::default();
        Driver {
            id,
            replica,
            inbox,
            reports,
            changes,
            reign: None,
            leader: None,
            peers,
            members,
            lags,
            reported_snapshot: Snapshot::default(),
        }
    }

    pub fn turn<H: Handler>(&mut self, engine: &mut Engine<H>, clock: Clock) -> io::Result<()> {
        engine.set_clock(clock);
        if engine.store.cluster.is_none() {
            engine.resign();
            engine.store.memory::<Post>().changed_at = engine.store.ledger.now;
            self.review(engine);
        }
        self.inbox.take().into_iter().try_for_each(|order| self.follow(order, engine))?;
        engine.journal.collect(&mut engine.store)?;
        self.replica.confirm(engine.journal.synced());

        engine.turn(clock)?;

        self.report_frames(engine);
        self.replica.confirm(engine.journal.synced());
        report_arrivals(&mut engine.store, &mut engine.journal.bodies);
        for (node, relay) in handoff::take_outgoing(&mut engine.store) {
            if let Some(peer) = self.peers.get(&node) {
                peer.link.send(Message::Relay(relay));
            }
        }
        for node in engine.store.cluster.iter_mut().flat_map(|cluster| std::mem::take(&mut cluster.removals))
        {
            _ = self.changes.send(Change::Remove(node));
        }
        self.report_snapshot(engine);
        Ok(())
    }

    fn follow<H: Handler>(&mut self, order: Order, engine: &mut Engine<H>) -> io::Result<()> {
        match order {
            Order::Journal(order) => {
                if matches!(order, JournalOrder::Cut(_) | JournalOrder::Install(..)) {
                    self.set_reign(None, engine);
                }
                return self.replica.follow(order, &mut engine.journal, &mut engine.store);
            }
            Order::Messages(node, messages) => {
                messages.into_iter().for_each(|message| self.receive(node, message, engine));
                return Ok(());
            }
            Order::Fail(fault) => return Err(io::Error::other(fault)),
            Order::Lead(reign) => self.set_reign(Some(reign), engine),
            Order::Pause => {
                if self.reign.is_some() {
                    engine.pause();
                }
                self.report_frames(engine);
                _ = self.reports.send(Report::Paused);
            }
            Order::Members(members) => {
                self.members = members;
                if self.reign.is_some() {
                    self.share_lags();
                }
            }
            Order::LinkUp(node, link) => {
                log::info!("connected to node {node}");
                if let Some(reign) = self.reign {
                    link.send(Message::Leads(Some(reign.term)));
                    link.send(Message::Lags(self.lags.clone()));
                }
                self.peers.insert(node, Peer { link, leads: None, twins: BTreeMap::new() });
                handoff::link_up(&mut engine.store, node);
            }
            Order::LinkDown(node) => {
                log::info!("lost the connection to node {node}");
                for twin in self.peers.remove(&node).into_iter().flat_map(|peer| peer.twins.into_values()) {
                    feed(engine, twin, ToTwin::Broken);
                }
                handoff::link_down(&mut engine.store, node);
            }
        }
        self.review(engine);
        Ok(())
    }

    fn set_reign<H: Handler>(&mut self, reign: Option<Reign>, engine: &mut Engine<H>) {
        if std::mem::replace(&mut self.reign, reign) != reign {
            for peer in self.peers.values() {
                peer.link.send(Message::Leads(reign.map(|reign| reign.term)));
            }
            self.share_lags();
        }
        if reign.is_some() {
            engine.lead()
        } else {
            engine.resign()
        }
        self.review(engine);
    }

    /// Only the leader's Raft knows how far behind each member is.
    fn share_lags(&mut self) {
        self.lags = self.members.iter().filter_map(|member| Some((member.id, member.lag?))).collect();
        self.peers.values().for_each(|peer| peer.link.send(Message::Lags(self.lags.clone())));
    }

    fn receive<H: Handler>(&mut self, node: NodeId, message: Message, engine: &mut Engine<H>) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        match message {
            Message::Leads(term) => {
                peer.leads = term;
                self.review(engine);
            }
            Message::Lags(lags) if self.leader.is_some_and(|(_, leader)| leader == node) => {
                self.lags = lags;
                self.review(engine);
            }
            Message::Lags(_) => {}
            Message::Relay(relay) => handoff::receive(&mut engine.store, node, relay),
            Message::ToTwin(connection, message) => {
                if let ToTwin::Open(_) = message {
                    let sender = Sender { link: peer.link.clone(), connection };
                    let socket = Stream::Twin(Box::new(Twin::new(sender.clone())));
                    let twin = engine.accept_with(socket, |it| it.twin(Proxy::new(sender)));
                    if peer.twins.len() > 2 * engine.connections() {
                        peer.twins.retain(|_, twin| engine.connection(*twin).is_some());
                    }
                    peer.twins.insert(connection, twin);
                }
                if let Some(&twin) = peer.twins.get(&connection) {
                    feed(engine, twin, message);
                }
            }
            Message::FromTwin(connection, message) => {
                match engine.store.memory::<Post>().mailboxes.get_mut(&connection) {
                    Some(mailbox) => {
                        mailbox.push(message);
                        if mailbox.len() == 1 {
                            engine.store.ledger.signals.push(Signal::Notify(connection_id(connection)));
                        }
                    }
                    None if matches!(message, FromTwin::Output(_)) => {
                        peer.link.send(Message::ToTwin(connection, ToTwin::Broken));
                    }
                    None => {}
                }
            }
        }
    }

    /// Works out who leads, and what `/cluster` and the metrics show.
    fn review<H: Handler>(&mut self, engine: &mut Engine<H>) {
        let claims = self.peers.iter().filter_map(|(&node, peer)| Some((peer.leads?, node)));
        let leader = self.reign.map(|reign| (reign.term, self.id)).or(claims.max());
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.follow_new_leader(engine);
        }
        self.publish(&mut engine.store);
    }

    fn follow_new_leader<H: Handler>(&self, engine: &mut Engine<H>) {
        match self.leader {
            Some((_, node)) if node == self.id => log::info!("this node leads"),
            Some((_, node)) => log::info!("node {node} leads"),
            None => log::warn!("there is no leader"),
        }
        let link = self.leader.and_then(|(_, node)| self.peers.get(&node)).map(|peer| peer.link.clone());
        let now = engine.store.ledger.now;
        engine.store.memory::<Post>().change_leader(link, now);
        engine.rouse_all();
    }

    fn publish(&self, store: &mut Store) {
        let describe = |member: &Member| Member {
            connected: member.id == self.id || self.peers.contains_key(&member.id),
            lag: self.leader.and(self.lags.iter().find(|(node, _)| *node == member.id)).map(|(_, lag)| *lag),
            ..member.clone()
        };
        let cluster = store.cluster.get_or_insert_default();
        (cluster.id, cluster.leader) = (self.id, self.leader.map(|(_, node)| node));
        cluster.members = self.members.iter().map(describe).collect();
        publish_figures(cluster, self.reign.is_some(), &mut store.figures);
        store.ledger.signals.push(Signal::Wake(Cluster::key()));
    }

    fn report_frames<H: Handler>(&self, engine: &mut Engine<H>) {
        let Some((reign, replication)) = self.reign.zip(engine.journal.replication.as_mut()) else { return };
        let frames = replication.sealed.drain(..);
        let frames: Vec<_> = frames
            .map(|(stamp, payload)| Frame { time: stamp.time, payload, made: Some((reign, stamp.index)) })
            .collect();
        if !frames.is_empty() {
            _ = self.reports.send(Report::Frames(frames));
        }
    }

    fn report_snapshot<H: Handler>(&mut self, engine: &mut Engine<H>) {
        let index = engine.journal.snapshot_end().0.index;
        let snapshot = Snapshot { index, must_purge: engine.journal.retains_too_much() };
        if std::mem::replace(&mut self.reported_snapshot, snapshot) != snapshot {
            _ = self.reports.send(Report::Snapshot(snapshot));
        }
        let saves = &mut engine.store.saves;
        saves.wanted |= engine.journal.index() - index > FRAMES_PER_SNAPSHOT
            && saves.finished == saves.started
            && saves.failure.is_none();
    }
}

fn publish_figures(cluster: &Cluster, is_leading: bool, figures: &mut Figures) {
    let Cluster { id, leader, members, .. } = cluster;
    let connected = members.iter().filter(|member| member.connected).count() as u64;
    let lags = members.iter().filter(|member| is_leading || member.id == *id).filter_map(|member| member.lag);
    figures.set("cluster_members", "Nodes in the cluster.", members.len() as u64);
    figures.set("cluster_connected_members", "Those that this node has a link to, and itself.", connected);
    figures.set("cluster_node_id", "This node's id.", *id);
    figures.set("cluster_leader_id", "The leader's id; 0 if this node knows none.", leader.unwrap_or(0));
    figures.set("cluster_leading", "1 on the leader.", u64::from(is_leading));
    figures.set(
        "cluster_lag_frames",
        "How far this node is behind the leader; on the leader, its slowest member.",
        lags.max().unwrap_or(0),
    );
}

fn feed<H: Handler>(engine: &mut Engine<H>, twin: ConnectionId, message: ToTwin) {
    let Some((handler, Stream::Twin(socket))) = engine.connection(twin) else { return };
    match (&message, handler.proxy()) {
        (ToTwin::Left, Some(proxy)) => {
            proxy.has_left = true;
            return engine.store.ledger.signals.push(Signal::Notify(twin));
        }
        (ToTwin::Open(requests) | ToTwin::Answered(requests), Some(proxy)) => proxy.silence(requests.len()),
        _ => {}
    }
    let readiness = socket.receive(message);
    engine.ready(twin.slot as usize, readiness);
}
