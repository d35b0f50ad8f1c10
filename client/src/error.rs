//! What can go wrong, sorted by what is known about the request's fate.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    /// An argument or the configuration cannot be used. The request was not sent.
    Invalid(String),
    /// No host could be reached; the text says why for each. The request was not sent.
    Unreachable(String),
    /// The server answered `ERR`.
    Refused(Refusal),
    /// The connection broke or timed out. The request may or may not have run.
    Interrupted(io::Error),
    /// The reply, whose start this holds, is not one that hopperq gives.
    Unexpected(String),
}

/// An `ERR CODE message` reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Stable and meant for programs, such as `QUEUE_FULL` or `STALE_RECEIPT`.
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.code.as_str(), "UNAVAILABLE" | "BUSY")
    }
}

impl Error {
    /// The server's error code, if it refused the request.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(refusal) => Some(&refusal.code),
            _ => None,
        }
    }

    /// Whether the server is away or overloaded, as opposed to finding fault with the request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Interrupted(_) => true,
            Self::Refused(refusal) => refusal.is_outage(),
            Self::Invalid(_) | Self::Unexpected(_) => false,
        }
    }

    pub(crate) fn unexpected(reply: impl AsRef<[u8]>) -> Self {
        Self::Unexpected(String::from_utf8_lossy(reply.as_ref()).chars().take(80).collect())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(reason) => out.write_str(reason),
            Self::Unreachable(reasons) => write!(out, "cannot connect to {reasons}"),
            Self::Refused(refusal) => refusal.fmt(out),
            Self::Interrupted(cause) => write!(out, "lost the connection: {cause}"),
            Self::Unexpected(reply) => write!(out, "the reply {reply:?} is not one that hopperq gives"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for Error {}
impl std::error::Error for Refusal {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
