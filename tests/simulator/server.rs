//! The production structures, routers and journal, and a way to compare their states.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hopperq::Structures;
use hopperq::journal::{Config, Journal};
use hopperq::router::bloom::Bloom;
use hopperq::router::door::Door;
use hopperq::router::filters::Filters;
use hopperq::router::host::{SnapshotWriter, Store, read_body};
use hopperq::router::http::{self, Http};
use hopperq::router::lines::Lines;
use hopperq::router::mq::Mq;
use hopperq::router::queues::Queues;
use hopperq::router::streams::{self, Streams};
use hopperq::router::{Body, Contents, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::disk::SimulatedDisk;

pub fn structures() -> Structures {
    let streams = streams::Config { length: 3, ttl: Duration::from_secs(10), ..streams::Config::default() };
    Structures::default()
        .with(Queues::default())
        .with(Streams::new(streams))
        .with(Filters::new(Filters::DEFAULT_MAX_FILTERS))
}

pub fn handler() -> Door {
    Door::new(
        Lines::default().with(Mq::default()).with(Bloom::default()),
        Some(Http::new(http::Config::default())),
    )
}

pub fn recover(disk: &SimulatedDisk, config: Config, seed: u64) -> io::Result<(Store, Journal)> {
    let mut store = Store::new(structures(), seed);
    let journal = Journal::open(Arc::new(disk.clone()), config, &mut store, seed)?;
    Ok((store, journal))
}

/// All that a snapshot would hold.
#[derive(Default)]
pub struct Summary {
    pub digest: u64,
    pub structures: Vec<&'static str>,
    bodies: Vec<Body>,
}

impl Summary {
    pub fn of(structures: &Structures) -> Summary {
        let mut summary = Summary::default();
        structures.save(&mut summary);
        summary.structures.dedup();
        summary
    }

    pub fn read_bodies(&self, journal: &mut Journal) -> Vec<Result<Contents>> {
        self.bodies.iter().map(|&body| read_body(body, &mut journal.bodies)).collect()
    }
}

impl SnapshotWriter for Summary {
    fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
        let place = body.map_or(0, |body| body.address() << 16 ^ body.stored_bytes() as u64);
        self.digest = xxh3_64_with_seed(change, self.digest ^ place);
        self.structures.push(structure);
        self.bodies.extend(body);
    }
}
