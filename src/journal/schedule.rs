//! The life of a snapshot: frozen at a frame's end, written once that frame is safe, then put to use.

use std::io;
use std::time::Duration;

use hopperq_router::host::{Signal, Store};
use hopperq_router::{Code, Time};

use super::Journal;
use super::files::{BodyFile, Manifest};
use super::reserve::is_full;
use super::snapshot::{Job, Order, Snapshotter, Taken};
use super::space::LastSnapshot;
use super::worker::Worker;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Schedule {
    pub worker: Worker<Snapshotter>,
    generation: u64,
    every: Option<u64>,
    transactions_since: u64,
    /// Frozen, and waiting for the log to be safe that far.
    waiting: Option<Box<Order>>,
    /// What will be the last snapshot if the one under way succeeds.
    under_way: Option<LastSnapshot>,
    is_removing: bool,
    /// Garbage that the last snapshot could not afford to pack is in no count, so it is remembered here.
    may_have_sparse_files: bool,
    /// Another try at it is due, once the space that has been won is free.
    pub is_worth_packing: bool,
    not_before: Time,
}

impl Schedule {
    pub fn new(snapshotter: Snapshotter, generation: u64, every: Option<u64>) -> Schedule {
        let worker = Worker::new(snapshotter);
        Schedule {
            worker,
            generation,
            every,
            transactions_since: 0,
            waiting: None,
            under_way: None,
            is_removing: false,
            may_have_sparse_files: true,
            is_worth_packing: false,
            not_before: Time(0),
        }
    }

    pub fn is_writing(&self) -> bool {
        self.under_way.is_some() && self.waiting.is_none()
    }

    /// Space may be about to come back.
    pub fn is_reclaiming(&self) -> bool {
        self.under_way.is_some() || self.is_removing
    }

    pub fn remove(&mut self, files: &[BodyFile]) {
        self.is_removing = true;
        self.submit(Job::Remove(files.iter().map(BodyFile::name).collect()));
    }

    fn submit(&self, job: Job) {
        self.worker.submit(job);
        self.worker.stir();
    }
}

impl Journal {
    /// Called between frames only.
    pub(super) fn consider_snapshot(&mut self, store: &mut Store, transactions: u64) {
        self.schedule.transactions_since += transactions;
        if self.schedule.under_way.is_some() {
            return;
        }
        let (usage, schedule) = (self.usage(store), &self.schedule);
        let is_freeing =
            schedule.is_removing || self.replication.as_ref().is_some_and(|it| !it.retired.is_empty());
        let packs_more = schedule.may_have_sparse_files && schedule.is_worth_packing && !is_freeing;
        let wins_space =
            packs_more || self.space.wants_snapshot(usage, self.is_full, self.idle_at == Time::NEVER);
        let is_due = schedule.every.is_some_and(|every| schedule.transactions_since >= every)
            || (wins_space && !store.stopping);
        if !(store.saves.wanted || (is_due && store.ledger.now >= schedule.not_before)) {
            return;
        }
        self.roll();
        store.saves.wanted = false;
        store.saves.started += 1;
        (self.schedule.transactions_since, self.schedule.is_worth_packing) = (0, false);
        self.schedule.generation += 1;
        let files = self.bodies.files[..self.bodies.files.len() - 1].to_vec();
        self.schedule.under_way = Some(LastSnapshot {
            stamp: self.stamp,
            address: self.address,
            bytes: 0,
            footprint: usage.footprint,
        });
        self.schedule.waiting = Some(Box::new(Order {
            state: store.structures.clone(),
            address: self.address,
            manifest: Manifest { generation: self.schedule.generation, stamp: self.stamp, files },
            pack_budget_bytes: self.space.pack_budget(usage.footprint),
        }));
        self.start_waiting_snapshot();
    }

    fn start_waiting_snapshot(&mut self) {
        let (safe, segment) = (self.safe(), self.written_segment);
        let is_safe = |order: &mut Box<Order>| order.address <= segment && order.manifest.stamp.index <= safe;
        if let Some(order) = self.schedule.waiting.take_if(is_safe) {
            self.schedule.submit(Job::Take(order));
        }
    }

    pub(super) fn collect_snapshot(&mut self, store: &mut Store) -> io::Result<()> {
        self.start_waiting_snapshot();
        while let Some(done) = self.schedule.worker.take_done() {
            self.space.forget_measurement();
            self.schedule.is_removing = false;
            let Some(outcome) = done else { continue };
            let snapshot = self.schedule.under_way.take().expect("a snapshot was under way");
            store.saves.failure = None;
            match outcome {
                Ok(Taken { files, bytes, left_sparse_files }) => {
                    log::debug!("took a snapshot of {bytes} bytes");
                    self.space.last_snapshot = LastSnapshot { bytes, ..snapshot };
                    let stored_bytes = self.stored_bytes();
                    let replaced = self.bodies.replace_files(snapshot.address, files);
                    self.schedule.may_have_sparse_files = left_sparse_files;
                    self.schedule.is_worth_packing =
                        self.stored_bytes() + self.space.segment_bytes / 8 < stored_bytes;
                    match &mut self.replication {
                        Some(replication) => replication.retired.push_back((snapshot.stamp.index, replaced)),
                        None => self.schedule.remove(&replaced),
                    }
                }
                Err(error) if is_full(&error) => {
                    log::debug!("no room for a snapshot: {error}");
                    store.saves.failure =
                        Some(Code::DISK_FULL.because("there is no room for a snapshot; free some space"));
                    self.schedule.not_before = store.ledger.now + RETRY_AFTER;
                    self.idle_at = self.idle_at.min(self.schedule.not_before);
                }
                Err(error) => {
                    return Err(io::Error::new(error.kind(), format!("cannot write a snapshot: {error}")));
                }
            }
            store.saves.finished = store.saves.started;
            store.ledger.signals.push(Signal::Wake(Store::save_key()));
        }
        Ok(())
    }
}
