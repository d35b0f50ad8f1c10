//! Rebuilding the state from a data directory. Nothing here writes to it.
//!
//! docs/durability.md has the table of what may be found, and what it means.

use std::collections::HashSet;
use std::io;

use hopperq_router::host::{ReplayError, Structures};

use super::disk::{Disk, Mode};
use super::files::{self, BodyFile, Manifest, NODE, SNAPSHOT, UNFINISHED_SNAPSHOT};
use super::frame::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileKind, FrameKind, Link, Stamp, address_in};
use super::read_ahead::{Apply, read_ahead};
use super::reader::{FrameReader, damage};
use super::space::LastSnapshot;

/// A shorter segment is read sooner than a thread is started.
const READ_AHEAD_FROM_BYTES: u64 = 2 << 20;

pub struct Recovered {
    pub salt: u64,
    pub generation: u64,
    pub last_snapshot: LastSnapshot,
    /// The last frame.
    pub stamp: Stamp,
    /// In order of address. The last is the segment to go on in, at `link`.
    pub files: Vec<BodyFile>,
    pub link: Link,
    /// Where in that segment the last write began. Nothing says that its sync succeeded.
    pub last_write: u64,
    /// How many bytes of an unfinished write follow `link`.
    pub torn_bytes: usize,
    /// Files of ours that nothing needs.
    pub strays: Vec<String>,
}

/// Applies the snapshot and the log to `structures`. `None` for a directory that has never held anything.
pub fn recover(disk: &dyn Disk, structures: &mut Structures) -> io::Result<Option<Recovered>> {
    recover_noting(disk, structures, |_| {})
}

/// As [`recover`], and gives `note` the address of each frame after the snapshot.
pub(super) fn recover_noting(
    disk: &dyn Disk,
    structures: &mut Structures,
    mut note: impl FnMut(u64),
) -> io::Result<Option<Recovered>> {
    let mut names = disk.list()?;
    names.sort_unstable();
    if !names.iter().any(|name| name == SNAPSHOT) {
        // A member writes `node` only once it has a journal.
        for name in names.iter().filter(|name| files::is_body_file(name) || *name == NODE) {
            if files::segment_address(name) != Some(0) || has_more_than_header(disk, name)? {
                return Err(damage(&disk.path(SNAPSHOT), 0, "the file is missing"));
            }
        }
        return Ok(None);
    }

    let mut reader = FrameReader::open(disk, SNAPSHOT, FileKind::Snapshot)?;
    let Manifest { generation, mut stamp, mut files } =
        read_snapshot(&mut reader, |records| structures.replay(records, 0))?;
    let (salt, mut address) = (reader.header.salt, reader.header.address);
    let last_snapshot =
        LastSnapshot { stamp, address, bytes: reader.size, footprint: structures.footprint() };
    files.iter_mut().try_for_each(|file| file.load(disk, salt))?;

    let last_write = loop {
        let mut segment = BodyFile::segment(address, address);
        reader = FrameReader::expect(disk, &segment.name(), segment.header(salt))?;
        let (is_sealed, last_write) = replay_segment(&mut reader, structures, &mut stamp, &mut note)?;
        address = reader.address();
        segment.end = address;
        files.push(segment);
        if !is_sealed {
            break last_write;
        }
    };
    let link = reader.link;
    let tail_start = files.last().map_or(0, |tail| tail.start);
    for name in
        names.iter().filter(|name| files::segment_address(name).is_some_and(|start| start > tail_start))
    {
        if files::segment_address(name) > Some(address) || has_more_than_header(disk, name)? {
            return Err(
                reader.damage(link.offset, &format!("the log breaks off here, yet goes on in {name}"))
            );
        }
    }
    let torn_bytes = check_tail(&mut reader, stamp)?;

    let needed: HashSet<_> = files.iter().map(BodyFile::name).collect();
    names.retain(|name| name == UNFINISHED_SNAPSHOT || (files::is_body_file(name) && !needed.contains(name)));
    Ok(Some(Recovered {
        salt,
        generation,
        last_snapshot,
        stamp,
        files,
        link,
        last_write,
        torn_bytes,
        strays: names,
    }))
}

fn has_more_than_header(disk: &dyn Disk, name: &str) -> io::Result<bool> {
    Ok(disk.open(name, Mode::Read)?.size()? > FILE_HEADER_BYTES as u64)
}

/// Gives `replay` each frame of changes, up to the manifest that ends a snapshot.
pub(super) fn read_snapshot(
    reader: &mut FrameReader,
    mut replay: impl FnMut(&[u8]) -> Result<(), ReplayError>,
) -> io::Result<Manifest> {
    loop {
        let offset = reader.link.offset;
        let loaded = match reader.next_frame()? {
            Some((header, records)) if header.kind == FrameKind::Changes => replay(records),
            Some((header, payload)) if header.kind == FrameKind::Manifest => {
                match postcard::from_bytes(payload) {
                    Ok(manifest) => return Ok(manifest),
                    Err(_) => Err(ReplayError::Malformed),
                }
            }
            _ => return Err(reader.damage(offset, "a frame is cut short or fails its checksum")),
        };
        loaded.map_err(|error| unreadable(reader.path(), offset, &error))?;
    }
}

/// Leaves the reader after the last frame of changes, and says whether a seal follows it and where the
/// last write began.
fn replay_segment(
    reader: &mut FrameReader,
    structures: &mut Structures,
    stamp: &mut Stamp,
    mut note: impl FnMut(u64),
) -> io::Result<(bool, u64)> {
    let (path, start) = (reader.path().to_owned(), reader.header.address);
    let apply = &mut |offset, records: &[u8]| {
        let address = address_in(start, offset);
        note(address);
        structures
            .replay(records, address + FRAME_HEADER_BYTES as u64)
            .map_err(|error| unreadable(&path, offset, &error))
    };
    if reader.size < READ_AHEAD_FROM_BYTES {
        read_segment(reader, stamp, apply)
    } else {
        read_ahead(|apply| read_segment(reader, stamp, apply), apply)
    }
}

fn read_segment(
    reader: &mut FrameReader,
    stamp: &mut Stamp,
    apply: &mut Apply<'_>,
) -> io::Result<(bool, u64)> {
    let mut last_write = reader.link.offset;
    loop {
        let link = reader.link;
        match reader.next_frame()? {
            Some((header, _))
                if header.stamp.index != stamp.index + u64::from(header.kind == FrameKind::Changes) =>
            {
                return Err(reader.damage(link.offset, "a frame is out of sequence"));
            }
            Some((header, records)) if header.kind == FrameKind::Changes => {
                apply(link.offset, records)?;
                if header.synced == stamp.index {
                    last_write = link.offset;
                }
                *stamp = header.stamp;
            }
            end => {
                let is_sealed = end.is_some_and(|(header, _)| header.kind == FrameKind::Seal);
                reader.link = link;
                return Ok((is_sealed && link.offset > FILE_HEADER_BYTES as u64, last_write));
            }
        }
    }
}

/// Makes sure that what follows the last whole frame was never synced, and says how much of it there is.
fn check_tail(reader: &mut FrameReader, last: Stamp) -> io::Result<usize> {
    if was_synced(reader, last)? {
        return Err(reader.damage(reader.link.offset, "a frame that had been synced fails its checksum"));
    }
    let is_marked = reader.header_at(reader.link)?.is_some_and(|header| header.kind == FrameKind::Mark);
    let bytes = reader.leftover_bytes()?;
    Ok(if is_marked && bytes <= FRAME_HEADER_BYTES { 0 } else { bytes })
}

/// Whether any header from the reader's place on says that the log had been synced beyond `last`.
pub fn was_synced(reader: &mut FrameReader, last: Stamp) -> io::Result<bool> {
    let mut offset = reader.link.offset;
    while let Some((header, link)) = reader.find_header(offset)? {
        if header.synced > last.index {
            return Ok(true);
        }
        offset = link.offset + 1;
    }
    Ok(false)
}

/// The error for a sound frame that this program does not understand.
pub fn unreadable(path: &str, offset: u64, error: &ReplayError) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("{path} at offset {offset}: {error}"))
}
