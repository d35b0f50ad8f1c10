//! The real programs, tested from outside. These need only Rust.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod bloom;
mod client;
mod clock;
mod cluster;
mod cmd;
mod format_1;
mod format_coverage;
mod growth;
mod handoff;
mod http;
mod jobs;
mod lifecycle;
mod limits;
mod lines;
mod metrics;
mod promises;
mod repair;
mod routers;
mod tls;
mod tokens;
mod usage;
mod worker;
