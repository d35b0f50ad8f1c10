//! Notes and progress on standard error. Failing to write them stops nothing.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ERASE_LINE: &str = "\r\x1b[K";

static IS_SHOWING_PROGRESS: AtomicBool = AtomicBool::new(false);

pub fn note(line: impl Display) {
    clear_progress();
    // In one write, so that the lines of several jobs do not mix.
    _ = stderr().write_all(format!("cmd: {line}\n").as_bytes());
}

pub fn clear_progress() {
    if IS_SHOWING_PROGRESS.swap(false, Relaxed) {
        _ = stderr().write_all(ERASE_LINE.as_bytes());
    }
}

/// A line that rewrites itself, on a terminal only, once a run has lasted long enough to need it.
pub struct Progress {
    start: Instant,
    next_draw: Option<Mutex<Instant>>,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(250);

    pub fn new(is_wanted: bool) -> Self {
        let start = Instant::now();
        let is_shown = is_wanted && stderr().is_terminal();
        Self { start, next_draw: is_shown.then(|| Mutex::new(start + Self::INTERVAL)) }
    }

    /// Shows `count`, what `describe` says of it, and its rate.
    pub fn show<D: Display>(&self, count: u64, describe: impl FnOnce() -> D) {
        let Some(Ok(mut next_draw)) = self.next_draw.as_ref().map(Mutex::try_lock) else { return };
        let now = Instant::now();
        if now >= *next_draw {
            *next_draw = now + Self::INTERVAL;
            let rate = count as f64 / (now - self.start).as_secs_f64();
            _ = stderr().write_all(format!("{ERASE_LINE}{count} {} ({rate:.0}/s) ", describe()).as_bytes());
            IS_SHOWING_PROGRESS.store(true, Relaxed);
        }
    }
}
