//! The real programs, tested from outside. These need only Rust.

#[path = "../support/mod.rs"]
mod support;

mod client;
mod clock;
mod cmd;
mod jobs;
mod lifecycle;
mod lines;
mod promises;
mod tls;
mod worker;
