//! The one task that writes to Raft: it proposes the engine's frames, decides when the engine leads, changes
//! the members, and lets go of log that nobody needs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::host::Member;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Instant, RaftMetrics};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::joining::is_removed_early;
use super::network::{Dialer, Links};
use super::orders::{Order, Orders};
use super::storage::{Log, Machine};
use super::{Frame, NodeId, Raft, Types, log_id};
use crate::lock;

const REVIEW_EVERY: Duration = Duration::from_millis(50);
/// A leader that has not heard from a majority for this long stops taking requests.
const ISOLATION: Duration = Duration::from_millis(1500);
/// A newcomer gets a vote once it is this few frames behind.
const CAUGHT_UP: u64 = 100;

type Fatal = openraft::errors::Fatal<Types>;

/// From the engine's thread.
pub enum Report {
    Frames(Vec<Frame>),
    /// Every frame made before the pause has been reported.
    Paused,
    Snapshot(Snapshot),
}

/// The journal's latest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub index: u64,
    /// The log before it must go, whoever needs it.
    pub must_purge: bool,
}

pub enum Change {
    /// `reached_at` is where the newcomer found this node. `done` is dropped if the change fails.
    Admit {
        node: NodeId,
        address: String,
        reached_at: SocketAddr,
        done: oneshot::Sender<()>,
    },
    Remove(NodeId),
}

pub struct Steward {
    pub raft: Raft,
    pub log: Log,
    pub machine: Machine,
    pub dialer: Arc<Dialer>,
    pub links: Arc<Links>,
    pub orders: Orders,
    pub reports: mpsc::UnboundedReceiver<Report>,
    pub changes: mpsc::UnboundedReceiver<Change>,
    pub notes: Notes,
}

#[derive(Default)]
pub struct Notes {
    is_paused: bool,
    snapshot: Snapshot,
    members: Vec<Member>,
    /// The members that have a task keeping a link to them.
    linked: BTreeSet<NodeId>,
    linkers: JoinSet<(NodeId, bool)>,
}

impl Steward {
    /// Returns when this node has been removed from the cluster. `joined` is the member that a newcomer knows.
    pub async fn run(&mut self, joined: Option<String>) -> Result<(), Fatal> {
        if let Some(joined) = joined {
            let (own, is_removed) = (self.dialer.id, is_removed_early(Arc::clone(&self.dialer), joined));
            self.notes.linkers.spawn(async move { (own, is_removed.await) });
        }
        let mut reviews = tokio::time::interval(REVIEW_EVERY);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(report) = self.reports.recv() => self.follow(report).await?,
                Some(change) = self.changes.recv() => self.carry_out(change).await?,
                Some(Ok((node, is_removed))) = self.notes.linkers.join_next() => {
                    if is_removed {
                        return Ok(());
                    }
                    self.notes.linked.remove(&node);
                }
                _ = reviews.tick() => {
                    if self.machine.has_removed(self.dialer.id) && !self.raft.is_leader() {
                        return Ok(());
                    }
                    self.review().await?;
                }
            }
        }
    }

    async fn follow(&mut self, report: Report) -> Result<(), Fatal> {
        match report {
            Report::Frames(frames) => self.propose(frames).await?,
            Report::Paused => self.notes.is_paused = true,
            Report::Snapshot(snapshot) => self.notes.snapshot = snapshot,
        }
        Ok(())
    }

    /// Raft can refuse one proposal and take the next, and a frame makes sense only after its predecessor.
    async fn propose(&mut self, frames: Vec<Frame>) -> Result<(), Fatal> {
        let Some((reign, index)) = frames.last().and_then(|frame| frame.made) else { return Ok(()) };
        let last = log_id(reign.term, index);
        while self.log.reign() == Some(reign) {
            self.raft
                .write_many(frames.iter().map(|frame| (frame.clone(), None)))
                .with_leader(last.leader_id)
                .await?;
            if self.raft.with_raft_state(|state| state.log_ids.last().copied()).await? == Some(last) {
                break;
            }
            sleep(REVIEW_EVERY).await;
            self.review_reign().await?;
        }
        Ok(())
    }

    async fn review(&mut self) -> Result<(), Fatal> {
        let metrics = self.metrics();
        metrics.running_state.clone()?;
        // First, so that an engine that leads knows its members.
        self.review_members(&metrics);
        self.review_reign().await?;
        self.review_log(&metrics).await?;
        let is_ready = |member: &&Member| !member.voter && member.lag.is_some_and(|lag| lag <= CAUGHT_UP);
        let ready: BTreeSet<_> = self.notes.members.iter().filter(is_ready).map(|member| member.id).collect();
        // A change of voters takes two entries, and its leader may have died between them.
        if !ready.is_empty() || metrics.membership_config.get_joint_config().len() > 1 {
            self.change(ChangeMembers::AddVoterIds(ready)).await?;
        }
        Ok(())
    }

    async fn review_reign(&mut self) -> Result<(), Fatal> {
        let metrics = self.metrics();
        let is_heard = metrics.membership_config.voter_ids().eq([self.dialer.id])
            || metrics.last_quorum_acked.is_some_and(|time| time.into_inner().elapsed() < ISOLATION);
        let term = (metrics.state.is_leader() && is_heard).then_some(metrics.current_term);
        if self.log.reign().is_some_and(|reign| Some(reign.term) != term) {
            self.log.end_reign();
        }
        if let Some(term) = term.filter(|_| self.notes.is_paused || self.log.reign().is_none()) {
            let last = self.raft.with_raft_state(|state| state.log_ids.last().copied()).await?;
            let is_settled = last == self.log.last() && last == self.machine.last_applied();
            if is_settled && last.is_some_and(|last| last.leader_id.term == term) {
                self.notes.is_paused = false;
                self.log.begin_reign(term);
            }
        }
        Ok(())
    }

    fn review_members(&mut self, metrics: &RaftMetrics<Types>) {
        let membership = &metrics.membership_config;
        let lag = |id| {
            let matched = metrics.replication.as_ref()?.get(&id)?.as_ref()?;
            Some(metrics.last_log_index?.saturating_sub(matched.index))
        };
        let member = |(&id, node): (&NodeId, &BasicNode)| {
            let voter = membership.voter_ids().any(|voter| voter == id);
            Member { id, address: node.addr.clone(), voter, connected: false, lag: lag(id) }
        };
        let members: Vec<_> = membership.nodes().map(member).collect();
        if members != self.notes.members {
            let addresses = members.iter().map(|member| (member.id, member.address.clone())).collect();
            *lock(&self.dialer.addresses) = addresses;
            self.orders.give(Order::Members(members.clone()));
            self.notes.members = members;
        }
        for id in self.notes.members.iter().map(|member| member.id).filter(|&id| id != self.dialer.id) {
            if self.notes.linked.insert(id) {
                let link = Arc::clone(&self.links).maintain(id);
                self.notes.linkers.spawn(async move { (id, link.await) });
            }
        }
    }

    /// A leader keeps the log for members that are behind, as long as that is cheaper than a whole copy.
    async fn review_log(&self, metrics: &RaftMetrics<Types>) -> Result<(), Fatal> {
        let Snapshot { index: snapshot, must_purge } = self.notes.snapshot;
        let matched =
            metrics.replication.iter().flatten().map(|(_, matched)| matched.map_or(0, |it| it.index));
        let is_needed = !must_purge && matched.min().is_some_and(|slowest| slowest < snapshot);
        if is_needed || metrics.purged.is_none_or(|purged| purged.index >= snapshot) {
            Ok(())
        } else if metrics.snapshot.is_none_or(|taken| taken.index < snapshot) {
            self.raft.trigger().snapshot().await
        } else {
            self.raft.trigger().purge_log(snapshot).await
        }
    }

    async fn carry_out(&mut self, change: Change) -> Result<(), Fatal> {
        let members = self.metrics().membership_config;
        match change {
            Change::Remove(node) => _ = self.remove(node).await?,
            Change::Admit { node, address, reached_at, done } => {
                // A newcomer at a member's address is that member, wiped. Members that move may just swap.
                let is_new = members.get_node(&node).is_none();
                for (&other, _) in members.nodes().filter(|(_, it)| is_new && it.addr == address) {
                    if !self.remove(other).await? {
                        return Ok(());
                    }
                }
                let mut nodes = BTreeMap::from([(node, BasicNode::new(address))]);
                // A founder that listens on every interface learns from the first newcomer which one to name.
                let own =
                    members.get_node(&self.dialer.id).and_then(|own| own.addr.parse::<SocketAddr>().ok());
                if own.is_some_and(|own| own.ip().is_unspecified()) {
                    nodes.insert(self.dialer.id, BasicNode::new(reached_at));
                }
                if self.change(ChangeMembers::SetNodes(nodes)).await? {
                    _ = done.send(());
                }
            }
        }
        Ok(())
    }

    async fn remove(&mut self, node: NodeId) -> Result<bool, Fatal> {
        let is_voter = self.metrics().membership_config.voter_ids().any(|voter| voter == node);
        self.change(if is_voter {
            ChangeMembers::RemoveVoters([node].into())
        } else {
            ChangeMembers::RemoveNodes([node].into())
        })
        .await
    }

    /// A frame holds the addresses of its bodies, so nothing may get between it and its predecessor: the
    /// engine pauses while Raft adds entries of its own. False if the change was not made.
    async fn change(&mut self, change: ChangeMembers<NodeId, BasicNode>) -> Result<bool, Fatal> {
        let Some(reign) = self.log.reign() else { return Ok(false) };
        if !self.notes.is_paused {
            self.orders.give(Order::Pause);
        }
        while !self.notes.is_paused {
            let report = self.reports.recv().await.ok_or(Fatal::Stopped)?;
            self.follow(report).await?;
        }
        let is_made = self.log.reign() == Some(reign)
            && matches!(timeout(ISOLATION, self.raft.change_membership(change, false)).await, Ok(Ok(_)));
        self.review_members(&self.metrics());
        self.review_reign().await.map(|()| is_made)
    }

    fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }
}
