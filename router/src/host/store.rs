use std::any::Any;

use xxhash_rust::xxh3::xxh3_64;

use super::erased::Loan;
use super::{Batch, Bodies, Cluster, Delivery, Figures, Peer, Signal, Standing, Structures};
use crate::access::Tokens;
use crate::{Code, Context, Durable, Key, Refusal, Result, Structure, Time};

/// All that connections share. The server keeps the public fields up to date.
pub struct Store {
    pub structures: Structures,
    pub ledger: Ledger,
    pub tokens: Tokens,
    pub saves: Saves,
    pub figures: Figures,
    pub wall_clock: Time,
    pub max_message: usize,
    pub max_buffered: usize,
    /// Connections hold as much unfinished input as they may.
    pub crowded: bool,
    pub stopping: bool,
    pub standing: Standing,
    /// `None` on a single node.
    pub cluster: Option<Cluster>,
    memory: Vec<Box<dyn Any>>,
    stand_in: Option<Box<dyn Any>>,
    random_state: u64,
}

/// What a structure writes to, and what it may spend.
#[derive(Debug, Default)]
pub struct Ledger {
    pub now: Time,
    pub batch: Batch,
    pub room: Room,
    pub signals: Vec<Signal>,
    pub deliveries: Vec<Delivery>,
}

/// How much the state may still grow.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    /// The disk's reserve is spent too: a larger state could not be snapshotted.
    pub is_exhausted: bool,
}

/// Snapshots that clients ask for, counted so that each can wait for one that began after it asked.
#[derive(Debug, Default)]
pub struct Saves {
    pub wanted: bool,
    pub started: u64,
    pub finished: u64,
    /// Why the last one failed, if it did.
    pub failure: Option<Refusal>,
}

impl Default for Room {
    fn default() -> Self {
        Room { disk_bytes: u64::MAX, memory_bytes: u64::MAX, is_exhausted: false }
    }
}

impl Room {
    pub(crate) fn check(&self, disk_bytes: u64, memory_bytes: u64) -> Result<()> {
        if disk_bytes > self.disk_bytes {
            let fault = if self.disk_bytes == 0 { "full;" } else { "too full for this; send less at once," };
            Err(Code::DISK_FULL
                .because(format!("the disk is {fault} consume messages, free space, or raise --max-disk")))
        } else if memory_bytes > self.memory_bytes {
            Err(Code::LIMIT.because("there is no room in memory; consume messages, or raise --max-memory"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn claim(&mut self, disk_bytes: u64, memory_bytes: u64) -> Result<()> {
        self.check(disk_bytes, memory_bytes)?;
        self.disk_bytes -= disk_bytes;
        self.memory_bytes -= memory_bytes;
        Ok(())
    }
}

impl Store {
    pub fn new(structures: Structures, random_seed: u64) -> Store {
        Store {
            structures,
            ledger: Ledger::default(),
            tokens: Tokens::default(),
            saves: Saves::default(),
            figures: Figures::default(),
            wall_clock: Time::default(),
            max_message: 1 << 20,
            max_buffered: 256 << 20,
            crowded: false,
            stopping: false,
            standing: Standing::Leading,
            cluster: None,
            memory: Vec::new(),
            stand_in: None,
            random_state: random_seed,
        }
    }

    pub fn context<'a>(&'a mut self, bodies: &'a mut dyn Bodies, peer: &'a mut Peer) -> Context<'a> {
        Context { store: self, bodies, peer }
    }

    pub fn tick(&mut self, bodies: &mut dyn Bodies) {
        for (position, structure) in self.structures.0.iter_mut().enumerate() {
            structure.tick(Loan { position, ledger: &mut self.ledger, bodies });
        }
    }

    pub fn settle(
        &mut self,
        bodies: &mut dyn Bodies,
        deliveries: impl IntoIterator<Item = Delivery>,
        arrived: bool,
    ) {
        let mut deliveries = deliveries.into_iter().peekable();
        while let Some(&Delivery { structure: position, .. }) = deliveries.peek() {
            let run = std::iter::from_fn(|| deliveries.next_if(|next| next.structure == position));
            let tickets: Vec<_> = run.map(|delivery| delivery.ticket).collect();
            let loan = Loan { position, ledger: &mut self.ledger, bodies };
            self.structures.0[position].settle(loan, &tickets, arrived);
        }
    }

    /// Woken when a snapshot finishes.
    pub fn save_key() -> Key {
        Key::new("snapshot", b"")
    }

    pub fn memory<T: Any + Default>(&mut self) -> &mut T {
        let position = self.memory.iter().position(|value| value.is::<T>()).unwrap_or_else(|| {
            self.memory.push(Box::new(T::default()));
            self.memory.len() - 1
        });
        self.memory[position].downcast_mut().expect("found by its type")
    }

    /// A blank that is forgotten at the next call.
    pub(crate) fn stand_in<T: Any + Default>(&mut self) -> &mut T {
        self.stand_in.insert(Box::new(T::default())).downcast_mut().expect("just made")
    }

    pub fn get<S: Structure>(&self) -> Result<&S> {
        let found = self.structures.0.iter().find_map(|structure| (&**structure as &dyn Any).downcast_ref());
        found.ok_or_else(missing::<S>)
    }

    #[inline(always)]
    pub fn open<'a, S: Structure>(&'a mut self, bodies: &'a mut dyn Bodies) -> Result<Durable<'a, S>> {
        let mut structures = self.structures.0.iter_mut().enumerate();
        let (position, state) = structures
            .find_map(|(position, structure)| {
                Some((position, (&mut **structure as &mut dyn Any).downcast_mut()?))
            })
            .ok_or_else(missing::<S>)?;
        Ok(Loan { position, ledger: &mut self.ledger, bodies }.to(state))
    }

    pub(crate) fn random(&mut self) -> u64 {
        self.random_state = self.random_state.wrapping_add(1);
        xxh3_64(&self.random_state.to_le_bytes())
    }
}

fn missing<S: Structure>() -> Refusal {
    Code::UNAVAILABLE.because(format!("this server was built without the structure {:?}", S::NAME))
}
