//! The production engine, routers and journal on a simulated disk, clock and network.
//!
//! `SEEDS=7` or `SEEDS=0..500` chooses the runs. The same seed always gives the same run, and
//! `RUST_LOG=simulator` tells its story.
//!
//! | Module | Job |
//! |---|---|
//! | `story`, `workload` | what happens, and what clients ask |
//! | `world`, `server` | driving the production code |
//! | `disk`, `image` | the disk, and what a power cut leaves of it |
//! | `socket`, `client`, `reply` | the network and its far ends |
//! | `ledger`, `examiner` | what was promised, and whether each recovery keeps it |

mod client;
mod disk;
mod examiner;
mod image;
mod ledger;
mod random;
mod reply;
mod server;
mod socket;
mod story;
mod tally;
mod workload;
mod world;

use std::ops::Range;

use tally::Tally;

const QUICK_SEEDS: Range<u64> = 0..6;

/// A set of runs that never reaches one of these has stopped testing it.
const MUST_HAPPEN: &[&str] = &[
    "clean stops",
    "failed syncs",
    "flipped bits refused at the start",
    "flipped bits refused on reading",
    "frames with filters",
    "frames with queues",
    "frames with streams",
    "power cuts during a recovery",
    "steps with compacted bodies",
    "turns on a full disk",
];

fn run(seed: u64) -> Tally {
    std::panic::catch_unwind(|| story::run(seed))
        .unwrap_or_else(|_| panic!("replay this with: SEEDS={seed} cargo test --test simulator promises"))
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..500");
    Some(match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn the_promises_hold_through_every_crash() {
    env_logger::builder().format_timestamp(None).is_test(true).init();
    let tally = chosen_seeds().unwrap_or(QUICK_SEEDS).map(run).fold(Tally::default(), Tally::merge);
    tally.0.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    if chosen_seeds().is_none() {
        MUST_HAPPEN.iter().for_each(|&what| assert!(tally.0.contains_key(what), "there were no {what}"));
    }
}

#[test]
fn a_seed_replays_its_run() {
    assert_eq!(run(QUICK_SEEDS.end), run(QUICK_SEEDS.end));
}
