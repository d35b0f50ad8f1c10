//! The records inside a frame of the log or of a snapshot. Each starts with a tag byte:
//!
//! | Tag | Then |
//! |---|---|
//! | 1 | the name of the structure that the following changes belong to |
//! | 2 | a change |
//! | 3 | label length, data length, checksum, label, data, and a change |
//! | 4 | label length, data length, the address of a body stored earlier, and a change |
//!
//! Everything but a body's checksum, label and data is in postcard's encoding.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Bodies;
use crate::{Body, Code, Contents, Refusal, Result, Structure};

pub(super) const STRUCTURE: u8 = 1;
const CHANGE: u8 = 2;
const CHANGE_WITH_BODY: u8 = 3;
const CHANGE_WITH_ADDRESS: u8 = 4;

/// The changes of the current turn: the payload of the next frame.
#[derive(Debug, Default)]
pub struct Batch {
    records: Vec<u8>,
    /// Where `records` will start in the log.
    address: u64,
    structure: Option<usize>,
}

impl Batch {
    pub fn records(&self) -> &[u8] {
        &self.records
    }

    /// Takes the records out, and goes on in `buffer` with a payload that will start at `address`.
    pub fn restart(&mut self, address: u64, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clear();
        std::mem::replace(self, Batch { records: buffer, address, structure: None }).records
    }

    pub(crate) fn change(&mut self, structure: &str, position: usize, change: &impl Serialize) {
        self.begin(structure, position, CHANGE);
        encode(&mut self.records, change);
    }

    #[inline(always)]
    pub(crate) fn change_with_body(
        &mut self,
        structure: &str,
        position: usize,
        change: &impl Serialize,
        label: &[u8],
        data: &[u8],
    ) -> Body {
        let label_bytes = u8::try_from(label.len()).expect("a label of at most 255 bytes");
        let data_bytes = u32::try_from(data.len()).expect("a body within --max-message");
        self.begin(structure, position, CHANGE_WITH_BODY);
        encode(&mut self.records, &(label_bytes, data_bytes));
        let body = Body::new(self.address + self.records.len() as u64, label_bytes, data_bytes);
        self.records.extend_from_slice(&checksum(body, label, data));
        self.records.extend_from_slice(label);
        self.records.extend_from_slice(data);
        encode(&mut self.records, change);
        body
    }

    pub(crate) fn change_with_address(
        &mut self,
        structure: &str,
        position: usize,
        change: &impl Serialize,
        body: Body,
    ) {
        self.begin(structure, position, CHANGE_WITH_ADDRESS);
        encode(&mut self.records, &(reference(body), change));
    }

    fn begin(&mut self, structure: &str, position: usize, tag: u8) {
        if self.structure.replace(position) != Some(position) {
            encode(&mut self.records, &(STRUCTURE, structure));
        }
        self.records.push(tag);
    }

    #[inline(always)]
    pub(crate) fn read(&self, body: Body, sealed: &mut dyn Bodies) -> Result<Contents> {
        let Some(start) = body.address().checked_sub(self.address) else { return read_body(body, sealed) };
        Ok(split(body, Bytes::copy_from_slice(&self.records[start as usize..][..body.stored_bytes()])))
    }
}

/// Reads a body of a sealed batch, and checks it.
#[inline(always)]
pub fn read_body(body: Body, bodies: &mut dyn Bodies) -> Result<Contents> {
    let fault = match bodies.fetch(body.address(), body.stored_bytes()) {
        Ok(stored) => {
            let (expected, rest) = stored.split_at(Body::CHECKSUM_BYTES);
            let (label, data) = rest.split_at(body.label_bytes().into());
            if checksum(body, label, data) == expected {
                return Ok(split(body, stored));
            }
            "fails its checksum".into()
        }
        Err(error) => format!("cannot be read ({error})"),
    };
    Err(damaged(&bodies.locate(body.address()), &fault))
}

#[cold]
fn damaged(place: &str, fault: &str) -> Refusal {
    Code::DAMAGED
        .because(format!("the body in {place} {fault}; stop the server and run `hopperq repair` (in a cluster, replace the leader instead)"))
}

#[inline(always)]
fn split(body: Body, mut stored: Bytes) -> Contents {
    bytes::Buf::advance(&mut stored, Body::CHECKSUM_BYTES);
    Contents { label: stored.split_to(body.label_bytes().into()), data: stored }
}

fn reference(body: Body) -> (u8, u32, u64) {
    (body.label_bytes(), body.data_bytes() as u32, body.address())
}

/// Seeded with the address, so that sound bytes from the wrong place do not pass.
#[inline(always)]
fn checksum(body: Body, label: &[u8], data: &[u8]) -> [u8; Body::CHECKSUM_BYTES] {
    (xxh3_64_with_seed(data, xxh3_64_with_seed(label, body.address())) as u32).to_le_bytes()
}

/// The payload of one frame of a snapshot.
#[derive(Debug, Default)]
pub struct SnapshotRecords {
    records: Vec<u8>,
    structure: &'static str,
}

impl SnapshotRecords {
    pub fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
        if std::mem::replace(&mut self.structure, structure) != structure {
            encode(&mut self.records, &(STRUCTURE, structure));
        }
        match body {
            None => self.records.push(CHANGE),
            Some(body) => encode(&mut self.records, &(CHANGE_WITH_ADDRESS, reference(body))),
        }
        self.records.extend_from_slice(change);
    }

    pub fn records(&self) -> &[u8] {
        &self.records
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.structure = "";
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReplayError {
    UnknownStructure(String),
    /// The bytes passed their checksum, yet are no record that this server knows.
    Malformed,
}

impl fmt::Display for ReplayError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownStructure(name) => write!(
                formatter,
                "it holds the structure {name:?}, which this server does not know; use the program that wrote it"
            ),
            Self::Malformed => formatter
                .write_str("it holds a record that this server cannot read; use the program that wrote it"),
        }
    }
}

/// Takes a structure's name off the front of `records`.
pub(super) fn take_structure<'a>(records: &mut &'a [u8]) -> Result<&'a str, ReplayError> {
    match take(records)? {
        (STRUCTURE, name) => Ok(name),
        _ => Err(ReplayError::Malformed),
    }
}

/// Applies changes from the front of `records` up to the next structure's name. The payload ends at `end_address`.
pub(super) fn replay<S: Structure>(
    state: &mut S,
    records: &mut &[u8],
    end_address: u64,
) -> Result<(), ReplayError> {
    while records.first().is_some_and(|&tag| tag != STRUCTURE) {
        let body = take_body(records, end_address)?;
        state.apply(take(records)?, body);
    }
    Ok(())
}

/// Takes all that comes before a change off the front of `records`.
#[inline(always)]
pub(super) fn take_body(records: &mut &[u8], end_address: u64) -> Result<Option<Body>, ReplayError> {
    match take(records)? {
        CHANGE => Ok(None),
        CHANGE_WITH_BODY => {
            let (label_bytes, data_bytes) = take(records)?;
            let body = Body::new(end_address - records.len() as u64, label_bytes, data_bytes);
            *records = records.get(body.stored_bytes()..).ok_or(ReplayError::Malformed)?;
            Ok(Some(body))
        }
        CHANGE_WITH_ADDRESS => {
            let (label_bytes, data_bytes, address) = take(records)?;
            Ok(Some(Body::new(address, label_bytes, data_bytes)))
        }
        _ => Err(ReplayError::Malformed),
    }
}

#[inline(always)]
pub(super) fn take<'a, T: Deserialize<'a>>(records: &mut &'a [u8]) -> Result<T, ReplayError> {
    // `take_from_bytes` is not inlined, and copies each change once more.
    let mut source = postcard::Deserializer::from_bytes(records);
    let value = T::deserialize(&mut source).map_err(|_| ReplayError::Malformed)?;
    *records = source.finalize().map_err(|_| ReplayError::Malformed)?;
    Ok(value)
}

#[inline(always)]
pub(crate) fn encode(buffer: &mut Vec<u8>, value: &impl Serialize) {
    postcard::serialize_with_flavor(value, Append(buffer)).expect("a change that postcard can hold");
}

/// Postcard's own adapters treat long and short runs alike, which shows on every push.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // A number's bytes were stored one by one just now, and a wider load of them would stall.
        if bytes.len() <= 10 {
            bytes.iter().for_each(|&byte| self.0.push(byte));
        } else {
            self.0.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
