//! Backing up, checking and repairing a data directory. They know no structure in particular, so a server
//! with structures of its own has them too.
//!
//! | Module | Job |
//! |---|---|
//! | `view` | a directory as it was at one moment, even while a server writes to it |
//! | `dump`, `restore`, `line` | the state as JSON lines |
//! | `examine`, `salvage`, `report` | find the damage, and what state can be had in spite of it |
//! | `identify`, `walk`, `sift` | do that for a file's header, its frames, and one broken frame's records |
//! | `builder` | writes a state into a new journal |
//! | `replace` | puts a new journal in a real directory, wholly or not at all |

pub(crate) mod replace;

mod builder;
mod dump;
mod examine;
mod identify;
mod line;
mod report;
mod restore;
mod salvage;
mod sift;
mod view;
mod walk;

use std::io;

use hopperq_router::host::{Record, Structures};

use crate::journal::disk::Disk;

pub use dump::dump;
pub use examine::{Examination, examine};
pub use restore::{Checks, restore};

/// What these tools make is a single node's data.
const MEMBERSHIP: &str = <crate::cluster::Roster as hopperq_router::Structure>::NAME;

/// Calls `visit` with each change that rebuilds the state, until it fails.
fn each_change(state: &Structures, mut visit: impl FnMut(Record<'_>) -> io::Result<()>) -> io::Result<()> {
    let mut outcome = Ok(());
    state.for_each_record(|record| {
        if outcome.is_ok() && record.structure != MEMBERSHIP {
            outcome = visit(record);
        }
    });
    outcome
}

/// A mistyped path must not pass for an empty server.
fn no_data(disk: &dyn Disk) -> io::Error {
    io::Error::other(format!("{} holds no hopperq data; check --data-dir", disk.path("")))
}
