//! Fuzz targets for every parser. `fuzz/run` builds them with libFuzzer; built plainly, this program runs
//! one target on the files that it is given.
#![cfg_attr(fuzzing, no_main)]

mod disk;
mod dump;
mod journal;
mod protocols;
mod tokens;

use hopperq::Structures;
use hopperq::router::filters::Filters;
use hopperq::router::queues::{self, Queues};
use hopperq::router::streams::Streams;

type Target = fn(&[u8]);

const TARGETS: &[(&str, Target)] = &[
    ("lines", protocols::lines),
    ("http", protocols::http),
    ("tokens", tokens::file),
    ("log", journal::log),
    ("snapshot", journal::snapshot),
    ("dump", dump::lines),
];

fn structures() -> Structures {
    Structures::default()
        .with(Queues::new(queues::Config::default()))
        .with(Filters::new(4))
        .with(Streams::default())
}

fn chosen() -> Target {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.0 == name).expect("FUZZ_TARGET names a target").1
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| chosen()(input));

#[cfg(not(fuzzing))]
fn main() {
    std::env::args().skip(1).for_each(|path| chosen()(&std::fs::read(path).expect("a readable input")));
}

#[test]
fn every_seed_passes_its_target() {
    for (name, target) in TARGETS {
        let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        for path in seeds.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}
