//! The hopperq server as a library.
