//! The queue structure on a virtual clock and a log in memory.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod model;
mod reference;
mod rules;
