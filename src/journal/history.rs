//! Reading the log back while it is being written, for a member of a cluster that is behind.

use std::io;

use bytes::Bytes;

use super::disk::{Disk, Mode};
use super::files::{self, SNAPSHOT};
use super::frame::{FILE_HEADER_BYTES, FileKind, FrameKind, Stamp};
use super::reader::FrameReader;
use super::recovery::read_snapshot;

/// At least one and at most `count` frames from `address` on. The frame before them starts at `previous`.
pub fn read_frames(
    disk: &dyn Disk,
    previous: u64,
    address: u64,
    count: usize,
) -> io::Result<Vec<(Stamp, Bytes)>> {
    let start =
        files::segment_addresses(disk)?.into_iter().rfind(|&start| start <= address).unwrap_or(address);
    let mut reader = FrameReader::open(disk, &files::segment_name(start), FileKind::Segment)?;
    if address > start {
        reader.skip_frame_at(in_file(previous - start))?;
    }
    let mut frames = Vec::new();
    while frames.len() < count {
        match reader.next_frame()? {
            Some((header, payload)) if header.kind == FrameKind::Changes => {
                frames.push((header.stamp, Bytes::copy_from_slice(payload)));
            }
            Some(_) if !frames.is_empty() => break,
            _ => return Err(reader.damage(reader.link.offset, "a frame fails its checksum")),
        }
    }
    Ok(frames)
}

/// The files that hold the state as it was when the log ended at `end`, each with the length that counts.
pub fn files_up_to(disk: &dyn Disk, end: u64) -> io::Result<Vec<(String, u64)>> {
    let mut reader = FrameReader::open(disk, SNAPSHOT, FileKind::Snapshot)?;
    let (first, snapshot_bytes) = (reader.header.address, reader.size);
    if first > end {
        return Err(io::Error::other("a later snapshot has been taken"));
    }
    let manifest = read_snapshot(&mut reader, |_| Ok(()))?;
    let mut segments = files::segment_addresses(disk)?;
    segments.retain(|&start| start == first || (first..end).contains(&start));
    let last = segments.pop().unwrap_or(first);
    let whole =
        manifest.files.iter().map(files::BodyFile::name).chain(segments.into_iter().map(files::segment_name));
    let mut listed =
        vec![(SNAPSHOT.to_owned(), snapshot_bytes), (files::segment_name(last), in_file(end - last))];
    for name in whole {
        let bytes = disk.open(&name, Mode::Read)?.size()?;
        listed.push((name, bytes));
    }
    Ok(listed)
}

fn in_file(offset_in_log: u64) -> u64 {
    offset_in_log + FILE_HEADER_BYTES as u64
}
