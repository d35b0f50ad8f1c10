//! The queue structure on a virtual clock and a log in memory.

mod bench;
mod model;
mod reference;
mod rules;
