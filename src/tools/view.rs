//! A data directory as it was at one moment, whatever a running server does to it afterwards.
//!
//! The journal only appends to its last segment, and an open file outlives its removal. So it is enough to
//! open every file, and to ignore what is added to the log from then on.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use crate::journal::disk::{Disk, DiskFile, DiskSpace, Mode};
use crate::journal::files::{self, SNAPSHOT};
use crate::journal::frame::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileKind, FrameKind, Link};
use crate::journal::reader::FrameReader;
use crate::lock;

/// An attempt fails only if the server makes a file during it, and takes less time than making one.
const ATTEMPTS: usize = 1000;

/// Changes made through it stay in memory, which is how a repair mends what it reads.
pub struct View {
    disk: Arc<dyn Disk>,
    files: Mutex<BTreeMap<String, Held>>,
}

#[derive(Clone)]
struct Held(Arc<Mutex<Overlay>>);

struct Overlay {
    file: Box<dyn DiskFile>,
    /// Its name on the disk.
    name: String,
    max_size: u64,
    patches: BTreeMap<u64, u8>,
}

impl View {
    /// Holds all that was acknowledged before this call. Also says where an unfinished write was ignored.
    pub fn pin(disk: Arc<dyn Disk>) -> io::Result<(Arc<View>, Option<String>)> {
        let view = View { disk, files: Mutex::default() };
        for _ in 0..ATTEMPTS {
            // Whatever the snapshot needs is held already, or else it or its successor shows up as new.
            view.hold(SNAPSHOT)?;
            let new = view.new_files()?;
            new.iter().try_for_each(|name| view.hold(name))?;
            if new.is_empty() {
                match view.fix_end_of_log() {
                    // The server trimmed the segment as it was being read.
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                    outcome => return outcome.map(|unfinished| (Arc::new(view), unfinished)),
                }
            }
        }
        Err(io::Error::other("the data directory changes too quickly to be read; raise --snapshot-every"))
    }

    /// Where each segment starts, in order.
    pub fn segments(&self) -> Vec<u64> {
        lock(&self.files).keys().filter_map(|name| files::segment_address(name)).collect()
    }

    pub fn size(&self, name: &str) -> io::Result<u64> {
        self.open(name, Mode::Read)?.size()
    }

    fn hold(&self, name: &str) -> io::Result<()> {
        match self.disk.open(name, Mode::Read) {
            Ok(file) => {
                let overlay =
                    Overlay { file, name: name.into(), max_size: u64::MAX, patches: BTreeMap::new() };
                lock(&self.files).insert(name.into(), Held(Arc::new(Mutex::new(overlay))));
                Ok(())
            }
            Err(_) if !self.disk.list()?.iter().any(|listed| listed == name) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn new_files(&self) -> io::Result<Vec<String>> {
        let (mut names, held) = (self.disk.list()?, lock(&self.files));
        names.retain(|name| files::is_body_file(name) && !held.contains_key(name));
        Ok(names)
    }

    fn fix_end_of_log(&self) -> io::Result<Option<String>> {
        let snapshot = FrameReader::open(self, SNAPSHOT, FileKind::Snapshot);
        let covered = snapshot.map_or(0, |reader| reader.header.address);
        let starts = self.segments().into_iter().filter(|&start| start >= covered);
        let mut names = starts.rev().map(files::segment_name);
        let Some(last) = names.next() else { return Ok(None) };
        if self.size(&last)? > FILE_HEADER_BYTES as u64 {
            return self.fix_end(&last, true);
        }
        // A roll may be under way, with the segment before still to be sealed.
        let unfinished = names.next().map_or(Ok(None), |previous| self.fix_end(&previous, false))?;
        self.open(&last, Mode::Write)?.truncate(FILE_HEADER_BYTES as u64)?;
        Ok(unfinished)
    }

    /// Cuts a segment where its frames end now, unless that would hide damage from recovery.
    fn fix_end(&self, name: &str, is_last: bool) -> io::Result<Option<String>> {
        let mut reader = match FrameReader::open(self, name, FileKind::Segment) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Unsupported) => {
                return Ok(None);
            }
            opened => opened?,
        };
        let (end, ending) = loop {
            let link = reader.link;
            match reader.next_frame()?.map(|(header, payload)| (header.kind, payload.len())) {
                Some((FrameKind::Changes, _)) => {}
                other => break (link, other),
            }
        };
        let mut unfinished = None;
        let is_harmless = match ending {
            Some((FrameKind::Seal, _)) => is_last && !self.new_files()?.is_empty(),
            // Either it was written a moment ago, after the frame that belongs here, or that frame is broken.
            _ if reader.find_header(end.offset + 1)?.is_some() => {
                let mut again = FrameReader::open(self, name, FileKind::Segment)?;
                again.link = end;
                again.next_frame()?.is_some_and(|(header, _)| header.kind == FrameKind::Changes)
            }
            Some((_, payload_bytes)) => payload_bytes == 0,
            None => {
                let is_torn = reader.leftover_bytes()? > 0;
                unfinished = is_torn.then(|| format!("{} at offset {}", self.path(name), end.offset));
                true
            }
        };
        if is_harmless {
            freeze(&*self.open(name, Mode::Write)?, end)?;
        }
        Ok(unfinished)
    }
}

/// Ends a file with the header at `end` as it is now, since that may be all that shows earlier damage.
/// A seal there is new, and leads to a segment that is not held.
fn freeze(file: &dyn DiskFile, end: Link) -> io::Result<()> {
    let mut bytes = vec![0; FRAME_HEADER_BYTES.min(file.size()?.saturating_sub(end.offset) as usize)];
    file.read(&mut bytes, end.offset)?;
    if bytes.first_chunk().and_then(|bytes| end.header(bytes)).is_some_and(|it| it.kind == FrameKind::Seal) {
        bytes.fill(0);
    }
    file.write(&[&bytes], end.offset)?;
    file.truncate(end.offset + bytes.len() as u64)
}

impl Disk for View {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(lock(&self.files).keys().cloned().collect())
    }

    fn open(&self, name: &str, _mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(lock(&self.files).get(name).ok_or(ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = lock(&self.files);
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        lock(&self.files).remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn space(&self) -> io::Result<DiskSpace> {
        self.disk.space()
    }

    fn path(&self, name: &str) -> String {
        match lock(&self.files).get(name) {
            Some(held) => self.disk.path(&lock(&held.0).name),
            None => self.disk.path(name),
        }
    }
}

impl DiskFile for Held {
    fn size(&self) -> io::Result<u64> {
        let overlay = lock(&self.0);
        Ok(overlay.file.size()?.min(overlay.max_size))
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let overlay = lock(&self.0);
        overlay.file.read(buffer, offset)?;
        for (patched, byte) in overlay.patches.range(offset..offset + buffer.len() as u64) {
            buffer[(patched - offset) as usize] = *byte;
        }
        Ok(())
    }

    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        lock(&self.0).patches.extend((offset..).zip(parts.concat()));
        Ok(())
    }

    fn allocate(&self, _size: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        lock(&self.0).max_size = size;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
