//! The real binaries, tested from outside.
