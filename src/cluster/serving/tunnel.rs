//! The end of a forwarded connection on the client's node.

use std::collections::BTreeMap;

use hopperq_router::host::{Bodies, Store};
use hopperq_router::{ConnectionId, Context, Time};

use super::WINDOW_BYTES;
use crate::cluster::Roster;
use crate::cluster::network::{FromTwin, Link, Message, ToTwin};

/// What the connections of one node share.
#[derive(Default)]
pub struct Post {
    /// The way to the leader, if that is another node.
    pub leader: Option<Link>,
    /// When the leader last changed.
    pub changed_at: Time,
    /// What has come for each tunnel. A change of leader empties it.
    pub mailboxes: BTreeMap<u64, Vec<FromTwin>>,
}

impl Post {
    /// Ends every tunnel, since their twins are on the old leader.
    pub fn change_leader(&mut self, leader: Option<Link>, now: Time) {
        let old = std::mem::replace(self, Post { leader, changed_at: now, mailboxes: BTreeMap::new() });
        let Some(link) = old.leader else { return };
        for connection in old.mailboxes.into_keys() {
            link.send(Message::ToTwin(connection, ToTwin::Broken));
        }
    }
}

#[derive(Clone)]
pub struct Tunnel {
    link: Link,
    connection: u64,
    unsent: Vec<u8>,
    input_bytes: u64,
    output_bytes: u64,
    /// The twin's latest word: this much input is answered by this much output.
    answered: (u64, u64),
    has_left: bool,
    has_ended: bool,
    pub has_used_stored_data: bool,
}

#[derive(PartialEq, Eq)]
pub enum Fate {
    Open,
    Closed,
    /// The leader has changed.
    Lost,
}

impl Tunnel {
    /// `history` is the requests that have been answered here so far.
    pub fn open(link: Link, history: Vec<u8>, context: &mut Context<'_>) -> Tunnel {
        let (connection, input_bytes) = (number(context.connection()), history.len() as u64);
        post(context).mailboxes.insert(connection, Vec::new());
        link.send(Message::ToTwin(connection, ToTwin::Open(history.into())));
        Tunnel {
            link,
            connection,
            unsent: Vec::new(),
            input_bytes,
            output_bytes: 0,
            answered: (0, 0),
            has_left: false,
            has_ended: false,
            has_used_stored_data: false,
        }
    }

    /// Some reply is still to come.
    pub fn is_busy(&self) -> bool {
        self.answered.0 < self.input_bytes || self.output_bytes < self.answered.1
    }

    pub fn is_full(&self) -> bool {
        self.input_bytes - self.answered.0 > WINDOW_BYTES
    }

    pub fn forward(&mut self, request: &[u8]) {
        self.unsent.extend_from_slice(request);
        self.input_bytes += request.len() as u64;
    }

    /// For a request that has been answered here, while the tunnel is not busy.
    pub fn forward_answered(&mut self, request: &[u8]) {
        self.input_bytes += request.len() as u64;
        self.link.send(Message::ToTwin(self.connection, ToTwin::Answered(request.to_vec().into())));
    }

    pub fn flush(&mut self, context: &mut Context<'_>) {
        if !self.unsent.is_empty() {
            // The twin must know what has arrived before it runs what was sent in return.
            let (store, _, bodies) = context.host();
            report_arrivals(store, bodies);
            let input = ToTwin::Input(std::mem::take(&mut self.unsent).into());
            self.link.send(Message::ToTwin(self.connection, input));
        }
    }

    pub fn end_waits(&mut self) {
        if !std::mem::replace(&mut self.has_left, true) {
            self.link.send(Message::ToTwin(self.connection, ToTwin::Left));
        }
    }

    pub fn end_input(&mut self, context: &mut Context<'_>) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.flush(context);
            self.link.send(Message::ToTwin(self.connection, ToTwin::EndOfInput));
        }
    }

    pub fn close(mut self, context: &mut Context<'_>) {
        self.end_input(context);
        let unread = post(context).mailboxes.remove(&self.connection).unwrap_or_default();
        if unread.iter().any(|message| matches!(message, FromTwin::Output(_))) {
            self.link.send(Message::ToTwin(self.connection, ToTwin::Broken));
        }
    }

    /// Passes the twin's output on to the client.
    pub fn receive(&mut self, context: &mut Context<'_>) -> Fate {
        let Some(mail) = post(context).mailboxes.get_mut(&self.connection).map(std::mem::take) else {
            return Fate::Lost;
        };
        let (mut fate, start) = (Fate::Open, self.output_bytes);
        for message in mail {
            match message {
                FromTwin::Output(bytes) => {
                    context.output().extend_from_slice(&bytes);
                    self.output_bytes += bytes.len() as u64;
                }
                FromTwin::Idle { input_bytes, output_bytes } => self.answered = (input_bytes, output_bytes),
                FromTwin::Closed => fate = Fate::Closed,
            }
        }
        if self.output_bytes > start {
            let (store, _, bodies) = context.host();
            store.open::<Roster>(bodies).expect(HAS_ROSTER).deliver([self.connection, self.output_bytes]);
        }
        fate
    }
}

/// Tells the twins which of their output has reached the clients.
pub fn report_arrivals(store: &mut Store, bodies: &mut dyn Bodies) {
    let settled = std::mem::take(&mut store.open::<Roster>(bodies).expect(HAS_ROSTER).volatile().settled);
    let Some(leader) = &store.memory::<Post>().leader else { return };
    for ([connection, position], arrived) in settled {
        leader.send(Message::ToTwin(
            connection,
            if arrived { ToTwin::Arrived(position) } else { ToTwin::Broken },
        ));
    }
}

/// Not through [`Context::memory`], which would count as the request's own use of this node.
pub fn post<'a>(context: &'a mut Context<'_>) -> &'a mut Post {
    context.host().0.memory()
}

const HAS_ROSTER: &str = "every server has the roster";

fn number(id: ConnectionId) -> u64 {
    u64::from(id.generation) << 32 | u64::from(id.slot)
}

pub fn connection_id(number: u64) -> ConnectionId {
    ConnectionId { slot: number as u32, generation: (number >> 32) as u32 }
}
