//! The file operations that the journal needs, so that it can also run on a simulated disk.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// One flat directory.
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<DiskSpace>;
    /// How to show a file's name to people.
    fn path(&self, name: &str) -> String;

    /// The clock by which syncs are timed.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    /// Empties the file if it exists.
    Create,
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all the parts, one after another.
    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    /// Grows the file to `size`, claiming the disk space.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A data directory on the real file system.
pub struct Directory {
    path: PathBuf,
    /// Holds the lock, and stays open so that a sync never needs a new descriptor.
    handle: File,
}

impl Directory {
    /// Creates the directory if need be, and locks it against other servers.
    pub fn create(path: &Path) -> io::Result<Directory> {
        let missing: Vec<_> = std::path::absolute(path)?
            .ancestors()
            .take_while(|it| !it.exists())
            .map(Path::to_owned)
            .collect();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        for parent in missing.iter().filter_map(|created| created.parent()) {
            sync_path(parent)?;
        }
        Directory::lock(path)
    }

    /// Locks an existing directory against other servers.
    pub fn lock(path: &Path) -> io::Result<Directory> {
        let directory = Directory::unlocked(path)?;
        match directory.handle.try_lock() {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::ResourceBusy, "another hopperq is using it"))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn unlocked(path: &Path) -> io::Result<Directory> {
        Ok(Directory { path: path.to_owned(), handle: File::open(path)? })
    }
}

/// Makes a file, or the names in a directory, durable.
pub fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl Drop for Directory {
    /// Closing is not enough while a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        _ = self.handle.unlock();
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(mode != Mode::Read)
            .create(mode == Mode::Create)
            .truncate(mode == Mode::Create);
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot open {}: {error}", self.path(name)))
        };
        Ok(Box::new(options.mode(0o600).open(self.path.join(name)).map_err(named)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn space(&self) -> io::Result<DiskSpace> {
        let stats = rustix::fs::fstatvfs(&self.handle)?;
        Ok(DiskSpace {
            total_bytes: stats.f_blocks * stats.f_frsize,
            free_bytes: stats.f_bavail * stats.f_frsize,
        })
    }

    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, parts: &[&[u8]], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(self, rest, offset))?;
            IoSlice::advance_slices(&mut rest, written);
            offset += written as u64;
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size)?)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
