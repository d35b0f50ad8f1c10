//! A small disk that remembers how it stood before each step, and that can fill up and fail.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hopperq::journal::disk::{Disk, DiskFile, DiskSpace, Mode};

use crate::image::{Edit, Image, Inode, Naming};
use crate::random::Random;

const BLOCK_BYTES: usize = 64;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

pub struct State {
    pub image: Image,
    /// How many steps have changed the disk, and the image before each of the latest, by that count.
    pub steps: u64,
    pub moments: Vec<(u64, Image)>,
    pub total_bytes: usize,
    /// Taken by another program.
    pub foreign_bytes: usize,
    /// Makes one of the next syncs fail, and decides what it leaves.
    pub coming_failure: Option<Random>,
    pub has_failed: bool,
    pub sync_time: Duration,
    clock: Instant,
}

struct Handle(SimulatedDisk, Inode);

impl SimulatedDisk {
    pub fn new(image: Image, total_bytes: usize) -> SimulatedDisk {
        SimulatedDisk(Arc::new(Mutex::new(State {
            image,
            steps: 0,
            moments: Vec::new(),
            total_bytes,
            foreign_bytes: 0,
            coming_failure: None,
            has_failed: false,
            sync_time: Duration::ZERO,
            clock: Instant::now(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn take_moments(&self) -> Vec<(u64, Image)> {
        std::mem::take(&mut self.state().moments)
    }

    fn step(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let moment = (state.steps, state.image.clone());
        state.moments.push(moment);
        state.steps += 1;
        state
    }
}

impl State {
    pub fn used_bytes(&self) -> usize {
        self.image.names.values().map(|&inode| self.file_bytes(inode)).sum()
    }

    pub fn free_bytes(&self) -> usize {
        self.total_bytes.saturating_sub(self.foreign_bytes + self.used_bytes()) / BLOCK_BYTES * BLOCK_BYTES
    }

    fn file_bytes(&self, inode: Inode) -> usize {
        self.image.contents(inode).len().next_multiple_of(BLOCK_BYTES)
    }

    fn largest_size(&self, inode: Inode) -> usize {
        self.file_bytes(inode) + self.free_bytes()
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.image.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    /// Syncs a file, or else the directory.
    fn sync(&mut self, inode: Option<Inode>) -> io::Result<()> {
        self.clock += self.sync_time;
        if let Some(random) = self.coming_failure.take_if(|random| random.one_in(2)) {
            self.has_failed = true;
            inode.inspect(|&inode| self.image.fail_sync(inode, &random));
            return Err(io::Error::other("the disk failed"));
        }
        match inode {
            Some(inode) => self.image.sync(inode),
            None => self.image.sync_names(),
        }
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().image.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        let existing = self.state().inode(name);
        let inode = match (mode, existing) {
            (Mode::Create, Err(_)) => self.step().image.create(name),
            (Mode::Create, Ok(inode)) => {
                self.step().image.edit(inode, Edit::Resize(0));
                inode
            }
            (_, existing) => existing?,
        };
        Ok(Box::new(Handle(self.clone(), inode)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let inode = self.state().inode(from)?;
        self.step().image.rename(Naming { from: Some(from.into()), to: Some((to.into(), inode)) });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().inode(name)?;
        self.step().image.rename(Naming { from: Some(name.into()), to: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.step().sync(None)
    }

    fn space(&self) -> io::Result<DiskSpace> {
        let state = self.state();
        Ok(DiskSpace { total_bytes: state.total_bytes as u64, free_bytes: state.free_bytes() as u64 })
    }

    fn path(&self, name: &str) -> String {
        name.into()
    }

    fn now(&self) -> Instant {
        self.state().clock
    }
}

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.state().image.contents(self.1).len() as u64)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (state, offset) = (self.0.state(), offset as usize);
        let bytes = state.image.contents(self.1).get(offset..offset + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let (mut state, mut bytes, offset) = (self.0.step(), parts.concat(), offset as usize);
        let room = state.largest_size(self.1).saturating_sub(offset);
        let fits = bytes.len() <= room;
        bytes.truncate(room);
        if !bytes.is_empty() {
            state.image.edit(self.1, Edit::Write(offset, bytes));
        }
        fits.then_some(()).ok_or(ErrorKind::StorageFull.into())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        if size as usize > self.0.state().largest_size(self.1) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.truncate(size.max(self.size()?))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.step().image.edit(self.1, Edit::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.step().sync(Some(self.1))
    }
}
