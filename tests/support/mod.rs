//! Starting the real server, and talking to it over raw sockets.
#![allow(dead_code, unused_imports)] // Each test program uses a different part.

mod authority;
pub mod cluster;
pub mod history;
pub mod tools;

mod server;
mod usage;
mod wire;

use std::path::Path;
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

/// A `PATH` on which `cmd` and `hopperq` are the built programs.
pub fn search_path() -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_cmd")).parent().unwrap();
    format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())
}

/// In `pattern`, `…` stands for any part of one line.
pub fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return text == pattern };
    let Some(text) = text.strip_prefix(start) else { return false };
    let line_end = text.find('\n').unwrap_or(text.len());
    (0..=line_end).filter_map(|skipped| text.get(skipped..)).any(|tail| fits(tail, rest))
}

/// Runs a program that sets the scene.
#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
