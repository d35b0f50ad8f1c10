//! The engine thread's side of the storage: it carries out Raft's orders on the journal.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hopperq_router::host::{Store, Structures};

use super::install::{discard_incoming, finish_install, install};
use super::roster::{Members, Roster};
use crate::cluster::orders::{Bell, JournalOrder};
use crate::journal::disk::Disk;
use crate::journal::frame::Stamp;
use crate::journal::{Config, Journal, Replication};

pub struct Replica {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    config: Config,
    /// The structures with nothing in them.
    blank: Structures,
    bell: Bell,
    /// Where each frame that the last recovery replayed starts.
    recovered_frames: Vec<u64>,
    /// What to call once the log is synced up to each index.
    awaited: VecDeque<(u64, Box<dyn FnOnce() + Send>)>,
}

/// What a journal holds, as Raft needs to know it.
pub struct Stored {
    pub snapshot: Stamp,
    pub last: Stamp,
    /// Where each frame after the snapshot starts, and then where the log ends.
    pub bounds: Vec<u64>,
    pub history: Vec<Members>,
}

impl Replica {
    /// Recovers the state into `store`, whose structures must be empty.
    pub fn open(
        path: PathBuf,
        disk: Arc<dyn Disk>,
        config: Config,
        store: &mut Store,
        bell: Bell,
    ) -> io::Result<(Replica, Journal)> {
        discard_incoming(&path)?;
        finish_install(&path)?;
        let blank = store.structures.clone();
        let mut replica = Replica {
            path,
            disk,
            config,
            blank,
            bell,
            recovered_frames: Vec::new(),
            awaited: VecDeque::new(),
        };
        replica.recover(store, Replication::default()).map(|journal| (replica, journal))
    }

    /// What the last recovery found, which can be asked once. Any frame added since must be in the snapshot.
    pub fn describe(&mut self, journal: &Journal, store: &Store) -> io::Result<Stored> {
        let (snapshot, snapshot_address) = journal.snapshot_end();
        let history = store.get::<Roster>().map_err(io::Error::other)?.history.clone();
        let mut bounds = std::mem::take(&mut self.recovered_frames);
        bounds.retain(|&start| start >= snapshot_address);
        bounds.push(journal.address());
        Ok(Stored { snapshot, last: journal.stamp(), bounds, history })
    }

    pub fn follow(
        &mut self,
        order: JournalOrder,
        journal: &mut Journal,
        store: &mut Store,
    ) -> io::Result<()> {
        match order {
            JournalOrder::Append(frames, written) => {
                let is_foreign = !frames.is_empty();
                for (term, frame) in frames {
                    journal.adopt(store, term, frame.time, frame.payload)?;
                }
                self.awaited.push_back((journal.index(), written));
                // The leader is waiting, and another thread would cost it a wake-up each way.
                if is_foreign && journal.expects_quick_sync() {
                    journal.write_here();
                }
            }
            JournalOrder::Commit(index) => journal.replication.iter_mut().for_each(|it| it.committed = index),
            JournalOrder::Release(index) => journal.release(index),
            JournalOrder::Cut(address) => {
                let replication = self.close(journal, store, address)?;
                self.reopen(journal, store, replication)?;
            }
            JournalOrder::Install(source, installed) => {
                self.close(journal, store, journal.address())?;
                install(&self.path, &source)?;
                self.reopen(journal, store, Replication::default())?;
                _ = installed.send(self.describe(journal, store)?);
            }
        }
        Ok(())
    }

    /// Tells Raft what has been synced.
    pub fn confirm(&mut self, synced: u64) {
        while let Some((_, written)) = self.awaited.pop_front_if(|(index, _)| *index <= synced) {
            written();
        }
    }

    fn close(&mut self, journal: &mut Journal, store: &mut Store, address: u64) -> io::Result<Replication> {
        let replication = journal.cut(&*self.disk, store, address)?;
        self.confirm(u64::MAX);
        Ok(replication)
    }

    fn reopen(
        &mut self,
        journal: &mut Journal,
        store: &mut Store,
        replication: Replication,
    ) -> io::Result<()> {
        store.structures = self.blank.clone();
        store.saves.finished = store.saves.started;
        *journal = self.recover(store, replication)?;
        let bell = Arc::clone(&self.bell);
        journal.spawn(move || bell())
    }

    fn recover(&mut self, store: &mut Store, replication: Replication) -> io::Result<Journal> {
        let (journal, frames) =
            Journal::open_replica(Arc::clone(&self.disk), self.config, store, crate::random(), replication)?;
        self.recovered_frames = frames;
        Ok(journal)
    }
}
