//! Tests that need root or other programs. `.ci/run` sets them up.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod dashboard;
mod http_clients;
mod network;
mod operations;
mod vanishing;
