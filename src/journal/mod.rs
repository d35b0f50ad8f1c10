//! The state on disk: a snapshot, and a log of the changes since. It knows no structure in particular.
//!
//! Every byte ever logged has an address. Bodies stay where they were logged and are referred to by it.

pub mod disk;
pub mod frame;

pub(crate) mod bodies;
mod compaction;
pub(crate) mod files;
pub(crate) mod history;
mod read_ahead;
pub(crate) mod reader;
pub(crate) mod recovery;
mod replication;
mod reserve;
mod schedule;
mod snapshot;
mod space;
mod worker;
mod writer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hopperq_router::Time;
use hopperq_router::host::{Store, Structures};

use bodies::BodyReader;
use disk::Disk;
use files::{BodyFile, Manifest};
use frame::{FRAME_HEADER_BYTES, Stamp};
pub use replication::Replication;
use reserve::Reserve;
use schedule::Schedule;
use snapshot::{Order, Snapshotter};
use space::{LastSnapshot, Space, Usage};
use worker::Worker;
use writer::{Segment, Writer};

/// The descriptors that the journal may hold at once: those it reads bodies from, the directory, the
/// reserve, two segments during a roll, and a snapshot, a pack and its source.
pub const DESCRIPTORS: usize = bodies::OPEN_FILES + 7;
const QUICK_SYNC_BYTES: u64 = 40 << 10;
const QUICK_SYNC: Duration = Duration::from_millis(1);
/// Each clean stop leaves one. Past this many, a start has a snapshot gather them up.
const SHORT_SEGMENTS: usize = 16;
const SPARE_BUFFERS: usize = 4;
/// How long after the last change the log counts as idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub max_disk_bytes: u64,
    /// Take a snapshot after this many transactions, beside those taken to reclaim space.
    pub snapshot_every: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Config { max_disk_bytes: u64::MAX, snapshot_every: None }
    }
}

pub struct Journal {
    /// `None` on a single node.
    pub replication: Option<Replication>,
    /// The next seal makes a frame even if nothing has changed.
    pub(crate) wants_frame: bool,
    pub bodies: BodyReader,
    writer: Worker<Writer>,
    space: Space,
    schedule: Schedule,
    /// The last frame made, and the address after it.
    stamp: Stamp,
    address: u64,
    synced: u64,
    /// The segment that the writer has reached.
    written_segment: u64,
    unwritten_bytes: u64,
    last_sync: Duration,
    /// When to do what waits for a quiet moment.
    idle_at: Time,
    is_full: bool,
    allowance: u64,
    /// Payloads' buffers, kept to be filled again.
    spares: Vec<Vec<u8>>,
}

impl Journal {
    /// Recovers the state into `store`. `salt` must be random; only a new directory uses it.
    pub fn open(disk: Arc<dyn Disk>, config: Config, store: &mut Store, salt: u64) -> io::Result<Journal> {
        Journal::open_recovered(recovery::recover(&*disk, &mut store.structures)?, disk, config, store, salt)
    }

    fn open_recovered(
        recovered: Option<recovery::Recovered>,
        disk: Arc<dyn Disk>,
        config: Config,
        store: &mut Store,
        salt: u64,
    ) -> io::Result<Journal> {
        let last_snapshot = recovered.as_ref().map_or_else(LastSnapshot::default, |it| it.last_snapshot);
        let space = Space::new(Arc::clone(&disk), config.max_disk_bytes, last_snapshot)?;
        let snapshotter = Snapshotter {
            disk: Arc::clone(&disk),
            reserve: Arc::clone(&space.reserve),
            salt: recovered.as_ref().map_or(salt, |it| it.salt),
            segment_bytes: space.segment_bytes,
            log_reserve_bytes: space.slack_bytes() / 4,
        };
        let (segment, files, stamp, generation) = match recovered {
            None => {
                let segment = Segment::create(&*disk, &space.reserve, salt, 0)?;
                let state = Structures::default();
                snapshotter.take(Order {
                    state,
                    address: 0,
                    manifest: Manifest::default(),
                    pack_budget_bytes: 0,
                })?;
                (segment, vec![BodyFile::segment(0, 0)], Stamp::default(), 0)
            }
            Some(recovered) => (
                resume(&*disk, &space.reserve, &recovered)?,
                recovered.files,
                recovered.stamp,
                recovered.generation,
            ),
        };
        let is_short =
            |file: &&BodyFile| file.start >= last_snapshot.address && file.bytes() < space.segment_bytes;
        store.saves.wanted |= files.iter().filter(is_short).count() > SHORT_SEGMENTS;
        let tail = files.last().expect("the log has a segment");
        let (address, written_segment) = (tail.end, tail.start);
        let reserve = Arc::clone(&space.reserve);
        let writer =
            Writer::new(Arc::clone(&disk), reserve, snapshotter.salt, space.segment_bytes, segment, stamp);
        store.ledger.batch.restart(address + FRAME_HEADER_BYTES as u64, Vec::new());
        Ok(Journal {
            replication: None,
            wants_frame: false,
            bodies: BodyReader::new(disk, files),
            writer: Worker::new(writer),
            space,
            schedule: Schedule::new(snapshotter, generation, config.snapshot_every),
            stamp,
            address,
            synced: stamp.index,
            written_segment,
            unwritten_bytes: 0,
            last_sync: Duration::MAX,
            idle_at: Time::default(),
            is_full: false,
            allowance: u64::MAX,
            spares: Vec::new(),
        })
    }

    /// Moves the disk work to threads, which call `notify` when there is something to collect.
    pub fn spawn(&mut self, notify: impl Fn() + Clone + Send + 'static) -> io::Result<()> {
        self.writer.spawn("log", notify.clone())?;
        self.schedule.worker.spawn("snapshot", notify)
    }

    /// Writes and syncs on this thread. False if there was nothing to do.
    pub fn write_here(&self) -> bool {
        self.writer.run_here()
    }

    /// Has the log's thread write and sync.
    pub fn write_in_background(&self) {
        self.writer.stir();
    }

    /// Does the waiting snapshot work on this thread. False if there was none.
    pub fn snapshot_here(&self) -> bool {
        self.schedule.worker.run_here()
    }

    /// The index of the last frame made.
    pub fn index(&self) -> u64 {
        self.stamp.index
    }

    /// The index up to which the log is on disk.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// The index up to which replies may show the state.
    pub fn safe(&self) -> u64 {
        self.replication.as_ref().map_or(self.synced, |it| it.committed.min(self.synced))
    }

    /// The time of the last frame.
    pub fn time(&self) -> Time {
        self.stamp.time
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten_bytes
    }

    /// The size of the log, the packs and the last snapshot.
    pub fn stored_bytes(&self) -> u64 {
        self.bodies.files.iter().map(BodyFile::bytes).sum::<u64>() + self.space.last_snapshot.bytes
    }

    /// Whether writing what is due would take less than handing it to the log's thread is worth.
    pub fn expects_quick_sync(&self) -> bool {
        self.unwritten_bytes < QUICK_SYNC_BYTES && self.last_sync < QUICK_SYNC
    }

    /// How much this turn may log, admitted or not. It is zero while a snapshot needs the last of the disk.
    pub fn allowance(&self) -> u64 {
        self.allowance
    }

    pub fn next_due(&self) -> Time {
        self.idle_at
    }

    /// Learns what the disk has finished. An error means that nothing more may be acknowledged.
    pub fn collect(&mut self, store: &mut Store) -> io::Result<()> {
        while let Some(written) = self.writer.take_done() {
            let failed = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot write or sync the log: {error}"))
            };
            let written = written.map_err(failed)?;
            store.figures.syncs.observe(written.elapsed);
            for (_, payload) in self.bodies.unwritten.drain(..(written.synced - self.synced) as usize) {
                self.unwritten_bytes -= (FRAME_HEADER_BYTES + payload.len()) as u64;
                if self.spares.len() < SPARE_BUFFERS && payload.is_unique() {
                    self.spares.push(payload.into());
                }
            }
            (self.synced, self.written_segment, self.last_sync) =
                (written.synced, written.segment, written.elapsed);
        }
        self.collect_snapshot(store)
    }

    /// Tells the store how much it may add to the disk.
    pub fn admit(&mut self, store: &mut Store) -> io::Result<()> {
        let retired = self.replication.iter().flat_map(Replication::retired_files);
        let file_bytes = || self.bodies.files.iter().chain(retired).map(BodyFile::bytes).sum();
        let usage = self.usage(store);
        let room = self.space.room(usage, store.ledger.now, file_bytes)?;
        if std::mem::replace(&mut self.is_full, room == 0) != self.is_full {
            self.schedule.is_worth_packing |= self.is_full;
            match self.is_full {
                true => log::warn!("the disk is full: refusing writes until there is room"),
                false => log::info!("there is room on the disk again"),
            }
        }
        self.allowance = match self.space.margin(usage) {
            0 if self.schedule.is_reclaiming() => 0,
            margin => margin.max(self.space.slack_bytes() / 8),
        };
        (store.ledger.room.disk_bytes, store.ledger.room.is_exhausted) =
            (room, self.space.is_exhausted(usage));
        Ok(())
    }

    /// Makes the turn's changes, which came from this many transactions, into a frame for the writer.
    pub fn seal(&mut self, store: &mut Store, transactions: u64) {
        let (now, payload_bytes) = (store.ledger.now, store.ledger.batch.records().len());
        let is_idle = payload_bytes == 0 && now >= self.idle_at;
        if std::mem::take(&mut self.wants_frame) || payload_bytes > 0 {
            let next = self.address + (2 * FRAME_HEADER_BYTES + payload_bytes) as u64;
            let mut buffer =
                self.spares.pop().unwrap_or_else(|| Vec::with_capacity(payload_bytes + payload_bytes / 4));
            // The log's thread read it last. Taking it back from that core in one sweep beats a miss per change.
            buffer.fill(0);
            let payload = Bytes::from(store.ledger.batch.restart(next, buffer));
            let stamp = Stamp { index: self.stamp.index + 1, time: now, ..self.stamp };
            if let Some(replication) = &mut self.replication {
                replication.sealed.push((stamp, payload.clone()));
            }
            self.append(stamp, payload, now);
        } else if is_idle {
            self.writer.submit(writer::Job::Mark);
            self.restart_batch(store);
            (self.idle_at, self.spares) = (Time::NEVER, Vec::new());
        }
        self.consider_snapshot(store, transactions);
    }

    /// Syncs everything and records that it did. A snapshot under way is finished first.
    pub fn close(&mut self, store: &mut Store) -> io::Result<()> {
        self.seal(store, 0);
        // In a new segment, the record cannot be lost together with the end of the changes.
        self.roll();
        self.finish_work(store)
    }

    /// As [`Journal::close`], with a snapshot whose failure is an error.
    pub fn close_with_snapshot(&mut self, store: &mut Store) -> io::Result<()> {
        store.saves.wanted = true;
        self.close(store)?;
        store.saves.failure.take().map_or(Ok(()), |refusal| Err(io::Error::other(refusal.message)))
    }

    /// A snapshot that waits for a majority is left undone.
    fn finish_work(&mut self, store: &mut Store) -> io::Result<()> {
        self.writer.submit(writer::Job::Mark);
        self.write_here();
        loop {
            self.collect(store)?;
            if !self.snapshot_here() && !self.schedule.is_writing() {
                return Ok(());
            }
        }
    }

    fn append(&mut self, stamp: Stamp, payload: Bytes, now: Time) {
        let frame_bytes = (FRAME_HEADER_BYTES + payload.len()) as u64;
        self.bodies.unwritten.push_back((self.address + FRAME_HEADER_BYTES as u64, payload.clone()));
        self.writer.submit(writer::Job::Frame(stamp, payload));
        self.unwritten_bytes += frame_bytes;
        (self.stamp, self.address, self.idle_at) = (stamp, self.address + frame_bytes, now + IDLE_AFTER);
        self.tail().end = self.address;
        if self.tail().bytes() >= self.space.segment_bytes {
            self.roll();
        }
    }

    /// Drops the batch, and begins one for the next frame.
    fn restart_batch(&self, store: &mut Store) {
        store.ledger.batch.restart(self.address + FRAME_HEADER_BYTES as u64, Vec::new());
    }

    fn tail(&mut self) -> &mut BodyFile {
        self.bodies.files.last_mut().expect("the log has a segment")
    }

    fn roll(&mut self) {
        if self.tail().start < self.address {
            self.bodies.files.push(BodyFile::segment(self.address, self.address));
            self.writer.submit(writer::Job::Roll(self.address));
        }
    }

    fn usage(&self, store: &Store) -> Usage {
        Usage {
            address: self.address,
            unwritten_bytes: self.unwritten_bytes,
            footprint: store.structures.footprint(),
        }
    }
}

/// Clears away what a crash left, and opens the last segment for writing.
fn resume(disk: &dyn Disk, reserve: &Reserve, recovered: &recovery::Recovered) -> io::Result<Segment> {
    let tail = recovered.files.last().expect("the log has a segment");
    if recovered.torn_bytes > 0 {
        let (path, offset) = (disk.path(&tail.name()), recovered.link.offset);
        log::warn!(
            "cut {} bytes of an unacknowledged write from {path} at offset {offset}",
            recovered.torn_bytes
        );
    }
    // After a kill, the snapshot's rename or the last seal may be only in the page cache.
    disk.sync()?;
    if let [.., previous, _] = &recovered.files[..]
        && previous.start >= recovered.last_snapshot.address
    {
        let seal = previous.bytes()..previous.bytes() + FRAME_HEADER_BYTES as u64;
        writer::write_again(&*disk.open(&previous.name(), disk::Mode::Write)?, reserve, seal)?;
    }
    if !recovered.strays.is_empty() {
        recovered.strays.iter().try_for_each(|name| disk.remove(name))?;
        // An empty segment that came back after a replica's log was cut would look like damage.
        disk.sync()?;
    }
    Segment::resume(disk, reserve, tail, recovered.last_write, recovered.link)
}
