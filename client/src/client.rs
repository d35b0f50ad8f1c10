//! Logging in, failing over and pipelining, for all the typed calls.

use std::fmt::Display;
use std::time::Duration;

use crate::wire::{Reply, read_ack};
use crate::{Config, Connection, Error, Refusal, Result};

/// Typed calls to a server, or to whichever of several answers.
///
/// When a connection breaks, the call in flight fails and is never sent again. The next call
/// connects anew, starting from the next host, and restores the token, the queue and the filter.
pub struct Client {
    config: Config,
    connection: Option<Connection>,
    next_host: usize,
    /// The statement that made each [`Selection`], or why it cannot be sent.
    selections: [Option<Result<String, String>>; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Selection {
    Queue,
    Filter,
}

/// What became of pipelined requests. Each stands alone: a refusal does not stop the later ones.
#[derive(Debug)]
#[must_use = "some of the requests may have failed"]
pub struct Batch<T> {
    /// The replies that came, in the order of the requests.
    pub replies: Vec<Result<T, Refusal>>,
    /// Why the rest have none.
    pub cut_short: Option<Error>,
}

impl<T> Batch<T> {
    /// Every reply, or else the first thing that went wrong.
    pub fn into_result(self) -> Result<Vec<T>> {
        let replies = self.replies.into_iter().collect::<Result<_, _>>()?;
        self.cut_short.map_or(Ok(replies), Err)
    }
}

impl Client {
    /// Connects to `hosts` (see [`Config::hosts`]) with no token and no TLS.
    pub fn connect(hosts: &str) -> Result<Self> {
        Self::open(Config { hosts: hosts.into(), ..Config::default() })
    }

    pub fn open(config: Config) -> Result<Self> {
        let mut client = Self { config, connection: None, next_host: 0, selections: [None, None] };
        client.connection()?;
        Ok(client)
    }

    /// Sends any statement that is answered in one line, and returns that line unless it is an `ERR`.
    /// What it selects is not restored on a new connection.
    pub fn request(&mut self, statement: impl Display) -> Result<String> {
        self.ask(statement, |connection| Ok(Reply::read(connection)?.0.to_owned()))
    }

    pub fn ping(&mut self) -> Result<()> {
        self.ask("PING", |connection| Reply::read(connection)?.starting("PONG").map(drop))
    }

    /// Has the server take a snapshot now.
    pub fn save(&mut self) -> Result<()> {
        self.ask("SAVE", read_ack)
    }

    /// A failed selection stays in force, and fails every call, so that none acts on the earlier one.
    pub(crate) fn select(&mut self, selection: Selection, statement: Result<String, String>) -> Result<()> {
        self.selections[selection as usize] = Some(statement.clone());
        let outcome = match statement {
            Err(fault) => Err(Error::Invalid(fault)),
            Ok(_) if self.connection.is_none() => self.connection().map(drop),
            Ok(statement) => self.ask(statement, read_ack),
        };
        outcome.inspect_err(|_| self.connection = None)
    }

    pub(crate) fn ask<T>(
        &mut self,
        statement: impl Display,
        read: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        self.exchange(Duration::ZERO, |connection| {
            connection.send(statement)?;
            read(connection)
        })
    }

    /// Runs `talk`, whose requests may make the server wait for up to `wait`.
    pub(crate) fn exchange<T>(
        &mut self,
        wait: Duration,
        talk: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let timeout = self.config.timeout.saturating_add(wait);
        let connection = self.connection()?;
        connection.set_timeout(timeout);
        talk(connection).inspect_err(|error| {
            if error.is_outage() || matches!(error, Error::Unexpected(_)) {
                self.connection = None;
            }
        })
    }

    pub(crate) fn pipeline<R, T>(
        &mut self,
        wait: Duration,
        requests: impl IntoIterator<Item = R>,
        mut send: impl FnMut(&mut Connection, R) -> Result<()>,
        mut read: impl FnMut(&mut Connection) -> Result<T>,
    ) -> Batch<T> {
        let mut replies = Vec::new();
        let outcome = self.exchange(wait, |connection| {
            let mut sent = 0;
            let sending =
                requests.into_iter().try_for_each(|request| send(connection, request).map(|()| sent += 1));
            replies.reserve(sent);
            for _ in 0..sent {
                replies.push(match read(connection) {
                    Err(Error::Refused(refusal)) => Err(refusal),
                    reply => Ok(reply?),
                });
            }
            sending
        });
        // As after a single call: another host may do better.
        if matches!(replies.last(), Some(Err(refusal)) if refusal.is_outage()) {
            self.connection = None;
        }
        Batch { replies, cut_short: outcome.err() }
    }

    fn dial(&mut self) -> Result<Connection> {
        let config = &self.config;
        let login = config.token.as_ref().map(|token| format!("AUTH {token}"));
        let selections: Result<Vec<_>, _> = self.selections.iter().flatten().cloned().collect();
        let selections = selections.map_err(Error::Invalid)?;
        let (connection, host) = config.fail_over(self.next_host, |host, index| {
            let mut connection = Connection::open_host(host, config)?;
            connection.set_timeout(config.connect_timeout);
            for statement in login.iter().chain(&selections) {
                connection.send(statement)?;
                read_ack(&mut connection)?;
            }
            // A host that is frozen or full still accepts connections; only a reply tells.
            if config.has_several_hosts() {
                connection.send("PING")?;
                Reply::read(&mut connection)?;
            }
            connection.set_timeout(config.timeout);
            Ok((connection, index))
        })?;
        self.next_host = host + 1;
        Ok(connection)
    }

    /// Hands over the logged-in connection. The next call makes another.
    pub(crate) fn take_connection(&mut self) -> Result<Connection> {
        let mut connection = self.connection.take().map_or_else(|| self.dial(), Ok)?;
        connection.set_timeout(self.config.timeout);
        Ok(connection)
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        let connection = self.take_connection()?;
        Ok(self.connection.insert(connection))
    }
}
