//! What a handler can reach: its connection, rights, shared state and waiting.

use std::any::Any;
use std::time::Duration;

use crate::access::Right;
use crate::host::{Bodies, Peer, Signal, Standing, Store};
use crate::{Code, Durable, Key, Refusal, Result, Step, Structure, Time};

/// Every connection can hold this much at once, so such a body is never refused for lack of buffers.
pub(crate) const SMALL_BYTES: usize = 16 * 1024;

/// A connection, for as long as the server runs: a reused slot gets a new generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub slot: u32,
    pub generation: u32,
}

/// Everything that a handler can reach while it serves one connection.
pub struct Context<'a> {
    pub(crate) store: &'a mut Store,
    pub(crate) bodies: &'a mut dyn Bodies,
    pub(crate) peer: &'a mut Peer,
}

/// The connection.
impl Context<'_> {
    /// For a handler that is part of the server.
    #[doc(hidden)]
    pub fn host(&mut self) -> (&mut Store, &mut Peer, &mut dyn Bodies) {
        (self.store, self.peer, self.bodies)
    }

    /// Where replies go. The server holds them back until the state that they saw is on disk.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.peer.output
    }

    /// Adds to the output by taking over a large buffer, which is quicker than filling new memory.
    pub(crate) fn output_whole(&mut self, mut bytes: Vec<u8>) {
        if bytes.len() <= self.peer.output.capacity() {
            return self.peer.output.extend_from_slice(&bytes);
        }
        bytes.splice(..0, self.peer.output.iter().copied());
        self.peer.output = bytes;
    }

    pub fn connection(&self) -> ConnectionId {
        self.peer.id
    }

    /// The client has closed or half-closed: what it sent so far is all there is.
    pub fn input_ended(&self) -> bool {
        self.peer.input_ended
    }

    /// The request has been left half sent for too long. This is the last call before the close.
    pub fn input_stalled(&self) -> bool {
        self.peer.input_stalled
    }

    /// The server is shutting down.
    pub fn stopping(&self) -> bool {
        self.store.stopping
    }

    /// The largest body that the server takes, in bytes.
    pub fn max_message(&self) -> usize {
        self.store.max_message
    }

    /// What all connections together may buffer, in bytes.
    pub fn max_buffered(&self) -> usize {
        self.store.max_buffered
    }

    /// Whether a request with a body of this size may go on. Ask for each request, and again whenever an
    /// unfinished one grows; on a refusal, skip its bytes without keeping them.
    #[inline]
    pub fn admit_request(&self, body_bytes: u64) -> Result<()> {
        let is_plainly_fine =
            body_bytes <= self.store.max_message as u64 && !self.peer.surplus && !self.store.crowded;
        if is_plainly_fine { Ok(()) } else { self.judge_request(body_bytes) }
    }

    #[cold]
    fn judge_request(&self, body_bytes: u64) -> Result<()> {
        let limit = self.store.max_message;
        // One that has waited may have had effects, so it is too late to turn it away.
        let has_begun = self.peer.request.deadline.is_some();
        let verdict = if body_bytes > limit as u64 {
            Err(Code::TOO_LARGE
                .because(format!("the body is over {limit} bytes; send less, or raise --max-message")))
        } else if self.peer.surplus {
            Err(Code::BUSY.because("too many connections; try again later, or raise --max-connections"))
        } else if self.store.crowded && body_bytes > SMALL_BYTES as u64 && !has_begun {
            Err(Code::BUSY.because("too many large requests at once; try again, or raise --max-buffered"))
        } else {
            Ok(())
        };
        verdict.inspect_err(|_| self.peer.reach.unadmitted.set(true))
    }
}

/// Rights. [`Context::open`] checks them, so a router that keeps its state in structures cannot forget to.
impl Context<'_> {
    /// Acts as this token from now on. After `None` or a wrong token, the connection is anonymous.
    pub fn authenticate(&mut self, token: Option<&[u8]>) -> Result<()> {
        self.peer.identity = None;
        if let Some(token) = token {
            self.peer.identity = self.store.tokens.identify(token)?;
        }
        Ok(())
    }

    /// Whether the connection has shown a token that the server knows.
    pub(crate) fn has_token(&self) -> bool {
        self.peer.identity.is_some()
    }

    /// Checks a right on a name. The empty name stands for the whole server.
    #[inline]
    pub fn require(&self, right: Right, name: &str) -> Result<()> {
        self.check(right, Some(name))
    }

    /// Whether the server has tokens, and so checks rights.
    pub(crate) fn is_guarded(&self) -> bool {
        self.store.tokens.is_guarded()
    }

    /// Checks that the connection may do anything at all.
    pub(crate) fn require_some_right(&self) -> Result<()> {
        let check = |right| self.store.tokens.check(self.peer.identity.as_deref(), right, None);
        check(Right::Push).or_else(|_| check(Right::Pop)).or_else(|_| self.check(Right::Read, None))
    }

    #[inline]
    fn check(&self, right: Right, name: Option<&str>) -> Result<()> {
        let verdict = self.store.tokens.check(self.peer.identity.as_deref(), right, name);
        verdict.inspect_err(|_| self.peer.reach.forbidden.set(true))
    }
}

/// Shared state.
impl Context<'_> {
    /// A structure, to use the part of it called `name`.
    #[inline(always)]
    pub fn open<S: Structure>(&mut self, right: Right, name: &str) -> Result<Durable<'_, S>> {
        self.require(right, name)?;
        self.consult()?;
        self.store.open(self.bodies)
    }

    /// A structure to search or list, with a test of which names the connection has `right` on.
    pub fn browse<S: Structure>(&mut self, right: Right) -> Result<(&S, impl Fn(&str) -> bool)> {
        self.check(right, None)?;
        if !self.peer.reach.pinned || self.store.standing == Standing::Leading {
            self.consult()?;
        }
        let (tokens, identity) = (&self.store.tokens, self.peer.identity.as_deref());
        Ok((self.store.get()?, move |name: &str| tokens.allows(identity, right, Some(name))))
    }

    /// State that all connections share and that is never stored. Check rights with [`Context::require`].
    pub fn memory<T: Any + Default>(&mut self) -> &mut T {
        self.peer.reach.memory = true;
        if self.store.standing == Standing::Rehearsing { self.store.stand_in() } else { self.store.memory() }
    }

    /// In a cluster, has this request served by the node that received it, which may browse its own copy.
    /// Otherwise a request that uses stored data is served by the leader.
    pub fn pin_to_node(&mut self) {
        self.peer.reach.pinned = true;
    }

    #[inline]
    pub(crate) fn consult(&mut self) -> Result<()> {
        self.peer.reach.stored = true;
        if self.store.standing != Standing::Leading {
            return Err(no_majority());
        }
        self.peer.saw_state = true;
        Ok(())
    }

    /// Whether a small write would be admitted now, and if not, why.
    pub(crate) fn health(&mut self) -> Result<()> {
        self.pin_to_node();
        if self.store.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_none()) {
            return Err(no_majority());
        }
        self.store.ledger.room.check(1, 1)
    }

    /// Has a snapshot taken. Gives the step to return until it is on disk, and `None` then.
    pub fn save(&mut self) -> Result<Option<Step>> {
        self.require(Right::Admin, "")?;
        self.consult()?;
        let (saves, awaited) = (&mut self.store.saves, &mut self.peer.request.progress[0]);
        if *awaited == 0 {
            *awaited = saves.started + 1;
            saves.wanted = true;
        }
        match &saves.failure {
            _ if saves.finished < *awaited => Ok(Some(Step::Wait(Store::save_key()))),
            Some(refusal) => Err(refusal.clone()),
            None => Ok(None),
        }
    }

    pub fn now(&self) -> Time {
        self.store.ledger.now
    }

    /// The system's clock, which may step. It is for showing to people; deadlines use [`Context::now`].
    pub fn wall_clock(&self) -> Time {
        self.store.wall_clock
    }

    /// A number below `bound`, fit for spreading load but not for secrets.
    pub fn random_below(&mut self, bound: usize) -> usize {
        ((u128::from(self.store.random()) * bound as u128) >> 64) as usize
    }
}

/// Waiting.
impl Context<'_> {
    /// The step that waits for `key`, or `None` when the wait is over: `limit` has passed since the request
    /// first waited, the client has left, or the server is stopping. `Duration::MAX` is no limit.
    pub fn wait(&mut self, key: Key, limit: Duration) -> Option<Step> {
        if self.input_ended() { None } else { self.wait_past_input(key, limit) }
    }

    /// As [`Context::wait`], but a client that has half-closed keeps waiting.
    pub fn wait_past_input(&mut self, key: Key, limit: Duration) -> Option<Step> {
        let now = self.now();
        let deadline = *self.peer.request.deadline.get_or_insert(now + limit);
        (now < deadline && !self.stopping()).then_some(Step::Wait(key))
    }

    /// Runs the waiters on `key` again, oldest first, until one writes nothing and waits once more.
    pub fn wake(&mut self, key: Key) {
        self.store.ledger.signals.push(Signal::Wake(key));
    }

    /// Has another connection's handler called, whatever it is waiting for.
    pub fn notify(&mut self, connection: ConnectionId) {
        self.store.ledger.signals.push(Signal::Notify(connection));
    }

    /// Whether this is the first call since a [`Context::notify`].
    pub fn notified(&self) -> bool {
        self.peer.notified
    }

    /// Notes that a request keeps while it waits or yields. They start as zeros.
    pub fn progress(&mut self) -> &mut [u64; 3] {
        &mut self.peer.request.progress
    }

    /// As [`Context::progress`], for notes of any size. They are dropped when the request or the connection ends.
    pub fn keep_notes(&mut self, notes: impl Any) {
        self.peer.request.notes = Some(Box::new(notes));
    }

    /// What the last call kept, or blank notes.
    pub fn take_notes<T: Any + Default>(&mut self) -> T {
        let kept = self.peer.request.notes.take().and_then(|notes| notes.downcast().ok());
        kept.map_or_else(T::default, |notes| *notes)
    }
}

fn no_majority() -> Refusal {
    Code::UNAVAILABLE
        .because("this node cannot reach a majority of its cluster; try again, or try another node")
}
