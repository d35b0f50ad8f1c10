//! openraft's own suite for storage, run on a real journal.

use std::sync::{Arc, mpsc};

use hopperq_router::host::{Store, Structures};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{Identity, Log, Machine, Replica, Roster};
use crate::cluster::Types;
use crate::cluster::orders::{self, Bell, Order};
use crate::journal::Config;
use crate::journal::disk::Directory;

struct Builder;

/// Dropping it ends the thread that stands in for the engine's.
struct Guard {
    rings: mpsc::Sender<bool>,
    thread: Option<std::thread::JoinHandle<()>>,
    _scratch: TempDir,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.rings.send(false).unwrap();
        self.thread.take().unwrap().join().unwrap();
    }
}

impl StoreBuilder<Types, Log, Machine, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, Log, Machine), StorageError<Types>> {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().join("data");
        let ((rings, rung), (made, storage)) = (mpsc::channel(), mpsc::channel());
        let ringer = rings.clone();
        let bell: Bell = Arc::new(move || _ = ringer.send(true));
        let thread = std::thread::spawn(move || {
            let (orders, inbox) = orders::channel(bell.clone());
            let disk = Arc::new(Directory::create(&path).unwrap());
            let store = &mut Store::new(Structures::default().with(Roster::default()), 0);
            let (mut replica, mut journal) =
                Replica::open(path.clone(), disk.clone(), Config::default(), store, bell).unwrap();
            let stored = replica.describe(&journal, store).unwrap();
            let log = Log::new(Identity::default(), &stored, disk, orders);
            made.send((log.clone(), Machine::new(log, path, &stored))).unwrap();
            while rung.recv().unwrap() {
                for order in inbox.take() {
                    let Order::Journal(order) = order else {
                        panic!("the storage gave another kind of order")
                    };
                    replica.follow(order, &mut journal, store).unwrap();
                }
                journal.write_here();
                journal.collect(store).unwrap();
                replica.confirm(journal.synced());
            }
        });
        let (log, machine) = storage.recv().unwrap();
        Ok((Guard { rings, thread: Some(thread), _scratch: scratch }, log, machine))
    }
}

#[tokio::test]
async fn the_journal_passes_openrafts_storage_suite() {
    Suite::test_all(Builder).await.unwrap();
}
