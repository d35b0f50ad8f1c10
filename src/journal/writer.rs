//! Appending frames to the log and syncing them: all that has piled up, with one write and one sync.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::disk::{Disk, DiskFile, Mode};
use super::files::BodyFile;
use super::frame::{FRAME_HEADER_BYTES, FrameKind, Link, Stamp};
use super::reserve::{Reserve, is_full};
use super::worker::Task;

/// A sync of blocks that were written before need not update the file system's own journal, and takes half
/// as long. So zeros go ahead of small writes; ahead of large ones they would cost more than they save.
static ZEROS: [u8; 16 << 10] = [0; _];
const ZEROS_AHEAD_BYTES: u64 = 256 << 10;
const SMALL_WRITE_BYTES: u64 = 48 << 10;

pub enum Job {
    Frame(Stamp, Bytes),
    /// Go on in a new segment, which starts at this address.
    Roll(u64),
    /// Record that all so far is synced, so that damage to the last frame is not taken for a torn tail.
    Mark,
}

pub struct Written {
    pub synced: u64,
    /// Where the segment being written starts.
    pub segment: u64,
    pub elapsed: Duration,
}

pub struct Writer {
    disk: Arc<dyn Disk>,
    reserve: Arc<Reserve>,
    salt: u64,
    zeros_ahead_bytes: u64,
    segment: Segment,
    synced: Stamp,
    /// After a failed sync nothing is known about the file, and a later success would be a lie.
    failed: bool,
}

pub struct Segment {
    file: Box<dyn DiskFile>,
    address: u64,
    link: Link,
    size: u64,
}

impl Segment {
    pub fn create(disk: &dyn Disk, reserve: &Reserve, salt: u64, address: u64) -> io::Result<Segment> {
        let segment = BodyFile::segment(address, address);
        let header = segment.header(salt);
        let file = reserve.spend(0, || disk.open(&segment.name(), Mode::Create))?;
        reserve.spend(0, || file.write(&[&header.encode()], 0))?;
        file.sync()?;
        disk.sync()?;
        let link = header.first_link();
        Ok(Segment { file, address, link, size: link.offset })
    }

    /// Cuts off whatever follows `link`, and makes the last write durable: it may be only in the page cache.
    pub fn resume(
        disk: &dyn Disk,
        reserve: &Reserve,
        segment: &BodyFile,
        last_write: u64,
        link: Link,
    ) -> io::Result<Segment> {
        let file = disk.open(&segment.name(), Mode::Write)?;
        file.truncate(link.offset)?;
        write_again(&*file, reserve, last_write..link.offset)?;
        Ok(Segment { file, address: segment.start, link, size: link.offset })
    }
}

impl Task for Writer {
    type Job = Job;
    type Done = io::Result<Written>;

    fn run(&mut self, jobs: Vec<Job>) -> io::Result<Written> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(io::Error::other("an earlier write failed"));
        }
        let (started, mut frames) = (self.disk.now(), Vec::new());
        for job in &jobs {
            match job {
                Job::Frame(stamp, payload) => frames.push((*stamp, &payload[..])),
                Job::Roll(address) => {
                    self.append(&std::mem::take(&mut frames)).and_then(|()| self.roll(*address))?
                }
                Job::Mark => self.append(&std::mem::take(&mut frames)).and_then(|()| self.mark())?,
            }
        }
        self.append(&frames)?;
        self.failed = false;
        Ok(Written {
            synced: self.synced.index,
            segment: self.segment.address,
            elapsed: self.disk.now() - started,
        })
    }
}

impl Writer {
    pub fn new(
        disk: Arc<dyn Disk>,
        reserve: Arc<Reserve>,
        salt: u64,
        segment_bytes: u64,
        segment: Segment,
        synced: Stamp,
    ) -> Writer {
        let zeros_ahead_bytes = ZEROS_AHEAD_BYTES.min(segment_bytes / 4);
        Writer { disk, reserve, salt, zeros_ahead_bytes, segment, synced, failed: false }
    }

    fn append(&mut self, frames: &[(Stamp, &[u8])]) -> io::Result<()> {
        let Some(&(last, _)) = frames.last() else { return Ok(()) };
        let Segment { file, link, size, .. } = &mut self.segment;
        let start = link.offset;
        let mut headers = Vec::with_capacity(frames.len());
        for (stamp, payload) in frames {
            let (header, next) = link.frame(FrameKind::Changes, *stamp, self.synced.index, payload);
            headers.push(header);
            *link = next;
        }
        let parts: Vec<_> =
            headers.iter().zip(frames).flat_map(|(header, (_, payload))| [&header[..], payload]).collect();
        self.reserve.spend(0, || file.write(&parts, start))?;
        if link.offset > *size && link.offset - start < SMALL_WRITE_BYTES {
            *size = link.offset + self.zeros_ahead_bytes;
            write_zeros(&**file, link.offset, *size).or_else(ignore_full)?;
        }
        file.sync()?;
        self.synced = last;
        Ok(())
    }

    /// The new segment exists before the old one says so, and so a missing one is always noticed.
    fn roll(&mut self, address: u64) -> io::Result<()> {
        let next = Segment::create(&*self.disk, &self.reserve, self.salt, address)?;
        let Segment { file, link, .. } = &self.segment;
        self.reserve.spend(0, || self.write_declaration(FrameKind::Seal))?;
        file.truncate(link.offset + FRAME_HEADER_BYTES as u64)?;
        file.sync()?;
        self.segment = next;
        Ok(())
    }

    fn mark(&mut self) -> io::Result<()> {
        self.reserve.spend(0, || self.write_declaration(FrameKind::Mark)).or_else(ignore_full)?;
        self.segment.file.sync()
    }

    fn write_declaration(&self, kind: FrameKind) -> io::Result<()> {
        let Segment { file, link, .. } = &self.segment;
        file.write(&[&link.frame(kind, self.synced, self.synced.index, b"").0], link.offset)
    }
}

/// A sync alone would not do: pages whose sync has failed stay readable, and are marked as clean.
pub fn write_again(file: &dyn DiskFile, reserve: &Reserve, range: Range<u64>) -> io::Result<()> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read(&mut bytes, range.start)?;
    reserve.spend(0, || file.write(&[&bytes], range.start))?;
    file.sync()
}

/// In small pieces: the page cache would hold one large write in large pages, and go through all of
/// such a page each time a frame dirtied a part of it.
fn write_zeros(file: &dyn DiskFile, start: u64, end: u64) -> io::Result<()> {
    (start..end)
        .step_by(ZEROS.len())
        .try_for_each(|offset| file.write(&[&ZEROS[..ZEROS.len().min((end - offset) as usize)]], offset))
}

fn ignore_full(error: io::Error) -> io::Result<()> {
    if is_full(&error) { Ok(()) } else { Err(error) }
}
