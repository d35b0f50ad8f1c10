//! Handlers, structures and routers.

pub mod units;
