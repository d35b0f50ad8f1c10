//! A blocking client for hopperq.
