//! Reading a file's frames in order.

use std::{fmt, io};

use super::disk::{Disk, DiskFile, Mode};
use super::frame::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileHeader, FileKind, FrameHeader, Link, address_in,
};

/// Few enough system calls, and still within the processor's cache when the frames are checked and applied.
const READ_AHEAD_BYTES: usize = 256 << 10;

pub struct FrameReader {
    file: Box<dyn DiskFile>,
    path: String,
    pub size: u64,
    pub header: FileHeader,
    /// Where the next frame should be.
    pub link: Link,
    window: Vec<u8>,
    window_offset: u64,
}

impl FrameReader {
    pub fn open(disk: &dyn Disk, name: &str, kind: FileKind) -> io::Result<FrameReader> {
        let path = disk.path(name);
        let file = disk.open(name, Mode::Read).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damage(&path, 0, "the file is missing"),
            _ => error,
        })?;
        let (size, mut bytes) = (file.size()?, [0; FILE_HEADER_BYTES]);
        if size >= bytes.len() as u64 {
            file.read(&mut bytes, 0)?;
        }
        let header = FileHeader::decode(&bytes, kind)
            .map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?
            .ok_or_else(|| damage(&path, 0, "its header is not sound"))?;
        Ok(FrameReader {
            file,
            path,
            size,
            header,
            link: header.first_link(),
            window: Vec::new(),
            window_offset: 0,
        })
    }

    /// Opens a file whose header must be this one.
    pub fn expect(disk: &dyn Disk, name: &str, header: FileHeader) -> io::Result<FrameReader> {
        let reader = FrameReader::open(disk, name, header.kind)?;
        if reader.header != header {
            return Err(
                reader.damage(0, "it belongs to another place in the log or to another data directory")
            );
        }
        Ok(reader)
    }

    /// In a segment, the address in the log of the next frame.
    pub fn address(&self) -> u64 {
        address_in(self.header.address, self.link.offset)
    }

    /// The next frame with its payload, or `None` where the chain ends or breaks.
    pub fn next_frame(&mut self) -> io::Result<Option<(FrameHeader, &[u8])>> {
        let link = self.link;
        let Some(header) = self.header_at(link)? else { return Ok(None) };
        let (start, length) = (link.offset + FRAME_HEADER_BYTES as u64, header.payload_bytes as usize);
        if self.bytes(start, length)?.is_none_or(|payload| link.checksum(payload) != header.payload_checksum)
        {
            return Ok(None);
        }
        self.link = link.after(&header);
        Ok(self.bytes(start, length)?.map(|payload| (header, payload)))
    }

    /// Goes on after the frame that starts at `offset`, without reading its payload.
    pub fn skip_frame_at(&mut self, offset: u64) -> io::Result<()> {
        let link = self.link.at(offset);
        let header =
            self.header_at(link)?.ok_or_else(|| self.damage(offset, "a frame fails its checksum"))?;
        self.link = link.after(&header);
        Ok(())
    }

    /// The first sound header at or after `offset`, with its place. Its payload is not checked.
    pub fn find_header(&mut self, offset: u64) -> io::Result<Option<(FrameHeader, Link)>> {
        for offset in offset..self.size {
            let link = self.link.at(offset);
            if let Some(header) = self.header_at(link)? {
                return Ok(Some((header, link)));
            }
        }
        Ok(None)
    }

    /// How many bytes follow the chain's end, not counting the zeros that were written ahead.
    pub fn leftover_bytes(&mut self) -> io::Result<usize> {
        let rest = self.bytes(self.link.offset, (self.size - self.link.offset) as usize)?.unwrap_or_default();
        Ok(rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1))
    }

    pub fn damage(&self, offset: u64, fault: &str) -> io::Error {
        damage(&self.path, offset, fault)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The header at a place, if it is sound. Its payload is not checked.
    pub fn header_at(&mut self, link: Link) -> io::Result<Option<FrameHeader>> {
        Ok(self.bytes(link.offset, FRAME_HEADER_BYTES)?.and_then(|bytes| link.header(bytes.first_chunk()?)))
    }

    /// `None` if the file ends first.
    fn bytes(&mut self, offset: u64, length: usize) -> io::Result<Option<&[u8]>> {
        let end = offset + length as u64;
        if end > self.size {
            return Ok(None);
        }
        if offset < self.window_offset || end > self.window_offset + self.window.len() as u64 {
            let ahead = if length < READ_AHEAD_BYTES / 4 && length != FRAME_HEADER_BYTES {
                READ_AHEAD_BYTES
            } else {
                length + 4096
            };
            self.window.resize(ahead.min((self.size - offset) as usize), 0);
            self.file.read(&mut self.window, offset)?;
            self.window_offset = offset;
        }
        Ok(Some(&self.window[(offset - self.window_offset) as usize..][..length]))
    }
}

/// Stored data that is not as it was written. What to do about it depends on whose directory it is.
#[derive(Debug)]
pub struct Damage {
    path: String,
    offset: u64,
    fault: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is damaged at offset {}: {}", self.path, self.offset, self.fault)
    }
}

impl std::error::Error for Damage {}

pub fn damage(path: &str, offset: u64, fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Damage { path: path.into(), offset, fault: fault.into() })
}
