//! A blocking client for hopperq.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let mut client = hopperq_client::Client::connect("127.0.0.1:3443")?;
//! client.use_queue("emails")?;
//! client.push("to: ada@example.com")?;
//! while let Some(message) = client.take(Duration::ZERO, Duration::from_secs(30))? {
//!     println!("{}", String::from_utf8_lossy(&message.body));
//!     client.done(&message.receipt)?;
//! }
//! # Ok::<(), hopperq_client::Error>(())
//! ```
//!
//! From the bottom up:
//! - `transport` is a socket, with or without [`Tls`], to one of the hosts in a [`Config`].
//! - [`Connection`] sends statements and reads replies. It knows no verbs.
//! - [`Client`] logs in, fails over and pipelines. Its typed calls are in `queue` (messages and
//!   leases), `manage` (looking at and changing a whole queue), `bloom` and `handoff`.

mod bloom;
mod client;
mod config;
mod connection;
mod error;
mod handoff;
mod manage;
mod queue;
mod transport;
mod wire;

pub use bloom::{BloomAction, BloomOptions};
pub use client::{Batch, Client};
pub use config::{Config, Tls};
pub use connection::Connection;
pub use error::{Error, Refusal, Result};
pub use handoff::{CallOptions, Job, Subscription};
pub use manage::{Listed, Page, Setting, Settings, State, Stats};
pub use queue::{Message, PushOptions, RetryOptions};

/// Has the examples in the manual compiled.
#[cfg(doctest)]
#[doc = include_str!("../../docs/client.md")]
struct Manual;
