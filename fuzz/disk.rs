//! A data directory in memory.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use hopperq::journal::disk::{Disk, DiskFile, DiskSpace, Mode};

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Memory(Mutex<BTreeMap<String, File>>);

#[derive(Clone, Default)]
struct File(Arc<Mutex<Vec<u8>>>);

impl Memory {
    pub fn holding(files: &Files) -> Arc<Memory> {
        let files = files.iter().map(|(name, bytes)| (name.clone(), File(Arc::new(bytes.clone().into()))));
        Arc::new(Memory(Mutex::new(files.collect())))
    }

    pub fn empty() -> Arc<Memory> {
        Memory::holding(&Files::new())
    }

    pub fn files(&self) -> Files {
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|(name, file)| (name.clone(), file.0.lock().unwrap().clone()))
            .collect()
    }
}

impl Disk for Memory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        let mut files = self.0.lock().unwrap();
        if mode == Mode::Create {
            files.insert(name.into(), File::default());
        }
        Ok(Box::new(files.get(name).ok_or(ErrorKind::NotFound)?.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.lock().unwrap();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// Small, so that few zeros are written ahead of the log.
    fn space(&self) -> io::Result<DiskSpace> {
        Ok(DiskSpace { total_bytes: 256 << 10, free_bytes: 256 << 10 })
    }

    fn path(&self, name: &str) -> String {
        name.into()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.0.lock().unwrap().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let mut bytes = self.0.lock().unwrap();
        let mut cursor = io::Cursor::new(&mut *bytes);
        cursor.set_position(offset);
        parts.iter().try_for_each(|part| io::Write::write_all(&mut cursor, part))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.truncate(size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.lock().unwrap().resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
