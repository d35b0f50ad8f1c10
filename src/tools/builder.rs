//! Writing a state into a new journal, one change at a time.

use std::io;
use std::sync::Arc;

use hopperq_router::Time;
use hopperq_router::host::{Store, Structures};

use crate::journal::disk::Disk;
use crate::journal::{Config, Journal};

/// A frame is the unit of damage, so they are kept small.
const FRAME_BYTES: usize = 32 << 10;
const SYNC_EVERY_BYTES: u64 = 4 << 20;

pub struct Builder {
    store: Store,
    journal: Journal,
}

impl Builder {
    pub fn new(disk: Arc<dyn Disk>, empty: Structures, time: Time) -> io::Result<Builder> {
        let mut store = Store::new(empty, 0);
        // A server that is stopping takes no snapshot unless it is asked to.
        (store.ledger.now, store.stopping) = (time, true);
        let journal = Journal::open(disk, Config::default(), &mut store, crate::random())?;
        Ok(Builder { store, journal })
    }

    pub fn state(&mut self) -> &mut Structures {
        &mut self.store.structures
    }

    /// `body` is a label and data. Follow with [`Builder::write_if_due`].
    pub fn commit(
        &mut self,
        structure: &str,
        change: &[u8],
        body: Option<(&[u8], &[u8])>,
    ) -> Result<(), String> {
        self.store
            .commit_encoded(&mut self.journal.bodies, structure, change, body)
            .map_err(|it| it.to_string())
    }

    pub fn write_if_due(&mut self) -> io::Result<()> {
        if self.store.ledger.batch.records().len() >= FRAME_BYTES {
            self.journal.seal(&mut self.store, 0);
            if self.journal.unwritten_bytes() >= SYNC_EVERY_BYTES {
                self.journal.write_here();
                self.journal.collect(&mut self.store)?;
            }
        }
        Ok(())
    }

    /// Ends with a snapshot, so that the first start need not read the bodies.
    pub fn finish(mut self) -> io::Result<()> {
        self.journal.close_with_snapshot(&mut self.store)
    }
}
