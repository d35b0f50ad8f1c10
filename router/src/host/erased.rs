//! Structures of different types, kept side by side.

use std::any::Any;
use std::marker::PhantomData;

use super::portable::Portable;
use super::record::{self, ReplayError};
use super::{Bodies, Ledger, SnapshotWriter};
use crate::{Durable, Footprint, Snapshot, Structure, Ticket, Time};

/// The structures that a server knows.
#[derive(Default)]
pub struct Structures(pub(super) Vec<Box<dyn Erased>>);

/// A copy of all state as it was at one moment.
pub type Frozen = Structures;

impl Structures {
    /// Adds a structure in its empty state.
    ///
    /// # Panics
    /// If one of that name is there already.
    pub fn with<S: Structure>(mut self, structure: S) -> Self {
        assert!(self.position(S::NAME).is_err(), "two structures are called {:?}", S::NAME);
        self.0.push(Box::new(structure));
        self
    }

    /// Applies the records of one frame, whose payload starts at `address`.
    pub fn replay(&mut self, mut records: &[u8], address: u64) -> Result<(), ReplayError> {
        let end_address = address + records.len() as u64;
        while !records.is_empty() {
            let position = self.position(record::take_structure(&mut records)?)?;
            self.0[position].replay(&mut records, end_address)?;
        }
        Ok(())
    }

    pub fn save(&self, writer: &mut dyn SnapshotWriter) {
        self.0.iter().for_each(|structure| structure.save(writer));
    }

    pub fn footprint(&self) -> Footprint {
        let mut total = Footprint::default();
        self.0.iter().for_each(|structure| total += structure.footprint());
        total
    }

    pub fn next_due(&self) -> Time {
        self.0.iter().map(|structure| structure.next_due()).min().unwrap_or(Time::NEVER)
    }

    pub(super) fn position(&self, name: &str) -> Result<usize, ReplayError> {
        let position = self.0.iter().position(|structure| structure.name() == name);
        position.ok_or_else(|| ReplayError::UnknownStructure(name.into()))
    }
}

impl Clone for Structures {
    fn clone(&self) -> Self {
        Structures(self.0.iter().map(|structure| structure.boxed_clone()).collect())
    }
}

/// What a [`Durable`] needs besides the structure itself.
pub(super) struct Loan<'a> {
    pub position: usize,
    pub ledger: &'a mut Ledger,
    pub bodies: &'a mut dyn Bodies,
}

impl<'a> Loan<'a> {
    pub fn to<S>(self, state: &'a mut S) -> Durable<'a, S> {
        Durable { state, position: self.position, ledger: self.ledger, bodies: self.bodies }
    }
}

pub(super) trait Erased: Any + Send + Portable {
    fn name(&self) -> &'static str;
    fn boxed_clone(&self) -> Box<dyn Erased>;
    fn replay(&mut self, records: &mut &[u8], end_address: u64) -> Result<(), ReplayError>;
    fn save(&self, writer: &mut dyn SnapshotWriter);
    fn footprint(&self) -> Footprint;
    fn next_due(&self) -> Time;
    fn tick<'a>(&'a mut self, loan: Loan<'a>);
    fn settle<'a>(&'a mut self, loan: Loan<'a>, tickets: &[Ticket], arrived: bool);
}

impl<S: Structure> Erased for S {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn boxed_clone(&self) -> Box<dyn Erased> {
        Box::new(self.clone())
    }

    fn replay(&mut self, records: &mut &[u8], end_address: u64) -> Result<(), ReplayError> {
        record::replay(self, records, end_address)
    }

    fn save(&self, writer: &mut dyn SnapshotWriter) {
        S::save(self, &mut Snapshot { writer, encoded: Vec::new(), structure: PhantomData });
    }

    fn footprint(&self) -> Footprint {
        S::footprint(self)
    }

    fn next_due(&self) -> Time {
        S::next_due(self)
    }

    fn tick<'a>(&'a mut self, loan: Loan<'a>) {
        S::tick(&mut loan.to(self));
    }

    fn settle<'a>(&'a mut self, loan: Loan<'a>, tickets: &[Ticket], arrived: bool) {
        S::settle(&mut loan.to(self), tickets, arrived);
    }
}
