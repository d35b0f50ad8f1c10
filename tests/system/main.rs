//! Tests that need root or other programs. `.ci/run` sets them up.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod clocks;
mod cluster;
mod dashboard;
mod descriptors;
mod disks;
mod http_clients;
mod manual;
mod network;
mod operations;
mod syncs;
mod vanishing;
