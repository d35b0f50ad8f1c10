//! Running until told to stop, by a signal or by a job that ends the run.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::arguments::{Arguments, COUNT};
use crate::failure::{Outcome, Result};

/// No wait lasts longer than this without a look at whether to stop.
pub const TICK: Duration = Duration::from_millis(250);

static SIGNALS: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

/// From now on SIGINT and SIGTERM are counted instead of ending the process.
pub fn catch_signals() -> Result<()> {
    Signals::new([SIGINT, SIGTERM])
        .and_then(|mut signals| {
            thread::Builder::new().spawn(move || {
                for _ in &mut signals {
                    SIGNALS.fetch_add(1, Relaxed);
                }
            })
        })
        .map_err(|cause| format!("cannot catch signals: {cause}"))?;
    Ok(())
}

pub fn signal_count() -> usize {
    SIGNALS.load(Relaxed)
}

pub fn request() {
    IS_OVER.store(true, Relaxed);
}

pub fn is_requested() -> bool {
    signal_count() > 0 || IS_OVER.load(Relaxed)
}

/// Runs `--jobs` copies of `work`, each on what `prepare` made for it. A failure stops them all.
pub fn run_jobs<T: Send>(
    arguments: &Arguments,
    prepare: impl Fn() -> Result<T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<Outcome> {
    let count = arguments.number("jobs", COUNT)?.map_or(1, NonZeroUsize::get);
    let prepared = (0..count).map(|_| prepare()).collect::<Result<Vec<T>>>()?;
    catch_signals()?;
    thread::scope(|scope| {
        let start = |job| {
            let work = || work(job).inspect_err(|_| request());
            thread::Builder::new().spawn_scoped(scope, work).inspect_err(|_| request())
        };
        let threads: Vec<_> = prepared.into_iter().map(start).collect();
        for thread in threads {
            let thread =
                thread.map_err(|cause| format!("cannot start {count} jobs: {cause}; lower --jobs"))?;
            thread.join().expect("a job panicked")?;
        }
        Ok(Outcome::Done)
    })
}
