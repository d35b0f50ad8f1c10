//! File headers and frames, as laid out in docs/durability.md. All numbers are little-endian.

use std::io;

use bytes::{Buf, BufMut};
use hopperq_router::Time;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const MAGIC: &[u8; 8] = b"hopperq\0";
pub const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 40;
pub const FRAME_HEADER_BYTES: usize = 49;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Segment = 1,
    Snapshot = 2,
    Pack = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub kind: FileKind,
    /// Random for each data directory, so that neither another directory's files nor a body that is made
    /// to look like a frame can pass for ours.
    pub salt: u64,
    /// Where in the log a segment or a pack starts, or a snapshot was taken.
    pub address: u64,
}

impl FileHeader {
    pub fn encode(&self) -> [u8; FILE_HEADER_BYTES] {
        let mut bytes = [0; FILE_HEADER_BYTES];
        let (fields, checksum) = bytes.split_at_mut(FILE_HEADER_BYTES - 8);
        let mut cursor = &mut *fields;
        cursor.put_slice(MAGIC);
        cursor.put_u32_le(VERSION);
        cursor.put_u32_le(self.kind as u32);
        cursor.put_u64_le(self.salt);
        cursor.put_u64_le(self.address);
        checksum.copy_from_slice(&xxh3_64(fields).to_le_bytes());
        bytes
    }

    /// `None` if the bytes are no sound header of this kind, and an error if they are of a later format.
    pub fn decode(bytes: &[u8; FILE_HEADER_BYTES], kind: FileKind) -> io::Result<Option<FileHeader>> {
        let Some(mut cursor) = bytes.strip_prefix(MAGIC) else { return Ok(None) };
        let (version, stored_kind) = (cursor.get_u32_le(), cursor.get_u32_le());
        let header = FileHeader { kind, salt: cursor.get_u64_le(), address: cursor.get_u64_le() };
        let is_sound = FileHeader::is_sound(bytes);
        if version > VERSION {
            let doubt = if is_sound { "" } else { ", unless its header is damaged" };
            let fault = format!(
                "it is in format {version}, newer than this server's {VERSION}{doubt}; upgrade hopperq"
            );
            return Err(io::Error::new(io::ErrorKind::Unsupported, fault));
        }
        Ok((is_sound && stored_kind == kind as u32).then_some(header))
    }

    /// Whether the bytes pass their checksum, which every format keeps in the same place.
    pub fn is_sound(bytes: &[u8; FILE_HEADER_BYTES]) -> bool {
        let (fields, checksum) = bytes.split_at(FILE_HEADER_BYTES - 8);
        checksum == xxh3_64(fields).to_le_bytes()
    }

    /// Where the file's frames begin.
    pub fn first_link(&self) -> Link {
        let seed = xxh3_64(&self.encode());
        Link { seed, offset: FILE_HEADER_BYTES as u64, previous_checksum: seed }
    }
}

/// The address in the log of an offset in the segment that starts at `segment`.
pub fn address_in(segment: u64, offset: u64) -> u64 {
    segment.saturating_add(offset - FILE_HEADER_BYTES as u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// Records of changes.
    Changes = 1,
    /// Says only how far the log is synced. The next frame overwrites it.
    Mark = 2,
    /// Ends a segment whose successor exists.
    Seal = 3,
    /// Ends a snapshot, and lists the files that it needs.
    Manifest = 4,
    /// Starts a pack, and lists the addresses that it holds.
    Extents = 5,
}

/// Where a frame stands in history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Rises by one with each frame of changes.
    pub index: u64,
    /// The term of the leader that made it; 0 on a single node.
    pub term: u64,
    pub time: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub stamp: Stamp,
    /// The highest index that had been synced when this was written. It tells damage from a torn tail.
    pub synced: u64,
    pub payload_bytes: u32,
    pub payload_checksum: u64,
}

/// A place in a file's chain of frames. A frame is valid only at its own offset and after its own predecessor.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    seed: u64,
    pub offset: u64,
    previous_checksum: u64,
}

impl Link {
    /// The header for a frame at this place, and the place after it.
    pub fn frame(
        self,
        kind: FrameKind,
        stamp: Stamp,
        synced: u64,
        payload: &[u8],
    ) -> ([u8; FRAME_HEADER_BYTES], Link) {
        let payload_bytes = u32::try_from(payload.len()).expect("a turn's changes are bounded");
        let header =
            FrameHeader { kind, stamp, synced, payload_bytes, payload_checksum: self.checksum(payload) };
        let mut bytes = [0; FRAME_HEADER_BYTES];
        let mut cursor = &mut bytes[4..];
        cursor.put_u8(kind as u8);
        cursor.put_u32_le(payload_bytes);
        for field in [stamp.index, stamp.term, stamp.time.0, synced, header.payload_checksum] {
            cursor.put_u64_le(field);
        }
        let checksum = self.header_checksum(&bytes);
        bytes[..4].copy_from_slice(&checksum);
        (bytes, self.after(&header))
    }

    /// `None` unless the bytes are a header that was written at this offset of this file.
    pub fn header(self, bytes: &[u8; FRAME_HEADER_BYTES]) -> Option<FrameHeader> {
        use FrameKind::{Changes, Extents, Manifest, Mark, Seal};
        let mut cursor = &bytes[4..];
        let stored_kind = cursor.get_u8();
        let kind =
            [Changes, Mark, Seal, Manifest, Extents].into_iter().find(|&kind| kind as u8 == stored_kind)?;
        (bytes[..4] == self.header_checksum(bytes)).then(|| FrameHeader {
            kind,
            payload_bytes: cursor.get_u32_le(),
            stamp: Stamp {
                index: cursor.get_u64_le(),
                term: cursor.get_u64_le(),
                time: Time(cursor.get_u64_le()),
            },
            synced: cursor.get_u64_le(),
            payload_checksum: cursor.get_u64_le(),
        })
    }

    pub fn checksum(self, payload: &[u8]) -> u64 {
        xxh3_64_with_seed(payload, self.previous_checksum)
    }

    pub fn after(self, header: &FrameHeader) -> Link {
        let offset = self.offset + FRAME_HEADER_BYTES as u64 + u64::from(header.payload_bytes);
        Link { offset, previous_checksum: header.payload_checksum, ..self }
    }

    /// The same chain at another offset, to look for headers past a break.
    pub fn at(self, offset: u64) -> Link {
        Link { offset, ..self }
    }

    fn header_checksum(self, bytes: &[u8; FRAME_HEADER_BYTES]) -> [u8; 4] {
        (xxh3_64_with_seed(&bytes[4..], self.seed.wrapping_add(self.offset)) as u32).to_le_bytes()
    }
}
