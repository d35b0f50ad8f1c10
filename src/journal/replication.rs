//! The journal as one copy of a replicated log.
//!
//! Every copy holds the same frames at the same addresses, and applies each as it arrives. A frame is safe
//! only once it is committed; one that never will be is cut off, and the state is recovered afresh.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hopperq_router::Time;
use hopperq_router::host::Store;

use super::disk::{Disk, Mode};
use super::files::{self, BodyFile};
use super::frame::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, Stamp};
use super::recovery::recover_noting;
use super::{Config, Journal};

#[derive(Default)]
pub struct Replication {
    /// The index up to which a majority has the log.
    pub committed: u64,
    /// The frames made here, until they are taken to be sent.
    pub sealed: Vec<(Stamp, Bytes)>,
    /// Files that the snapshot at each index has replaced. They stay for members that are behind.
    pub(super) retired: VecDeque<(u64, Vec<BodyFile>)>,
}

impl Replication {
    pub(super) fn retired_files(&self) -> impl Iterator<Item = &BodyFile> {
        self.retired.iter().flat_map(|(_, files)| files)
    }
}

impl Journal {
    /// Recovers the state into `store`, keeping what an earlier journal knew of the same log.
    /// Also gives the address of each frame after the snapshot.
    pub fn open_replica(
        disk: Arc<dyn Disk>,
        config: Config,
        store: &mut Store,
        salt: u64,
        replication: Replication,
    ) -> io::Result<(Journal, Vec<u64>)> {
        let mut frame_starts = Vec::new();
        let mut recovered = recover_noting(&*disk, &mut store.structures, |start| frame_starts.push(start))?;
        if let Some(recovered) = &mut recovered {
            let retired: HashSet<_> = replication.retired_files().map(BodyFile::name).collect();
            recovered.strays.retain(|name| !retired.contains(name));
        }
        let journal = Journal::open_recovered(recovered, disk, config, store, salt)?;
        Ok((Journal { replication: Some(replication), ..journal }, frame_starts))
    }

    /// The last frame.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Where the log ends.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The last frame that the snapshot covers, and the address after it.
    pub fn snapshot_end(&self) -> (Stamp, u64) {
        (self.space.last_snapshot.stamp, self.space.last_snapshot.address)
    }

    /// Adds a frame that was made elsewhere, and applies it.
    pub fn adopt(&mut self, store: &mut Store, term: u64, time: Time, payload: Bytes) -> io::Result<()> {
        assert!(store.ledger.batch.records().is_empty(), "only one node at a time makes changes");
        let replayed = store.structures.replay(&payload, self.address + FRAME_HEADER_BYTES as u64);
        replayed.map_err(|error| io::Error::other(format!("cannot follow the leader's log: {error}")))?;
        let stamp = Stamp { index: self.stamp.index + 1, term, time: time.max(self.stamp.time) };
        self.append(stamp, payload, store.ledger.now);
        self.restart_batch(store);
        Ok(())
    }

    /// Whether the retired files are worth less than their room: copying the whole state would cost less.
    pub fn retains_too_much(&self) -> bool {
        let retired = self.replication.iter().flat_map(Replication::retired_files);
        let excess = retired.map(BodyFile::bytes).sum::<u64>().saturating_sub(4 * self.space.segment_bytes);
        // This is asked in every turn, and a large backlog has many files.
        let live_bytes = || self.bodies.files.iter().map(BodyFile::bytes).sum::<u64>();
        self.is_full || (excess > 0 && excess > 2 * live_bytes())
    }

    /// No member will ask for the frames up to this index any more.
    pub fn release(&mut self, index: u64) {
        while let Some(replication) = &mut self.replication
            && replication.retired.front().is_some_and(|(retired_at, _)| *retired_at <= index)
            && let Some((_, files)) = replication.retired.pop_front()
        {
            self.schedule.remove(&files);
        }
    }

    /// Finishes all work and leaves the log ending at `address`. The journal must then be opened again.
    pub fn cut(&mut self, disk: &dyn Disk, store: &mut Store, address: u64) -> io::Result<Replication> {
        assert!(address >= self.space.last_snapshot.address, "a committed frame is never cut");
        self.restart_batch(store);
        self.finish_work(store)?;
        let end_at = |start: u64, end: u64| {
            let segment = disk.open(&files::segment_name(start), Mode::Write)?;
            segment.truncate(FILE_HEADER_BYTES as u64 + (end - start)).and_then(|()| segment.sync())
        };
        // Each roll is undone in turn, so that recovery would take any stage for one that did not finish.
        let mut starts = files::segment_addresses(disk)?;
        while let Some(last) = starts.pop() {
            end_at(last, address.max(last))?;
            let Some(&previous) = starts.last().filter(|_| last > address) else { break };
            end_at(previous, last)?;
            disk.remove(&files::segment_name(last))?;
            disk.sync()?;
        }
        Ok(Replication { sealed: Vec::new(), ..self.replication.take().unwrap_or_default() })
    }
}
