//! The files of a data directory, and which of them holds each address of the log.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::frame::{FILE_HEADER_BYTES, FileHeader, FileKind, FrameKind, Stamp};
use super::reader::FrameReader;

pub const SNAPSHOT: &str = "snapshot";
pub const UNFINISHED_SNAPSHOT: &str = "snapshot.new";
pub const RESERVE: &str = "reserve";
/// A cluster member's identity.
pub const NODE: &str = "node";

pub fn segment_name(address: u64) -> String {
    format!("{address:020}.log")
}

pub fn segment_address(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.parse().ok().filter(|&address| segment_name(address) == name)
}

/// Where each segment in the directory starts, in order.
pub fn segment_addresses(disk: &dyn Disk) -> io::Result<Vec<u64>> {
    let mut addresses: Vec<_> = disk.list()?.iter().filter_map(|name| segment_address(name)).collect();
    addresses.sort_unstable();
    Ok(addresses)
}

/// Where a pack of this name starts, and its generation.
pub fn parse_pack_name(name: &str) -> Option<(u64, u64)> {
    let (start, generation) = name.strip_suffix(".bodies")?.split_once('-')?;
    let (start, generation) = start.parse().ok().zip(generation.parse().ok())?;
    (pack_name(start, generation) == name).then_some((start, generation))
}

fn pack_name(start: u64, generation: u64) -> String {
    format!("{start:020}-{generation}.bodies")
}

/// Whether the journal could have made a file of this name for its log or its bodies.
pub fn is_body_file(name: &str) -> bool {
    segment_address(name).is_some() || parse_pack_name(name).is_some()
}

/// Whether a file of this name holds a part of the state.
pub fn is_state_file(name: &str) -> bool {
    name == SNAPSHOT || is_body_file(name)
}

/// The last frame of a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Counts snapshots, and keeps the names of their packs apart.
    pub generation: u64,
    /// The last frame that the snapshot covers.
    pub stamp: Stamp,
    /// The files that hold its bodies, in order of address.
    pub files: Vec<BodyFile>,
}

/// A segment of the log, or a pack of the bodies that survived from several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BodyFile {
    pub start: u64,
    pub end: u64,
    /// The generation that made it, if it is a pack.
    pub pack: Option<u64>,
    /// What a pack holds. It is stored in the pack itself.
    #[serde(skip)]
    pub extents: Arc<[Extent]>,
}

/// A run of the log that a pack holds.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub address: u64,
    pub offset: u32,
    pub length: u32,
}

impl BodyFile {
    pub fn segment(start: u64, end: u64) -> BodyFile {
        BodyFile { start, end, pack: None, extents: Arc::default() }
    }

    /// A pack whose `(address, length)` runs lie one after another from `offset` on.
    pub fn pack(generation: u64, runs: &[(u64, u32)], offset: u64) -> BodyFile {
        let mut next = offset as u32;
        let extent = |&(address, length): &(u64, u32)| {
            next += length;
            Extent { address, offset: next - length, length }
        };
        let start = runs.first().map_or(0, |run| run.0);
        let end = runs.last().map_or(0, |run| run.0 + u64::from(run.1));
        BodyFile { start, end, pack: Some(generation), extents: runs.iter().map(extent).collect() }
    }

    pub fn name(&self) -> String {
        self.pack.map_or_else(|| segment_name(self.start), |generation| pack_name(self.start, generation))
    }

    pub fn header(&self, salt: u64) -> FileHeader {
        FileHeader {
            kind: if self.pack.is_some() { FileKind::Pack } else { FileKind::Segment },
            salt,
            address: self.start,
        }
    }

    pub fn bytes(&self) -> u64 {
        match self.extents.last() {
            Some(last) => u64::from(last.offset) + u64::from(last.length),
            None => FILE_HEADER_BYTES as u64 + (self.end - self.start),
        }
    }

    /// The offset of an address, and how many bytes of the log follow it there unbroken.
    pub fn locate(&self, address: u64) -> Option<(u64, u64)> {
        let (start, offset, end) = match self.pack {
            None => (self.start, FILE_HEADER_BYTES as u64, self.end),
            Some(_) => {
                let extent =
                    self.extents[self.extents.partition_point(|it| it.address <= address).checked_sub(1)?];
                (extent.address, extent.offset.into(), extent.address + u64::from(extent.length))
            }
        };
        (start..end).contains(&address).then(|| (offset + (address - start), end - address))
    }

    /// Checks that the file is there and is the right one, and reads a pack's extents.
    pub fn load(&mut self, disk: &dyn Disk, salt: u64) -> io::Result<()> {
        let mut reader = FrameReader::expect(disk, &self.name(), self.header(salt))?;
        if let Some(generation) = self.pack {
            let frame = reader.next_frame()?.filter(|(header, _)| header.kind == FrameKind::Extents);
            let runs = frame.and_then(|(_, payload)| postcard::from_bytes::<Vec<_>>(payload).ok());
            let Some(runs) = runs.filter(|runs| could_be_packed(runs, self.start, reader.link.offset)) else {
                return Err(reader.damage(FILE_HEADER_BYTES as u64, "its index is not sound"));
            };
            *self = BodyFile::pack(generation, &runs, reader.link.offset);
        }
        let is_possible =
            self.pack.is_some() || (self.start..=self.start.saturating_add(reader.size)).contains(&self.end);
        if !is_possible || reader.size < self.bytes() {
            return Err(reader.damage(reader.size, "the file is cut short"));
        }
        Ok(())
    }
}

/// Whether the runs begin at `start`, are in order, and lie within a pack's 32-bit offsets.
fn could_be_packed(runs: &[(u64, u32)], start: u64, offset: u64) -> bool {
    let after =
        |end, &(address, length): &(u64, u32)| address.checked_add(length.into()).filter(|_| address >= end);
    runs.first().is_some_and(|run| run.0 == start)
        && runs.iter().try_fold(start, after).is_some()
        && offset + runs.iter().map(|run| u64::from(run.1)).sum::<u64>() <= u32::MAX.into()
}

/// Which of `files`, in order of address, would hold an address.
pub fn position_of(files: &[BodyFile], address: u64) -> Option<usize> {
    files.partition_point(|file| file.start <= address).checked_sub(1)
}
