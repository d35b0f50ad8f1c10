//! The hopperq server: sockets and disks for the handlers and structures of [`router`].
//!
//! To build a server of your own, give [`run`] your structures and a handler; `examples/counter.rs` does.
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | options, and putting a server together |
//! | `reactor` | the event loop: sockets, signals and clocks |
//! | [`engine`] | runs handlers, and holds replies until the log is safe |
//! | [`journal`] | the log, snapshots and recovery |
//! | `cluster` | replication and forwarding between nodes |
//! | [`tools`] | dump, restore, check and repair |
//!
//! The engine and the journal are public so that they can be run on a simulated network and disk.

pub mod engine;
pub mod journal;
#[doc(hidden)] // Shared with `cmd`.
pub mod suggest;
pub mod tools;

mod cli;
mod cluster;
mod reactor;

pub use cli::{Arguments, Flag, run};
pub use hopperq_router as router;
pub use hopperq_router::host::Structures;

/// Keeps a frame's length, which is 32 bits, far from its limit.
const LARGEST_MAX_MESSAGE: u64 = 256 << 20;

/// Unpredictable, and different each time.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// Allows as many open descriptors as the system will, and says how many that is.
fn raise_descriptor_limit() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if raised.is_ok() { limit.maximum } else { limit.current }.map_or(usize::MAX, |it| it as usize)
}

fn no_thread(cause: std::io::Error) -> std::io::Error {
    std::io::Error::new(cause.kind(), format!("cannot start a thread: {cause}"))
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect(NOT_POISONED)
}

const NOT_POISONED: &str = "no thread has panicked";
