//! The hopperq server as a library.

pub mod suggest;
