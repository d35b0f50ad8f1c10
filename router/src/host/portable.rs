//! Changes one at a time, in their stored encoding or as JSON, for the tools that copy and salvage state.

use serde::Deserialize;

use super::erased::Loan;
use super::record::{self, ReplayError, STRUCTURE, encode};
use super::{Bodies, SnapshotWriter, Store, Structures};
use crate::{Body, Structure};

/// One change in its stored encoding.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub structure: &'static str,
    pub change: &'a [u8],
    pub body: Option<Body>,
}

/// The records of a frame, up to the first that cannot be read.
#[derive(Clone)]
pub struct Records<'s, 'a> {
    /// What follows the last record given.
    pub rest: &'a [u8],
    end_address: u64,
    structures: &'s Structures,
    position: Option<usize>,
}

impl<'a> Iterator for Records<'_, 'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let mut rest = self.rest;
        if rest.first() == Some(&STRUCTURE) {
            self.position = self.structures.position(record::take_structure(&mut rest).ok()?).ok();
        }
        let structure = &self.structures.0[self.position?];
        let body = record::take_body(&mut rest, self.end_address).ok()?;
        let change;
        (change, self.rest) = rest.split_at(structure.change_bytes(rest)?);
        Some(Record { structure: structure.name(), change, body })
    }
}

impl Structures {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|structure| structure.name())
    }

    /// Calls `visit` with each of the changes that rebuild the state.
    pub fn for_each_record(&self, visit: impl FnMut(Record<'_>)) {
        struct Visitor<F>(F);

        impl<F: FnMut(Record<'_>)> SnapshotWriter for Visitor<F> {
            fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
                self.0(Record { structure, change, body });
            }
        }

        self.save(&mut Visitor(visit));
    }

    /// Reads records that lie at `address`. To start within a frame, say which `structure` comes first.
    pub fn records<'a>(&self, records: &'a [u8], address: u64, structure: Option<&str>) -> Records<'_, 'a> {
        let position = structure.and_then(|name| self.position(name).ok());
        Records { rest: records, end_address: address + records.len() as u64, structures: self, position }
    }

    /// Applies a record that these structures, or a clone of them, have given.
    pub fn apply(&mut self, record: Record<'_>) {
        let position = self.position(record.structure).expect("one of these structures");
        self.0[position].apply_encoded(record.change, record.body);
    }

    /// See [`Structure::fault_in`]. `None` too for a change that cannot be read.
    pub fn fault_in(
        &mut self,
        structure: &str,
        change: &[u8],
        body: Option<(&[u8], &[u8])>,
    ) -> Option<&'static str> {
        let position = self.position(structure).ok()?;
        self.0[position].fault_in_encoded(change, body)
    }

    /// See [`Structure::skip_numbers`].
    pub fn skip_numbers(&mut self, count: u64) {
        self.0.iter_mut().for_each(|structure| structure.skip(count));
    }

    /// Appends the change as JSON. False if that would not read back as the very same change, as with an
    /// infinite number or borrowed bytes; what was appended is then of no use.
    pub fn change_to_json(&self, record: Record<'_>, output: &mut Vec<u8>) -> bool {
        let (Ok(position), start) = (self.position(record.structure), output.len()) else { return false };
        let structure = &self.0[position];
        structure.write_json(record.change, output).is_some()
            && str::from_utf8(&output[start..])
                .is_ok_and(|json| structure.read_json(json).is_ok_and(|again| again == record.change))
    }

    /// Gives the stored encoding.
    pub fn change_from_json(&self, structure: &str, json: &str) -> Result<Vec<u8>, String> {
        let position = self.position(structure).map_err(|error| error.to_string())?;
        self.0[position].read_json(json).map_err(|error| format!("its change cannot be read: {error}"))
    }
}

impl Store {
    /// Commits a change given in its stored encoding, with the label and data of its body if it has one.
    pub fn commit_encoded(
        &mut self,
        bodies: &mut dyn Bodies,
        structure: &str,
        change: &[u8],
        body: Option<(&[u8], &[u8])>,
    ) -> Result<(), ReplayError> {
        let position = self.structures.position(structure)?;
        let loan = Loan { position, ledger: &mut self.ledger, bodies };
        self.structures.0[position].commit_encoded(loan, change, body).ok_or(ReplayError::Malformed)
    }
}

pub(super) trait Portable {
    /// The length of the change at the front of `records`.
    fn change_bytes(&self, records: &[u8]) -> Option<usize>;
    fn apply_encoded(&mut self, change: &[u8], body: Option<Body>);
    fn commit_encoded<'a>(
        &'a mut self,
        loan: Loan<'a>,
        change: &[u8],
        body: Option<(&[u8], &[u8])>,
    ) -> Option<()>;
    fn fault_in_encoded(&mut self, change: &[u8], body: Option<(&[u8], &[u8])>) -> Option<&'static str>;
    fn write_json(&self, change: &[u8], output: &mut Vec<u8>) -> Option<()>;
    fn read_json(&self, json: &str) -> serde_json::Result<Vec<u8>>;
    fn skip(&mut self, count: u64);
}

impl<S: Structure> Portable for S {
    fn change_bytes(&self, records: &[u8]) -> Option<usize> {
        let mut rest = records;
        record::take::<S::Change<'_>>(&mut rest).ok().map(|_| records.len() - rest.len())
    }

    fn apply_encoded(&mut self, change: &[u8], body: Option<Body>) {
        self.apply(decode::<S>(change).expect("a change that was read or saved before"), body);
    }

    fn commit_encoded<'a>(
        &'a mut self,
        loan: Loan<'a>,
        change: &[u8],
        body: Option<(&[u8], &[u8])>,
    ) -> Option<()> {
        let change = decode::<S>(change)?;
        match body {
            Some((label, data)) => loan.to(self).commit_with(change, label, data),
            None => loan.to(self).commit(change),
        }
        Some(())
    }

    fn fault_in_encoded(&mut self, change: &[u8], body: Option<(&[u8], &[u8])>) -> Option<&'static str> {
        self.fault_in(&decode::<S>(change)?, body)
    }

    fn write_json(&self, change: &[u8], output: &mut Vec<u8>) -> Option<()> {
        serde_json::to_writer(output, &decode::<S>(change)?).ok()
    }

    fn read_json(&self, json: &str) -> serde_json::Result<Vec<u8>> {
        let mut encoded = Vec::with_capacity(json.len());
        match serde_json::from_str::<S::Change<'_>>(json) {
            Ok(change) => encode(&mut encoded, &change),
            // A `&str` cannot borrow from text that has escapes, but it can from a parsed value.
            Err(_) => {
                let value: serde_json::Value = serde_json::from_str(json)?;
                encode(&mut encoded, &S::Change::deserialize(&value)?);
            }
        }
        Ok(encoded)
    }

    fn skip(&mut self, count: u64) {
        self.skip_numbers(count);
    }
}

fn decode<S: Structure>(mut change: &[u8]) -> Option<S::Change<'_>> {
    record::take(&mut change).ok().filter(|_| change.is_empty())
}
