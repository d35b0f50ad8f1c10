//! The protocols and data structures of hopperq, with no socket, file, thread or clock.
//!
//! Two traits carry the design:
//!
//! - A [`Handler`] speaks a protocol and owns nothing durable. It reads an [`Input`], works through a
//!   [`Context`], and answers with a [`Step`].
//! - A [`Structure`] owns durable state and knows no protocol. It changes only through [`Durable::commit`].
//!
//! | Module | Holds |
//! |---|---|
//! | [`queues`] | the queue structure and every rule about queues |
//! | [`lines`] | the line protocol's framing, on which routers add verbs |
//! | [`mq`] | the queue verbs |
//! | [`filters`], [`bloom`] | the bloom filter structure, and its verbs |
//! | [`streams`] | the stream structure and its live readers |
//! | [`handoff`] | calls that wait for a subscriber, on one node or across several |
//! | [`http`] | HTTP and its routes |
//! | [`door`] | the choice between lines and HTTP on one port |
//! | [`access`] | tokens and rights |
//! | [`host`] | the side that a server drives; a router's author does not need it |

pub mod access;
pub mod bloom;
pub mod door;
pub mod filters;
pub mod handoff;
pub mod host;
pub mod http;
pub mod lines;
pub mod mq;
pub mod queues;
pub mod streams;
pub mod units;

mod context;
mod handler;
mod name;
mod options;
mod refusal;
mod sorted_map;
mod structure;
mod time;

pub use context::{ConnectionId, Context};
pub use handler::{Handler, Input, Key, Step};
pub use name::Name;
pub use options::Options;
pub use refusal::{Code, Refusal, Result};
pub use sorted_map::SortedMap;
pub use structure::{Body, Contents, Durable, Footprint, Snapshot, Structure, Ticket};
pub use time::Time;
