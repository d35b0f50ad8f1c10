//! The engine thread's part in a cluster: following Raft's orders, and serving clients on any node.
//!
//! A client's connection stays on the node that it came to. Its requests for stored data go to a twin of
//! its handler on the leader (`forwarding`, `tunnel`), which the engine there serves as any other (`twin`).

mod driver;
mod forwarding;
mod history;
mod tunnel;
mod twin;

pub use driver::Driver;
pub use forwarding::Forwarding;
pub use twin::Twin;

/// How much may be under way in each direction between a connection and its twin.
const WINDOW_BYTES: u64 = 256 << 10;
