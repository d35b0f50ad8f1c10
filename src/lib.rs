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
//! | [`tools`] | dump, restore, check and repair |
//!
//! The engine and the journal are public so that they can be run on a simulated network and disk.

pub mod engine;
pub mod journal;
pub mod suggest;
pub mod tools;

mod cli;
mod reactor;

pub use cli::{Arguments, Flag, run};
pub use hopperq_router as router;
pub use hopperq_router::host::Structures;
