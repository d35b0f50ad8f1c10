//! What a directory holds: in the page cache, on the disk itself, and on its way between them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::random::Random;

pub type Inode = usize;

#[derive(Clone, Default)]
pub struct Image {
    pub names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    unsynced_namings: Vec<Naming>,
    files: BTreeMap<Inode, Arc<File>>,
}

/// A creation, a removal, or with both parts a rename. It reaches the disk whole or not at all.
#[derive(Clone)]
pub struct Naming {
    pub from: Option<String>,
    pub to: Option<(String, Inode)>,
}

#[derive(Clone, Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Edit>,
}

#[derive(Clone)]
pub enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Image {
    pub fn create(&mut self, name: &str) -> Inode {
        let inode = self.files.last_key_value().map_or(0, |(last, _)| last + 1);
        self.files.insert(inode, Arc::default());
        self.rename(Naming { from: None, to: Some((name.into(), inode)) });
        inode
    }

    pub fn rename(&mut self, naming: Naming) {
        naming.apply(&mut self.names);
        self.unsynced_namings.push(naming);
    }

    pub fn sync_names(&mut self) {
        self.synced_names = self.names.clone();
        self.unsynced_namings.clear();
        self.files.retain(|inode, _| self.names.values().any(|named| named == inode));
    }

    pub fn contents(&self, inode: Inode) -> &[u8] {
        &self.files[&inode].cached
    }

    pub fn edit(&mut self, inode: Inode, edit: Edit) {
        let file = self.file(inode);
        edit.apply(&mut file.cached);
        file.unsynced.push(edit);
    }

    pub fn sync(&mut self, inode: Inode) {
        let file = self.file(inode);
        file.unsynced.drain(..).for_each(|edit| edit.apply(&mut file.synced));
    }

    /// As on Linux, what could not be written stays readable in the cache, and no later sync writes it.
    pub fn fail_sync(&mut self, inode: Inode, random: &Random) {
        let file = self.file(inode);
        file.synced = file.after_power_cut(random);
        file.unsynced = vec![Edit::Resize(file.cached.len())];
    }

    /// Keeps any subset of what was not synced.
    pub fn after_power_cut(&self, random: &Random) -> Image {
        let mut names = self.synced_names.clone();
        self.unsynced_namings.iter().filter(|_| random.one_in(2)).for_each(|naming| naming.apply(&mut names));
        let survivor = |&inode: &Inode| {
            let contents = self.files[&inode].after_power_cut(random);
            (inode, Arc::new(File { cached: contents.clone(), synced: contents, unsynced: Vec::new() }))
        };
        let files = names.values().map(survivor).collect();
        Image { synced_names: names.clone(), names, unsynced_namings: Vec::new(), files }
    }

    pub fn flip_bit(&mut self, inode: Inode, bit: usize) {
        self.file(inode).cached[bit / 8] ^= 1 << (bit % 8);
    }

    fn file(&mut self, inode: Inode) -> &mut File {
        Arc::make_mut(self.files.get_mut(&inode).expect("a removed file is still in use"))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self
            .names
            .iter()
            .map(|(name, &inode)| (name.trim_start_matches('0'), self.contents(inode).len()));
        formatter.debug_map().entries(sizes).finish()
    }
}

impl Naming {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        names.extend(self.to.clone());
    }
}

impl Edit {
    fn apply(&self, contents: &mut Vec<u8>) {
        match self {
            Edit::Write(offset, bytes) => overwrite(contents, *offset, bytes),
            Edit::Resize(size) => contents.resize(*size, 0),
        }
    }
}

impl File {
    /// Each edit is dropped, kept or torn, whatever became of those before it.
    fn after_power_cut(&self, random: &Random) -> Vec<u8> {
        let mut contents = self.synced.clone();
        for edit in &self.unsynced {
            match (edit, random.within(0..4)) {
                (_, 0) => {}
                (Edit::Write(offset, bytes), 1) => {
                    overwrite(&mut contents, *offset, &bytes[..random.within(0..bytes.len() + 1)]);
                }
                (Edit::Write(offset, bytes), 2) => tear(&mut contents, *offset, bytes, random),
                _ => edit.apply(&mut contents),
            }
        }
        contents
    }
}

/// Some pieces arrive, some do not, and in some the bytes that were to change are garbled.
fn tear(contents: &mut Vec<u8>, offset: usize, bytes: &[u8], random: &Random) {
    let piece_bytes = random.pick(&[7, 64, 512]);
    for (number, piece) in bytes.chunks(piece_bytes).enumerate() {
        let offset = offset + number * piece_bytes;
        match random.within(0..8) {
            0 => {}
            1 => {
                let garble =
                    |(at, &new)| if contents.get(at) == Some(&new) { new } else { random.number() as u8 };
                let garbled: Vec<_> = (offset..).zip(piece).map(garble).collect();
                overwrite(contents, offset, &garbled);
            }
            _ => overwrite(contents, offset, piece),
        }
    }
}

fn overwrite(contents: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    contents.resize(contents.len().max(offset + bytes.len()), 0);
    contents[offset..][..bytes.len()].copy_from_slice(bytes);
}
