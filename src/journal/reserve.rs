//! Disk space set aside in a file, so that a backlog can drain even after someone else has filled the disk.

use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::disk::{Disk, DiskFile, Mode};
use super::files::RESERVE;
use crate::lock;

/// Released a little at a time, since whoever filled the disk may take what is freed.
const RELEASE_BYTES: u64 = 64 << 10;

pub struct Reserve {
    file: Mutex<Box<dyn DiskFile>>,
    bytes: AtomicU64,
}

impl Reserve {
    pub fn open(disk: &dyn Disk) -> io::Result<Reserve> {
        let file = disk.open(RESERVE, Mode::Write).or_else(|_| disk.open(RESERVE, Mode::Create))?;
        Ok(Reserve { bytes: file.size()?.into(), file: Mutex::new(file) })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn resize(&self, bytes: u64) -> io::Result<()> {
        let file = lock(&self.file);
        let resized = if bytes > self.bytes() { file.allocate(bytes) } else { file.truncate(bytes) };
        match resized {
            Err(error) if is_full(&error) => return file.truncate(self.bytes()),
            // A file system that cannot set space aside still has it kept free by admission.
            Err(error) if error.kind() == ErrorKind::Unsupported => file.truncate(bytes)?,
            other => other?,
        }
        self.bytes.store(bytes, Relaxed);
        Ok(())
    }

    /// Runs a write that may be repeated, giving up space for it until only `keep_bytes` remain.
    pub fn spend<T>(&self, keep_bytes: u64, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match write() {
                Err(error) if is_full(&error) && self.bytes() > keep_bytes => {
                    self.resize(self.bytes().saturating_sub(RELEASE_BYTES).max(keep_bytes))?;
                }
                outcome => return outcome,
            }
        }
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
