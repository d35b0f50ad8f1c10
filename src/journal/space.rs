//! How much may be written, and when a snapshot is worth taking.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::{Footprint, Time};

use super::disk::Disk;
use super::frame::Stamp;
use super::reserve::Reserve;

const MIB: u64 = 1 << 20;
const MEASURE_EVERY: Duration = Duration::from_millis(100);

pub struct Space {
    disk: Arc<dyn Disk>,
    pub reserve: Arc<Reserve>,
    max_disk_bytes: u64,
    /// The unit in which space comes back. Small disks get small segments.
    pub segment_bytes: u64,
    measured: Measurement,
    pub last_snapshot: LastSnapshot,
}

#[derive(Clone, Copy, Default)]
struct Measurement {
    time: Option<Time>,
    address: u64,
    free_bytes: u64,
    room_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LastSnapshot {
    pub stamp: Stamp,
    pub address: u64,
    pub bytes: u64,
    pub footprint: Footprint,
}

/// The journal's state, as far as space is concerned.
#[derive(Clone, Copy)]
pub struct Usage {
    pub address: u64,
    pub unwritten_bytes: u64,
    pub footprint: Footprint,
}

impl Space {
    pub fn new(disk: Arc<dyn Disk>, max_disk_bytes: u64, last_snapshot: LastSnapshot) -> io::Result<Space> {
        // Some file systems report a size of zero, meaning that they have none.
        let total_bytes = Some(disk.space()?.total_bytes).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
        let segment_bytes = (total_bytes.min(max_disk_bytes) / 32).clamp(1 << 10, 32 * MIB);
        let reserve = Arc::new(Reserve::open(&*disk)?);
        Ok(Space {
            disk,
            reserve,
            max_disk_bytes,
            segment_bytes,
            measured: Measurement::default(),
            last_snapshot,
        })
    }

    /// The part of the reserve that is for the log and for packs, whatever the size of the state.
    pub fn slack_bytes(&self) -> u64 {
        (2 * self.segment_bytes).min(4 * MIB)
    }

    pub fn snapshot_bytes(&self, footprint: Footprint) -> u64 {
        // What the last one took beyond its estimate is due to structures that give none.
        let last = self.last_snapshot;
        footprint.snapshot_bytes + last.bytes.saturating_sub(last.footprint.snapshot_bytes)
    }

    /// A snapshot is written before the last is removed, so there must be room for two.
    fn next_snapshots_bytes(&self, footprint: Footprint) -> u64 {
        let snapshot_bytes = self.snapshot_bytes(footprint);
        snapshot_bytes + snapshot_bytes.saturating_sub(self.last_snapshot.bytes)
    }

    /// What changes that need no admission may log before they take the room of the snapshot that would
    /// win it back.
    pub fn margin(&self, usage: Usage) -> u64 {
        let free_bytes = self.measured.free_bytes.saturating_sub(usage.address - self.measured.address);
        free_bytes.saturating_sub(self.last_resort_bytes(usage.footprint))
    }

    /// Whether there would be no margin even if all of the log since the last snapshot were won back.
    pub fn is_exhausted(&self, usage: Usage) -> bool {
        let log_bytes = self.measured.address.saturating_sub(self.last_snapshot.address);
        self.measured.free_bytes + log_bytes <= self.last_resort_bytes(usage.footprint)
    }

    fn last_resort_bytes(&self, footprint: Footprint) -> u64 {
        self.next_snapshots_bytes(footprint) + self.slack_bytes() / 2
    }

    /// How many bytes may be admitted now. `file_bytes` adds up the journal's files.
    pub fn room(&mut self, usage: Usage, now: Time, file_bytes: impl FnOnce() -> u64) -> io::Result<u64> {
        let written = usage.address - self.measured.address;
        let is_stale = self.measured.time.is_none_or(|time| now.since(time) >= MEASURE_EVERY);
        if is_stale || written > self.measured.room_bytes / 4 {
            self.measure(usage, now, file_bytes())?;
        }
        let room = self.measured.room_bytes.saturating_sub(usage.address - self.measured.address);
        // A restore or a repair gives each queue its own copy of a shared body, and must fit too.
        let unshared = usage.footprint.body_bytes + self.last_snapshot.bytes + self.reserve.bytes();
        let room = room.min(self.max_disk_bytes.saturating_sub(unshared));
        // Large and small writes are refused together, so that a health check can speak for both.
        Ok(if room < MIB.min(self.segment_bytes) { 0 } else { room })
    }

    pub fn forget_measurement(&mut self) {
        self.measured.time = None;
    }

    fn measure(&mut self, usage: Usage, now: Time, file_bytes: u64) -> io::Result<()> {
        let (space, held) = (self.disk.space()?, self.reserve.bytes());
        let on_disk = if space.total_bytes == 0 {
            u64::MAX / 2
        } else {
            space.free_bytes.saturating_sub(usage.unwritten_bytes)
        };
        let usable =
            (on_disk + held).min(self.max_disk_bytes.saturating_sub(file_bytes + self.last_snapshot.bytes));

        let snapshot_bytes = self.snapshot_bytes(usage.footprint);
        // A full disk must be able to pack a segment that is almost half live, which the slack alone may not hold.
        let live_bytes = usage.footprint.body_bytes + 2 * snapshot_bytes;
        let pack_bytes = live_bytes.min(self.segment_bytes / 2).saturating_sub(self.slack_bytes() / 4);
        let needed =
            self.next_snapshots_bytes(usage.footprint) + snapshot_bytes / 4 + self.slack_bytes() + pack_bytes;
        let generous = needed + needed / 4;
        if (held < needed && usable > needed) || held > generous + needed / 4 {
            self.reserve.resize(generous.min(usable))?;
        }
        let room_bytes = usable.saturating_sub(needed.max(self.reserve.bytes()));
        self.measured =
            Measurement { time: Some(now), address: usage.address, free_bytes: usable, room_bytes };
        Ok(())
    }

    /// How much a snapshot may spend on packs.
    pub fn pack_budget(&self, footprint: Footprint) -> u64 {
        self.measured.free_bytes.saturating_sub(self.snapshot_bytes(footprint) + self.slack_bytes() / 4)
    }

    /// Each threshold grows with the state, so the cost of snapshots for each change stays constant.
    pub fn wants_snapshot(&self, usage: Usage, is_full: bool, is_idle: bool) -> bool {
        let (last, live_bytes) = (self.last_snapshot, usage.footprint.body_bytes);
        let (log_bytes, snapshot_bytes) =
            (usage.address - last.address, self.snapshot_bytes(usage.footprint));
        let garbage = (log_bytes + last.footprint.body_bytes + last.bytes.saturating_sub(snapshot_bytes))
            .saturating_sub(live_bytes);
        let tolerated = if is_full {
            self.slack_bytes() / 8 + snapshot_bytes / 2
        } else if is_idle {
            self.segment_bytes / 32 + live_bytes / 4 + 2 * snapshot_bytes
        } else {
            2 * self.segment_bytes + live_bytes / 2 + 2 * snapshot_bytes
        };
        let replay_is_long = log_bytes > 8 * (self.segment_bytes + snapshot_bytes);
        let is_urgent = self.margin(usage) == 0 && log_bytes > self.slack_bytes() / 8;
        log_bytes > 0 && (garbage > tolerated || replay_is_long || is_urgent)
    }
}
