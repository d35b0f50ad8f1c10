//! Clusters on loopback. Splits and power cuts are among the system tests.

mod failover;
mod members;
mod serving;
