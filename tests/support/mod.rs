//! Starting the real server, and talking to it over raw sockets.
#![allow(dead_code, unused_imports)] // Each test program uses a different part.

mod server;
mod wire;

use std::time::{Duration, Instant};

pub use server::{Server, hopperq, refusal};
pub use wire::{Response, Wire};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls for something that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
