//! Writing snapshots. The bodies that a snapshot refers to are the live ones, so it also finds the garbage.

use std::io;
use std::sync::Arc;

use hopperq_router::Body;
use hopperq_router::host::{Frozen, SnapshotRecords, SnapshotWriter};

use super::compaction::{self, Census};
use super::disk::{Disk, DiskFile, Mode};
use super::files::{BodyFile, Manifest, SNAPSHOT, UNFINISHED_SNAPSHOT};
use super::frame::{FileHeader, FileKind, FrameKind, Link, Stamp};
use super::reserve::Reserve;
use super::worker::Task;

const FRAME_BYTES: usize = 128 << 10;
/// The log's syncs queue behind this file's, so its dirty pages go to the disk a little at a time.
const SYNC_EVERY_BYTES: u64 = 1 << 20;

pub enum Job {
    Take(Box<Order>),
    Remove(Vec<String>),
}

pub struct Order {
    pub state: Frozen,
    /// Where the log stood. A segment starts there.
    pub address: u64,
    /// Its files are all those before `address`.
    pub manifest: Manifest,
    pub pack_budget_bytes: u64,
}

pub struct Taken {
    /// The files that the snapshot needs.
    pub files: Vec<BodyFile>,
    pub bytes: u64,
    /// There was no room to pack all that is worth it.
    pub left_sparse_files: bool,
}

#[derive(Clone)]
pub struct Snapshotter {
    pub disk: Arc<dyn Disk>,
    pub reserve: Arc<Reserve>,
    pub salt: u64,
    pub segment_bytes: u64,
    /// The part of the reserve that only the log may use.
    pub log_reserve_bytes: u64,
}

impl Task for Snapshotter {
    type Job = Job;
    /// `None` if there were only removals.
    type Done = Option<io::Result<Taken>>;

    /// Enough to keep out of the way of clients. More would starve snapshots on a busy machine.
    const NICENESS: i32 = 5;

    fn run(&mut self, jobs: Vec<Job>) -> Self::Done {
        let mut taken = None;
        for job in jobs {
            match job {
                Job::Take(order) => taken = Some(self.take(*order)),
                Job::Remove(names) => self.remove(&names),
            }
        }
        taken
    }
}

impl Snapshotter {
    /// Nothing refers to the new files until the rename, and the caller removes old ones only afterwards.
    pub fn take(&self, order: Order) -> io::Result<Taken> {
        let mut created = vec![UNFINISHED_SNAPSHOT.to_owned()];
        let taken = self.write(order, &mut created).inspect_err(|_| self.remove(&created))?;
        self.reserve.spend(self.log_reserve_bytes, || self.disk.rename(UNFINISHED_SNAPSHOT, SNAPSHOT))?;
        self.disk.sync()?;
        Ok(taken)
    }

    fn write(&self, order: Order, created: &mut Vec<String>) -> io::Result<Taken> {
        let Order { state, address, mut manifest, pack_budget_bytes } = order;
        let file = self
            .create(UNFINISHED_SNAPSHOT, FileHeader { kind: FileKind::Snapshot, salt: self.salt, address })?;
        let census = Census::new(&manifest.files);
        let mut sink = Sink {
            file,
            census,
            stamp: manifest.stamp,
            records: SnapshotRecords::default(),
            outcome: Ok(()),
        };
        state.save(&mut sink);
        sink.flush();
        let Sink { mut file, census, outcome, .. } = sink;
        outcome?;
        let left_sparse_files;
        (manifest.files, left_sparse_files) =
            compaction::compact(self, &state, &census, manifest.generation, pack_budget_bytes, created)?;
        file.frame(
            FrameKind::Manifest,
            manifest.stamp,
            &postcard::to_stdvec(&manifest).map_err(io::Error::other)?,
        )?;
        let bytes = file.finish()?;
        if created.len() > 1 {
            self.disk.sync()?;
        }
        Ok(Taken { files: manifest.files, bytes, left_sparse_files })
    }

    pub fn create(&self, name: &str, header: FileHeader) -> io::Result<NewFile<'_>> {
        let file = self.reserve.spend(self.log_reserve_bytes, || self.disk.open(name, Mode::Create))?;
        let mut file = NewFile { owner: self, file, link: header.first_link(), size: 0, synced: 0 };
        file.append(&[&header.encode()])?;
        Ok(file)
    }

    /// A file that stays is only wasted space, and the next start removes it.
    fn remove(&self, names: &[String]) {
        for name in names {
            if let Err(error) = self.disk.remove(name) {
                log::warn!("cannot remove {}: {error}", self.disk.path(name));
            }
        }
    }
}

/// A snapshot or a pack, written from start to end.
pub struct NewFile<'a> {
    owner: &'a Snapshotter,
    file: Box<dyn DiskFile>,
    link: Link,
    size: u64,
    synced: u64,
}

impl NewFile<'_> {
    pub fn frame(&mut self, kind: FrameKind, stamp: Stamp, payload: &[u8]) -> io::Result<()> {
        let (header, next) = self.link.frame(kind, stamp, stamp.index, payload);
        self.link = next;
        self.append(&[&header, payload])
    }

    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.owner.reserve.spend(self.owner.log_reserve_bytes, || self.file.write(parts, self.size))?;
        self.size += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if self.size - self.synced >= SYNC_EVERY_BYTES {
            self.file.sync()?;
            self.synced = self.size;
        }
        Ok(())
    }

    /// Gives the file's size.
    pub fn finish(self) -> io::Result<u64> {
        self.file.sync().map(|()| self.size)
    }
}

struct Sink<'a, 'f> {
    file: NewFile<'a>,
    census: Census<'f>,
    stamp: Stamp,
    records: SnapshotRecords,
    outcome: io::Result<()>,
}

impl Sink<'_, '_> {
    fn flush(&mut self) {
        if self.outcome.is_ok() && !self.records.records().is_empty() {
            self.outcome = self.file.frame(FrameKind::Changes, self.stamp, self.records.records());
        }
        self.records.clear();
        // With few cores, clients may be waiting for this one.
        std::thread::yield_now();
    }
}

impl SnapshotWriter for Sink<'_, '_> {
    fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
        self.records.add(structure, change, body);
        if let Some(body) = body {
            self.census.count(body);
        }
        if self.records.records().len() >= FRAME_BYTES {
            self.flush();
        }
    }
}
