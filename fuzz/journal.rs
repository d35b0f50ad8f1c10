//! The log and the snapshot. An input is four bytes that say what to damage, then frames: each a byte of
//! flags, a length and a payload. They are written with true checksums, so the parsers see the payloads.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hopperq::journal::frame::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FileHeader, FileKind, FrameKind, Link, Stamp,
};
use hopperq::journal::{Config, Journal};
use hopperq::router::Time;
use hopperq::router::host::Store;
use hopperq::tools::{Checks, examine};

use crate::disk::{Files, Memory};
use crate::dump::{assert_round_trip, dump, restore};
use crate::protocols::NothingSealed;
use crate::structures;

const SALT: u64 = 7;
/// Long enough to mend a byte near the start of a frame.
const PATIENCE: Duration = Duration::from_micros(200);

/// A file being written.
struct Forged {
    header: FileHeader,
    link: Link,
    bytes: Vec<u8>,
}

impl Forged {
    fn new(kind: FileKind, salt: u64, address: u64) -> Forged {
        let header = FileHeader { kind, salt, address };
        Forged { header, link: header.first_link(), bytes: header.encode().into() }
    }

    fn add(&mut self, kind: FrameKind, index: u64, synced: u64, payload: &[u8]) {
        let header;
        (header, self.link) = self.link.frame(kind, Stamp { index, term: 0, time: Time(1) }, synced, payload);
        self.bytes.extend(header.iter().chain(payload));
    }

    /// Where a segment's next frame lies in the log.
    fn address(&self) -> u64 {
        self.header.address + self.link.offset - FILE_HEADER_BYTES as u64
    }

    fn store(self, files: &mut Files) {
        let name = match self.header.kind {
            FileKind::Segment => format!("{:020}.log", self.header.address),
            FileKind::Pack => format!("{:020}-1.bodies", self.header.address),
            FileKind::Snapshot => "snapshot".into(),
        };
        files.insert(name, self.bytes);
    }
}

pub fn log(input: &[u8]) {
    let Some((&damage, input)) = input.split_first_chunk() else { return };
    let disk = Memory::empty();
    start(&disk).expect("an empty directory");
    let mut files = disk.files();
    let (mut segment, mut index) = (Forged::new(FileKind::Segment, SALT, 0), 0);
    for (flags, payload) in frames(input) {
        let synced = if flags & 8 == 0 { index } else { 0 };
        match flags & 7 {
            0 | 1 => {
                index += 1;
                let payload = with_true_bodies(payload, segment.address() + FRAME_HEADER_BYTES as u64);
                segment.add(FrameKind::Changes, index, synced, &payload);
            }
            2 | 3 => {
                index += u64::from(flags & 1) + 1;
                segment.add(FrameKind::Changes, index, synced, payload);
            }
            4 | 5 => {
                let next = Forged::new(FileKind::Segment, SALT, segment.address());
                segment.add(
                    if flags & 1 == 0 { FrameKind::Seal } else { FrameKind::Mark },
                    index,
                    synced,
                    payload,
                );
                std::mem::replace(&mut segment, next).store(&mut files);
            }
            6 => segment.add(FrameKind::Manifest, index, synced, payload),
            _ => segment.bytes.extend(payload),
        }
    }
    segment.add(FrameKind::Mark, index, index, b"");
    segment.store(&mut files);
    judge(files, damage, frames(input).all(|(flags, _)| flags & 7 <= 1));
}

pub fn snapshot(input: &[u8]) {
    /// A log of real messages for the snapshot to point into, and a true snapshot of them.
    static BASE: LazyLock<Files> =
        LazyLock::new(|| restore(include_bytes!("seeds/dump/queues"), Checks::Ignore).unwrap().files());
    let Some((&damage, input)) = input.split_first_chunk() else { return };
    let mut files = BASE.clone();
    let header =
        FileHeader::decode(files["snapshot"].first_chunk().unwrap(), FileKind::Snapshot).unwrap().unwrap();
    let mut snapshot = Forged::new(FileKind::Snapshot, header.salt, header.address);
    for (flags, payload) in frames(input) {
        match flags & 7 {
            0..=4 => snapshot.add(FrameKind::Changes, 1, 1, payload),
            5 => snapshot.add(FrameKind::Manifest, 1, 1, payload),
            6 => {
                let mut pack = Forged::new(FileKind::Pack, header.salt, (flags >> 3).into());
                pack.add(FrameKind::Extents, 0, 0, payload);
                pack.bytes.extend(&files.first_key_value().unwrap().1[FILE_HEADER_BYTES..]);
                pack.store(&mut files);
            }
            _ => snapshot.bytes.extend(payload),
        }
    }
    // Generation 1, the stamp, and one segment.
    let manifest = (1_u64, [1_u64, 0, 1], vec![(0_u64, header.address, None::<u64>)]);
    snapshot.add(FrameKind::Manifest, 1, 1, &postcard::to_stdvec(&manifest).unwrap());
    snapshot.store(&mut files);
    judge(files, damage, frames(input).all(|(flags, _)| flags & 7 <= 4));
}

fn frames(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([flags, length], rest) = input.split_first_chunk()?;
        let payload;
        (payload, input) = rest.split_at(rest.len().min((*length).into()));
        Some((*flags, payload))
    })
}

/// The same records, with bodies that pass their own checksums at `address`.
fn with_true_bodies(payload: &[u8], address: u64) -> Vec<u8> {
    let (mut store, empty) = (Store::new(structures(), 0), structures());
    store.ledger.batch.restart(address, Vec::new());
    let mut records = empty.records(payload, 0, None);
    for record in &mut records {
        let data =
            record.body.and_then(|body| payload.get(body.address() as usize + 4..)?.get(..body.data_bytes()));
        let body = data.map(|data| (&b""[..], data));
        store.commit_encoded(&mut NothingSealed, record.structure, record.change, body).unwrap();
    }
    [store.ledger.batch.records(), records.rest].concat()
}

/// Damages one file, or none, and then holds the server and the tools to their promises.
/// `is_tidy` says that the files are laid out as a server would leave them.
fn judge(mut files: Files, [how, file, high, low]: [u8; 4], is_tidy: bool) {
    let before = dump(Memory::holding(&files));
    files.retain(|_, bytes| !bytes.is_empty());
    let name = files.keys().nth(usize::from(file) % files.len()).unwrap().clone();
    let bytes = files.get_mut(&name).unwrap();
    let offset = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
    match how & 7 {
        1 | 2 => bytes[offset] ^= 1 << (how >> 5),
        3 => bytes[offset..].iter_mut().take((how >> 1).into()).for_each(|byte| *byte = 0),
        4 => bytes.truncate(offset),
        5 => drop(files.remove(&name)),
        _ => {}
    }

    let (after, served) = (dump(Memory::holding(&files)), Memory::holding(&files));
    if let (Ok(before), Ok(after), 1 | 2, true) = (&before, &after, how & 7, is_tidy) {
        assert_eq!(before, after, "a flipped bit went unnoticed");
    }
    let has_data =
        after.as_ref().err().is_none_or(|error| !error.to_string().contains("holds no hopperq data"));
    match start(&served) {
        Err(refusal) => assert!(after.is_err(), "dump accepts what the server refuses: {refusal}"),
        Ok(()) if has_data => {
            start(&served).expect("a second start");
            assert_eq!(after.as_ref().ok(), dump(served).ok().as_ref(), "a start changed the state");
        }
        Ok(()) => {}
    }

    let original = Memory::holding(&files);
    let mut examination = match examine(original.clone(), structures(), PATIENCE) {
        Ok(examination) => examination,
        Err(error) => return assert!(error.kind() == io::ErrorKind::Unsupported || !has_data, "{error}"),
    };
    assert!(after.is_ok() || !examination.findings.is_empty(), "check accepts what dump refuses");
    let repaired = Memory::empty();
    examination.rebuild(repaired.clone()).expect("a repair");
    assert!(original.files() == files, "the original was changed");
    let findings = examine(repaired.clone(), structures(), PATIENCE).unwrap().findings;
    assert!(findings.is_empty(), "after a repair: {findings:?}");
    assert_round_trip(&dump(repaired).unwrap(), offset);
}

fn start(disk: &Arc<Memory>) -> io::Result<()> {
    let mut store = Store::new(structures(), 0);
    store.stopping = true;
    Journal::open(disk.clone(), Config::default(), &mut store, SALT)?.close(&mut store)
}
