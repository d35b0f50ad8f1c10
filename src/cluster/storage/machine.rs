//! Raft's state machine. The structures have had each frame already, so applying one only makes it safe.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, SnapshotMeta};
use tokio::sync::oneshot;

use super::roster::StoredMembership;
use super::{Log, Members, Stored};
use crate::cluster::orders::JournalOrder;
use crate::cluster::{LogId, NodeId, Types, log_id};
use crate::lock;

#[derive(Clone)]
pub struct Machine {
    log: Log,
    directory: PathBuf,
    applied: Arc<Mutex<Applied>>,
}

#[derive(Default)]
struct Applied {
    last: Option<LogId>,
    members: StoredMembership,
    /// Everyone who is or has been a member.
    known: BTreeSet<NodeId>,
}

/// A snapshot: a journal's directory, and the address up to which its log counts.
pub struct StateFiles {
    pub directory: PathBuf,
    pub end: u64,
}

impl Machine {
    /// What the journal's snapshot covers is known to be committed.
    pub fn new(log: Log, directory: PathBuf, stored: &Stored) -> Machine {
        let machine = Machine { log, directory, applied: Arc::default() };
        let covered: Vec<_> = stored.history.iter().filter(|it| it.index <= stored.snapshot.index).collect();
        if let Some(members) = covered.last() {
            let last = log_id(stored.snapshot.term, stored.snapshot.index);
            machine.skip_to(Some(last), members.stored(), covered);
        }
        machine
    }

    pub fn last_applied(&self) -> Option<LogId> {
        self.applied().last
    }

    pub fn has_removed(&self, node: NodeId) -> bool {
        let applied = self.applied();
        applied.known.contains(&node) && applied.members.get_node(&node).is_none()
    }

    fn skip_to<'a>(
        &self,
        last: Option<LogId>,
        members: StoredMembership,
        history: impl IntoIterator<Item = &'a Members>,
    ) {
        let applied = &mut *self.applied();
        applied.known.extend(history.into_iter().flat_map(|it| it.addresses.keys()));
        (applied.last, applied.members) = (last, members);
        self.log.orders.to_journal(JournalOrder::Commit(last.map_or(0, |last| last.index)));
    }

    fn snapshot(&self) -> SnapshotOf<Types, StateFiles> {
        let applied = self.applied();
        let end = applied.last.map_or(0, |last| self.log.address_after(last.index));
        openraft::Snapshot {
            meta: SnapshotMeta { last_log_id: applied.last, last_membership: applied.members.clone() },
            snapshot: StateFiles { directory: self.directory.clone(), end },
        }
    }

    fn applied(&self) -> MutexGuard<'_, Applied> {
        lock(&self.applied)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = StateFiles;
    type SnapshotBuilder = Machine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.applied();
        Ok((applied.last, applied.members.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let applied = &mut *self.applied();
            applied.last = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = entry.payload {
                applied.known.extend(membership.nodes().map(|(id, _)| id));
                applied.members = StoredMembership::new(applied.last, membership);
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        self.log.orders.to_journal(JournalOrder::Commit(self.last_applied().map_or(0, |last| last.index)));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, files: StateFiles) -> io::Result<()> {
        let index = meta.last_log_id.map_or(0, |last| last.index);
        // A log that has the snapshot's last entry has all of it, and may go on with entries that must stay.
        if self.log.read(index..index + 1)?.first().map(|entry| entry.log_id) == meta.last_log_id {
            self.skip_to(meta.last_log_id, meta.last_membership.clone(), []);
            return Ok(());
        }
        self.log.end_reign();
        let (sender, installed) = oneshot::channel();
        self.log.orders.to_journal(JournalOrder::Install(files.directory, sender));
        let stored = installed.await.map_err(io::Error::other)?;
        self.log.load(&stored);
        self.skip_to(meta.last_log_id, meta.last_membership.clone(), &stored.history);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, StateFiles>>> {
        Ok(self.last_applied().map(|_| self.snapshot()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = StateFiles;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, StateFiles>> {
        Ok(self.snapshot())
    }
}
