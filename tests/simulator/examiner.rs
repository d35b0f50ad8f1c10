//! Recovering from a crash, and checking the outcome against what was live and what was promised.

use std::io::ErrorKind;

use hopperq::journal::{Config, Journal};
use hopperq::router::host::Store;

use crate::disk::SimulatedDisk;
use crate::image::Image;
use crate::ledger::Ledger;
use crate::random::Random;
use crate::server::{self, Summary};
use crate::tally::Tally;

pub struct Examiner {
    pub random: Random,
    pub disk_bytes: usize,
    /// The digest of the live state at each frame.
    pub history: Vec<u64>,
    pub ledger: Ledger,
    pub tally: Tally,
}

impl Examiner {
    pub fn record(&mut self, store: &Store, journal: &Journal) {
        let summary = Summary::of(&store.structures);
        if journal.index() as usize == self.history.len() {
            self.history.push(summary.digest);
            summary.structures.iter().for_each(|name| self.tally.add(format!("frames with {name}")));
        }
        assert_eq!(self.history.last(), Some(&summary.digest), "unlogged: the state changed without a frame");
    }

    /// Cuts the power, and now and then again at each step of the recovery and after it.
    pub fn cut_power(&mut self, image: &Image) {
        let image = image.after_power_cut(&self.random);
        let (disk, index) = self.restart(image);
        self.tally.add("power cuts");
        if self.random.one_in(40) {
            for (_, image) in disk.take_moments() {
                self.tally.add("power cuts during a recovery");
                self.cut_power(&image);
            }
        }
        if self.random.one_in(3) {
            self.restart_again(&disk, index);
        }
    }

    /// Kills the process, which keeps the page cache. What it recovers it may show, so that must be safe too.
    pub fn kill(&mut self, image: &Image) {
        let (disk, index) = self.restart(image.clone());
        self.tally.add("kills");
        self.restart_again(&disk, index);
    }

    /// Gives what is left by a start in which a sync may fail.
    pub fn fail_to_start(&mut self, image: Image) -> Image {
        let disk = SimulatedDisk::new(image, self.disk_bytes);
        disk.state().coming_failure = Some(Random::new(self.random.number()));
        let outcome = server::recover(&disk, Config::default(), 0).map(drop);
        let state = disk.state();
        assert_eq!(outcome.is_err(), state.has_failed, "unrecoverable: {outcome:?}");
        state.image.clone()
    }

    fn restart_again(&mut self, disk: &SimulatedDisk, index: u64) {
        let image = disk.state().image.after_power_cut(&self.random);
        assert_eq!(self.restart(image).1, index, "unstable: a second restart gives another state");
        self.tally.add("second restarts");
    }

    fn restart(&mut self, image: Image) -> (SimulatedDisk, u64) {
        let disk = SimulatedDisk::new(image, self.disk_bytes);
        let (store, mut journal) = server::recover(&disk, Config::default(), self.random.number())
            .unwrap_or_else(|error| panic!("unrecoverable: {error}"));
        self.check(&store, &mut journal);
        (disk, journal.index())
    }

    pub fn check(&self, store: &Store, journal: &mut Journal) {
        let (index, promised) = (journal.index(), self.ledger.promised_index);
        let summary = Summary::of(&store.structures);
        assert_eq!(self.history[index as usize], summary.digest, "different: the state at frame {index}");
        let bodies = summary.read_bodies(journal).into_iter();
        let bodies =
            bodies.map(|body| body.unwrap_or_else(|refusal| panic!("unreadable: {}", refusal.message)));
        self.ledger.check_holdings(bodies.filter_map(|body| self.ledger.identify(&body.data)));
        assert!(index >= promised, "lost: a reply depended on frame {promised}, and the log ends at {index}");
    }

    /// Damage must be refused by name or be harmless, if the disk says that the log is synced to `declared`.
    pub fn flip_bit(&mut self, image: &Image, declared: u64) {
        let files: Vec<_> = image.names.iter().filter(|(_, it)| !image.contents(**it).is_empty()).collect();
        let (name, &inode) = self.random.pick(&files);
        let (mut image, bit) = (image.clone(), self.random.within(0..8 * image.contents(inode).len()));
        image.flip_bit(inode, bit);
        match server::recover(&SimulatedDisk::new(image, self.disk_bytes), Config::default(), 0) {
            Err(error) => {
                let is_clear = matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Unsupported);
                assert!(
                    is_clear && error.to_string().contains(name),
                    "unclear: bit {bit} of {name} gives: {error}"
                );
                self.tally.add("flipped bits refused at the start");
            }
            Ok((store, mut journal)) => {
                let (index, summary) = (journal.index(), Summary::of(&store.structures));
                assert!(index >= declared, "lost: bit {bit} of {name} was taken for a torn tail");
                assert_eq!(self.history[index as usize], summary.digest, "different: bit {bit} of {name}");
                for body in summary.read_bodies(&mut journal) {
                    match body {
                        Ok(contents) => _ = self.ledger.identify(&contents.data),
                        Err(refusal) => {
                            assert!(refusal.message.contains(name), "{}", refusal.message);
                            self.tally.add("flipped bits refused on reading");
                        }
                    }
                }
            }
        }
        self.tally.add("flipped bits");
    }
}
