//! Starting the real server, and talking to it over raw sockets.
#![allow(dead_code, unused_imports)] // Each test program uses a different part.

mod authority;
pub mod cluster;
pub mod history;
pub mod tools;

mod server;
mod usage;
mod wire;

use std::process::Command;
use std::time::{Duration, Instant};

pub use authority::Authority;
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

/// Runs a program that sets the scene.
#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
