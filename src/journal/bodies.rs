//! Reading bodies back, with a small cache that follows the readers of backlogs.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hopperq_router::host::Bodies;

use super::disk::{Disk, DiskFile, Mode};
use super::files::{BodyFile, position_of};

pub const OPEN_FILES: usize = 8;
const CACHED_BLOCKS: usize = 16;
/// A read that follows no other costs the same up to about a page.
const FIRST_READ_BYTES: usize = 2 << 10;
const LONGEST_READ_BYTES: usize = 64 << 10;

pub struct BodyReader {
    disk: Arc<dyn Disk>,
    /// In order of address. The last is the segment being written.
    pub(super) files: Vec<BodyFile>,
    /// Payloads that may not be in their file yet, by address.
    pub(super) unwritten: VecDeque<(u64, Bytes)>,
    /// The most recently used first.
    blocks: VecDeque<(u64, Bytes)>,
    open: VecDeque<(u64, Box<dyn DiskFile>)>,
}

impl BodyReader {
    pub fn new(disk: Arc<dyn Disk>, files: Vec<BodyFile>) -> BodyReader {
        BodyReader { disk, files, unwritten: VecDeque::new(), blocks: VecDeque::new(), open: VecDeque::new() }
    }

    /// Replaces the files that lie before `address`, and gives those no longer used.
    pub(super) fn replace_files(&mut self, address: u64, files: Vec<BodyFile>) -> Vec<BodyFile> {
        self.open.clear();
        self.blocks.clear();
        let kept: std::collections::HashSet<_> = files.iter().map(BodyFile::name).collect();
        let covered = self.files.partition_point(|file| file.start < address);
        self.files.splice(..covered, files).filter(|file| !kept.contains(&file.name())).collect()
    }

    #[inline(never)]
    fn read_block(&mut self, address: u64, length: usize) -> io::Result<Bytes> {
        if length > LONGEST_READ_BYTES / 2 {
            return self.read(address, length, length);
        }
        // A read near the end of a block is its reader moving on, so it replaces that block with a longer one.
        let is_near = |(start, block): &(u64, Bytes)| {
            (*start..start + (block.len() + FIRST_READ_BYTES) as u64).contains(&address)
        };
        let passed = self.blocks.iter().position(is_near).and_then(|position| self.blocks.remove(position));
        let wanted = passed.map_or(FIRST_READ_BYTES, |(_, block)| (block.len() * 4).min(LONGEST_READ_BYTES));
        let block = self.read(address, length, wanted)?;
        self.blocks.truncate(CACHED_BLOCKS - 1);
        self.blocks.push_front((address, block.clone()));
        Ok(block.slice(..length))
    }

    /// Reads at least `length` bytes, and up to `wanted` if they lie together.
    fn read(&mut self, address: u64, length: usize, wanted: usize) -> io::Result<Bytes> {
        let file = position_of(&self.files, address).map(|position| &self.files[position]);
        let place =
            file.and_then(|file| file.locate(address)).filter(|(_, available)| *available >= length as u64);
        let (file, (offset, available)) =
            file.zip(place).ok_or_else(|| io::Error::other("no file holds it"))?;
        let written = self.unwritten.front().map_or(u64::MAX, |(start, _)| {
            (start - super::frame::FRAME_HEADER_BYTES as u64).saturating_sub(address)
        });
        let handle = match self.open.iter().position(|(start, _)| *start == file.start) {
            Some(position) => self.open.remove(position).expect("just found"),
            None => {
                self.open.truncate(OPEN_FILES - 1);
                (file.start, self.disk.open(&file.name(), Mode::Read)?)
            }
        };
        let mut block = vec![0; (wanted as u64).min(available).min(written).max(length as u64) as usize];
        let outcome = handle.1.read(&mut block, offset);
        self.open.push_front(handle);
        outcome.map(|()| block.into())
    }
}

impl Bodies for BodyReader {
    fn fetch(&mut self, address: u64, length: usize) -> io::Result<Bytes> {
        if self.unwritten.front().is_some_and(|(start, _)| *start <= address) {
            let position = self.unwritten.partition_point(|(start, _)| *start <= address) - 1;
            return slice(&self.unwritten[position], address, length)
                .ok_or_else(|| io::Error::other("no frame holds it"));
        }
        if let Some(found) = self.blocks.iter().find_map(|block| slice(block, address, length)) {
            return Ok(found);
        }
        self.read_block(address, length)
    }

    fn locate(&self, address: u64) -> String {
        let file = position_of(&self.files, address).map(|position| &self.files[position]);
        match file.and_then(|file| Some((file.name(), file.locate(address)?.0))) {
            Some((name, offset)) => format!("{name} at offset {offset}"),
            None => format!("the log at address {address}"),
        }
    }
}

#[inline]
fn slice((start, block): &(u64, Bytes), address: u64, length: usize) -> Option<Bytes> {
    let from = usize::try_from(address.checked_sub(*start)?).ok()?;
    (from + length <= block.len()).then(|| block.slice(from..from + length))
}
