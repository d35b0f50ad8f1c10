//! The real programs, tested from outside. These need only Rust.

#[path = "../support/mod.rs"]
mod support;

mod client;
mod cmd;
mod tls;
mod worker;
