use std::fmt;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// Why a request was not carried out. Each protocol words it in its own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    /// What is wrong and what to do, on one line. Users' text goes in through [`crate::units::quoted`].
    pub message: String,
}

/// A stable word that programs match on. A router may make its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub &'static str);

impl Code {
    pub const AUTH: Code = Code("AUTH");
    pub const BAD_NAME: Code = Code("BAD_NAME");
    pub const BAD_OPTION: Code = Code("BAD_OPTION");
    pub const BUSY: Code = Code("BUSY");
    pub const DAMAGED: Code = Code("DAMAGED");
    pub const DISK_FULL: Code = Code("DISK_FULL");
    pub const FORBIDDEN: Code = Code("FORBIDDEN");
    pub const LIMIT: Code = Code("LIMIT");
    pub const NOT_A_LINE: Code = Code("NOT_A_LINE");
    pub const NOT_FOUND: Code = Code("NOT_FOUND");
    pub const NOT_SELECTED: Code = Code("NOT_SELECTED");
    pub const QUEUE_FULL: Code = Code("QUEUE_FULL");
    pub const ROUTER_OFF: Code = Code("ROUTER_OFF");
    pub const STALE_RECEIPT: Code = Code("STALE_RECEIPT");
    pub const SYNTAX: Code = Code("SYNTAX");
    pub const TIMEOUT: Code = Code("TIMEOUT");
    pub const TOO_LARGE: Code = Code("TOO_LARGE");
    pub const UNAVAILABLE: Code = Code("UNAVAILABLE");
    pub const UNKNOWN_VERB: Code = Code("UNKNOWN_VERB");
    pub const UNTERMINATED: Code = Code("UNTERMINATED");

    #[cold]
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.code.0, self.message)
    }
}

impl std::error::Error for Refusal {}
