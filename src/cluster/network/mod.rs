//! Connections between nodes. Each carries one kind of traffic, so heartbeats never wait behind data.

mod client;
mod dialer;
mod links;
mod secret;
mod service;
mod transfer;
mod wire;

pub use client::Network;
pub use dialer::{Dialer, Failure, Rejection};
pub use links::{FromTwin, Link, Links, Message, ToTwin};
pub use service::{Admission, Service};
pub use wire::{Request, ask};
