//! Reading all of a file's frames, past the broken ones. A frame is mended only if its checksum then holds.

use std::io;
use std::time::Instant;

use super::report::{MENDED, Report};
use super::view::View;
use crate::journal::disk::{Disk, DiskFile, Mode};
use crate::journal::frame::{FRAME_HEADER_BYTES, FileKind, FrameHeader, FrameKind, Link, Stamp};
use crate::journal::reader::FrameReader;
use crate::journal::recovery::was_synced;

/// Each guess costs a checksum of the whole payload. In these sizes, trying them all takes seconds at most.
const ANY_BYTE_WITHIN_BYTES: usize = 4 << 10;
const ANY_BIT_WITHIN_BYTES: usize = 160 << 10;

const HEADER: u64 = FRAME_HEADER_BYTES as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Sound,
    /// Nothing is known to be wrong, but its checksum starts from one that was lost.
    Unproven,
    Broken,
}

pub struct Walker<'a> {
    pub view: &'a View,
    pub report: &'a mut Report,
    /// When to stop searching for the one wrong byte of a frame.
    pub search_until: Instant,
    /// The latest sound frame.
    pub last: Stamp,
}

/// Where a file's changes end, and the kind of the frame that says so, if there is one.
pub struct End {
    pub offset: u64,
    pub by: Option<FrameKind>,
}

impl Walker<'_> {
    /// Gives `visit` the offset and the bytes of each payload of changes. Only the log's tail may be torn.
    pub fn walk(
        &mut self,
        name: &str,
        kind: FileKind,
        may_be_torn: bool,
        mut visit: impl FnMut(&mut Report, Condition, u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<End> {
        let (file, path) = (self.view.open(name, Mode::Write)?, self.view.path(name));
        let mut reader = FrameReader::open(self.view, name, kind)?;
        let mut is_chained = true;
        loop {
            let link = reader.link;
            let (offset, start) = (link.offset, link.offset + HEADER);
            if let Some((header, payload)) = reader.next_frame()? {
                if header.stamp.index >= self.last.index {
                    self.last = header.stamp;
                }
                if header.kind != FrameKind::Changes {
                    return Ok(End { offset, by: Some(header.kind) });
                }
                visit(self.report, Condition::Sound, start, payload)?;
                is_chained = true;
                continue;
            }
            if start > reader.size || (may_be_torn && !was_synced(&mut reader, self.last)?) {
                return Ok(End { offset, by: None });
            }
            if is_chained && self.mend(&*file, &mut reader)? {
                self.report.damage(&path, offset, "a frame fails its checksum", MENDED);
                reader = FrameReader::open(self.view, name, kind)?;
                reader.link = link;
                continue;
            }

            let header = link.header(&read_header(&*file, offset)?);
            let next = match header {
                Some(header) => link.after(&header),
                None => link.at(reader.find_header(start)?.map_or(reader.size, |(_, next)| next.offset)),
            };
            let condition =
                if is_chained || header.is_none() { Condition::Broken } else { Condition::Unproven };
            if condition == Condition::Broken {
                let outcome = format!("the changes in up to {} bytes are lost", next.offset - offset);
                let is_cut = next.offset > reader.size;
                let fault = if is_cut {
                    "the file is cut short within a frame"
                } else {
                    "a frame fails its checksum"
                };
                self.report.damage(&path, offset, fault, &outcome);
            }
            if let Some(header) = header.filter(|header| header.kind != FrameKind::Changes) {
                return Ok(End { offset, by: Some(header.kind) });
            }
            visit(self.report, condition, start, &read(&*file, start, next.offset.min(reader.size))?)?;
            (reader.link, is_chained) = (next, header.is_some());
        }
    }

    /// Tries to mend the frame at the reader's place.
    fn mend(&self, file: &dyn DiskFile, reader: &mut FrameReader) -> io::Result<bool> {
        let link = reader.link;
        let (mut bytes, start) = (read_header(file, link.offset)?, link.offset + HEADER);
        let Some(header) = link.header(&bytes) else {
            let is_header = |bytes: &[u8]| bytes.first_chunk().and_then(|bytes| link.header(bytes)).is_some();
            let mended = match self.correct(&mut bytes, is_header) {
                Some(_) => Some(bytes),
                None => header_from_successor(file, reader)?,
            };
            return mended.map_or(Ok(false), |bytes| file.write(&[&bytes], link.offset).map(|()| true));
        };
        let end = link.after(&header).offset;
        if end > reader.size {
            return Ok(false);
        }
        let mut payload = read(file, start, end)?;
        match self.correct(&mut payload, |payload| link.checksum(payload) == header.payload_checksum) {
            Some(position) => file.write(&[&[payload[position]]], start + position as u64).map(|()| true),
            None => Ok(false),
        }
    }

    /// Changes one byte so that `is_sound` holds, if that can be done, and gives its position.
    fn correct(&self, bytes: &mut [u8], is_sound: impl Fn(&[u8]) -> bool) -> Option<usize> {
        let masks: Vec<u8> = match bytes.len() {
            ..=ANY_BYTE_WITHIN_BYTES => (1..=u8::MAX).collect(),
            length if length <= ANY_BIT_WITHIN_BYTES => (0..8).map(|bit| 1 << bit).collect(),
            _ => return None,
        };
        for position in (0..bytes.len()).take_while(|_| Instant::now() < self.search_until) {
            let original = bytes[position];
            for mask in &masks {
                bytes[position] = original ^ mask;
                if is_sound(bytes) {
                    return Some(position);
                }
            }
            bytes[position] = original;
        }
        None
    }
}

/// The next frame's checksum starts from this payload's, and so proves it even with the header gone.
fn header_from_successor(
    file: &dyn DiskFile,
    reader: &mut FrameReader,
) -> io::Result<Option<[u8; FRAME_HEADER_BYTES]>> {
    let link = reader.link;
    let found = reader.find_header(link.offset + HEADER)?;
    let Some((next, Link { offset: end, .. })) = found else { return Ok(None) };
    let FrameHeader { stamp, synced, payload_bytes, payload_checksum, .. } = next;
    let (header, after) =
        link.frame(FrameKind::Changes, stamp, synced, &read(file, link.offset + HEADER, end)?);
    let next_payload = read(file, end + HEADER, (end + HEADER + u64::from(payload_bytes)).min(reader.size))?;
    Ok((after.checksum(&next_payload) == payload_checksum).then_some(header))
}

fn read_header(file: &dyn DiskFile, offset: u64) -> io::Result<[u8; FRAME_HEADER_BYTES]> {
    let mut bytes = [0; FRAME_HEADER_BYTES];
    file.read(&mut bytes, offset).map(|()| bytes)
}

fn read(file: &dyn DiskFile, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read(&mut bytes, start).map(|()| bytes)
}
