//! Tests that need root or other programs. `.ci/run` sets them up.

#[path = "../support/mod.rs"]
mod support;
