//! How a run ends.

use std::fmt;

use hopperq_client::Error;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A run that had no error.
#[derive(Clone, Copy)]
pub enum Outcome {
    Done = 0,
    NothingThere = 1,
}

impl Outcome {
    pub fn found(anything: bool) -> Self {
        if anything { Self::Done } else { Self::NothingThere }
    }
}

/// One line that says what went wrong and what to do.
#[derive(Debug)]
pub struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl From<String> for Failure {
    fn from(line: String) -> Self {
        Self(line)
    }
}

impl From<&str> for Failure {
    fn from(line: &str) -> Self {
        Self(line.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let advice = match &error {
            Error::Unreachable(reasons) if reasons.contains("TLS failed") => {
                "; check that the port speaks TLS, and that -h and --ca match its certificate"
            }
            Error::Unreachable(_) => "; start hopperq, or say where it is with -h and -p",
            Error::Interrupted(_) => "; the request may have run, so check before repeating it",
            Error::Unexpected(_) => "; check -h, -p and --tls",
            _ if error.code() == Some("AUTH") => "; give cmd a valid token with --token or HOPPERQ_TOKEN",
            _ => "",
        };
        Self(format!("{error}{advice}"))
    }
}
