//! One server's life through all its restarts: this drives the engine as the reactor does.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use hopperq::engine::{Clock, Engine, Limits, Readiness};
use hopperq::journal::Config;
use hopperq::router::Time;
use hopperq::router::door::Door;

use crate::client::Client;
use crate::disk::SimulatedDisk;
use crate::examiner::Examiner;
use crate::image::Image;
use crate::ledger::Ledger;
use crate::random::Random;
use crate::server::{self, Summary};
use crate::socket::{Pipe, SimulatedSocket};
use crate::tally::Tally;

pub const SEATS: usize = 5;
const DAY_MS: u64 = 86_400_000;

pub struct World {
    pub random: Random,
    pub examiner: Examiner,
    pub disk: SimulatedDisk,
    pub engine: Engine<Door, SimulatedSocket>,
    pub seats: [Option<Client>; SEATS],
    pub clock: Clock,
    /// The engine gets a turn only when the reactor would give it one, so a missed wake-up shows as a hang.
    pub next_turn: Option<Duration>,
    /// One step of the disk in this many is the server's last. Every step is tried as a last one on a copy.
    pub steps_per_crash: Option<usize>,
    /// The last two places to which the log was synced. The later write declares the earlier one.
    synced: [u64; 2],
}

impl World {
    pub fn new(seed: u64) -> World {
        let random = Random::new(seed);
        let mut examiner = Examiner {
            random: Random::new(random.number()),
            disk_bytes: random.pick(&[32 << 10, 48 << 10, 128 << 10]),
            history: vec![Summary::of(&server::structures()).digest],
            ledger: Ledger::default(),
            tally: Tally::default(),
        };
        let disk = SimulatedDisk::new(Image::default(), examiner.disk_bytes);
        let clock = Clock { elapsed: Duration::ZERO, wall: Time(20_000 * DAY_MS) };
        World {
            engine: start(&disk, &mut examiner, clock.wall),
            steps_per_crash: Some(random.pick(&[60, 400, 3000])),
            random,
            examiner,
            disk,
            seats: Default::default(),
            clock,
            next_turn: Some(Duration::ZERO),
            synced: [0; 2],
        }
    }

    pub fn connect(&mut self, seat: usize, speaks_http: bool, window: usize) {
        let pipe = Rc::new(RefCell::new(Pipe { window, ..Pipe::default() }));
        let slot = self.engine.accept(SimulatedSocket { pipe: Rc::clone(&pipe), disk: self.disk.clone() });
        self.seats[seat] = Some(Client::new(slot, pipe, self.examiner.ledger.tick(), speaks_http));
        self.wake();
    }

    /// Has a client do something, and tells the engine what its poller would see.
    pub fn act(
        &mut self,
        seat: usize,
        act: impl FnOnce(&mut Client, &mut Ledger, &Random) -> Option<Readiness>,
    ) {
        if let Some(client) = &mut self.seats[seat]
            && let Some(readiness) = act(client, &mut self.examiner.ledger, &self.random)
        {
            self.engine.ready(client.slot, readiness);
            self.wake();
        }
    }

    pub fn wake(&mut self) {
        self.next_turn = Some(Duration::ZERO);
    }

    pub fn pass(&mut self, time: Duration) {
        self.clock = Clock { elapsed: self.clock.elapsed + time, wall: self.clock.wall + time };
    }

    pub fn step_wall_clock(&mut self) {
        self.clock.wall = Time(self.clock.wall.0 + self.random.pick(&[0, 2 * DAY_MS]) - DAY_MS);
    }

    pub fn write_log(&mut self) {
        if self.engine.journal.write_here() {
            self.wake();
            self.examine();
        }
    }

    pub fn write_snapshot(&mut self) {
        if self.engine.journal.snapshot_here() {
            self.wake();
            self.examine();
        }
    }

    pub fn turn_if_due(&mut self) {
        if self.next_turn.is_none_or(|time| time > self.clock.elapsed) {
            return;
        }
        let (time, outcome) = (self.engine.journal.time(), self.engine.turn(self.clock));
        let Engine { store, journal, .. } = &self.engine;
        assert!(journal.time() >= time, "time in the log went back");
        if outcome.is_ok() {
            self.examiner.record(store, journal);
        } else if journal.index() as usize == self.examiner.history.len() {
            self.examiner.history.push(Summary::of(&store.structures).digest);
        }
        self.seats.iter_mut().flatten().for_each(|client| client.note_turn(journal.index()));
        if journal.synced() > self.synced[1] {
            self.synced = [self.synced[1], journal.synced()];
        }
        if store.ledger.room.disk_bytes == 0 {
            self.examiner.tally.add("turns on a full disk");
        }
        self.next_turn = self.engine.patience().map(|patience| self.clock.elapsed + patience);
        if !self.examine() {
            return;
        }
        match outcome {
            Err(error) => self.exit_after(&error),
            Ok(()) if self.engine.store.stopping && self.engine.connections() == 0 => self.finish_stopping(),
            Ok(()) => {}
        }
    }

    pub fn flip_bit(&mut self) {
        let image = self.disk.state().image.clone();
        if !self.disk.state().has_failed {
            self.examiner.flip_bit(&image, self.synced[0]);
        }
    }

    fn finish_stopping(&mut self) {
        let outcome = self.engine.close();
        self.examiner.record(&self.engine.store, &self.engine.journal);
        if !self.examine() {
            return;
        }
        if let Err(error) = outcome {
            return self.exit_after(&error);
        }
        let image = self.disk.state().image.after_power_cut(&self.random);
        self.examiner.ledger.promised_index = self.engine.journal.index();
        (0..8).for_each(|_| self.examiner.flip_bit(&image, self.engine.journal.index()));
        self.examiner.tally.add("clean stops");
        self.restart(image);
    }

    fn exit_after(&mut self, error: &io::Error) {
        let mut disk = self.disk.state();
        let was_crowded_out = error.kind() == ErrorKind::StorageFull && disk.foreign_bytes > 0;
        assert!(disk.has_failed || was_crowded_out, "needless exit: {error}");
        self.examiner.tally.add(if disk.has_failed { "failed syncs" } else { "exits for lack of space" });
        disk.foreign_bytes = 0;
        let image = disk.image.clone();
        drop(disk);
        self.restart(image);
    }

    /// Tries a crash before each step that the disk has taken, knowing only the replies that had left by
    /// then. False if one of them was made the real course of events.
    fn examine(&mut self) -> bool {
        for (steps, image) in self.disk.take_moments() {
            log::trace!("step {steps} at frame {}: {image:?}", self.engine.journal.index());
            self.observe(steps);
            self.examiner.cut_power(&image);
            if self.random.one_in(4) {
                self.examiner.kill(&image);
            }
            if image.names.keys().any(|name| name.ends_with(".bodies")) {
                self.examiner.tally.add("steps with compacted bodies");
            }
            if self.steps_per_crash.is_some_and(|steps| self.random.one_in(steps)) {
                self.restart(if self.random.one_in(2) { image } else { image.after_power_cut(&self.random) });
                return false;
            }
        }
        self.observe(u64::MAX);
        for seat in &mut self.seats {
            seat.take_if(|client| client.pipe.borrow().is_dropped);
        }
        true
    }

    fn observe(&mut self, steps: u64) {
        self.seats.iter_mut().flatten().for_each(|client| client.observe(&mut self.examiner.ledger, steps));
    }

    fn restart(&mut self, mut image: Image) {
        if self.random.one_in(4) {
            image = self.examiner.fail_to_start(image);
        }
        log::debug!("restarting");
        let foreign_bytes = self.disk.state().foreign_bytes;
        self.disk = SimulatedDisk::new(image, self.examiner.disk_bytes);
        self.disk.state().foreign_bytes = foreign_bytes;
        self.disk.state().sync_time = Duration::from_millis(self.random.pick(&[0, 0, 10]));
        if self.random.one_in(4) {
            self.step_wall_clock();
        }
        (self.seats, self.clock.elapsed, self.synced) = Default::default();
        self.engine = start(&self.disk, &mut self.examiner, self.clock.wall);
        self.examiner.tally.add("restarts that were served from");
        self.wake();
    }
}

fn start(disk: &SimulatedDisk, examiner: &mut Examiner, wall: Time) -> Engine<Door, SimulatedSocket> {
    let random = &examiner.random;
    let config =
        Config { snapshot_every: random.pick(&[None, None, Some(1), Some(40)]), ..Config::default() };
    let limits = Limits { max_buffered_bytes: random.pick(&[8 << 10, 1 << 20]), ..Limits::default() };
    let (store, mut journal) = server::recover(disk, config, random.number())
        .unwrap_or_else(|error| panic!("unrecoverable: {error}"));
    examiner.check(&store, &mut journal);
    for (_, image) in disk.take_moments() {
        examiner.tally.add("power cuts during a recovery");
        examiner.cut_power(&image);
    }
    examiner.history.truncate(journal.index() as usize + 1);
    Engine::new(store, journal, server::handler(), limits, wall)
}
