//! Tests that need root or other programs. `.ci/run` sets them up.

#[path = "../support/mod.rs"]
mod support;

mod network;
mod vanishing;
