//! The hand-off across nodes, without the sockets.
//!
//! Each node tells the others of its own seats, and a caller's node picks among all that seem to have room.
//! The seat's node has the last word: it answers a job that does not fit with [`Relay::Full`], and later
//! says [`Relay::Room`] and keeps a slot, or its own callers, being nearer, would take every one.
//!
//! A link must be ordered and reliable from [`link_up`] to [`link_down`]. Call these functions between turns,
//! and [`take_outgoing`] after every turn.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::exchange::{Answer, Exchange, Home, Origin, Seat};
use crate::Key;
use crate::host::{Signal, Store};

/// A message from one node to another. A seat is one subscriber's place on one topic: its own node numbers
/// it, and the caller's node numbers the jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relay {
    /// A seat is new, or has a new window.
    Subscribed {
        seat: u64,
        topic: String,
        window: u32,
    },
    /// The seat's unanswered jobs never will be.
    Left {
        seat: u64,
    },
    Job {
        seat: u64,
        job: u64,
        timeout_ms: u64,
        body: Bytes,
    },
    Replied {
        seat: u64,
        job: u64,
        body: Bytes,
    },
    Failed {
        seat: u64,
        job: u64,
    },
    /// The job was not delivered. Send no more until `Room`.
    Full {
        seat: u64,
        job: u64,
    },
    /// To be answered with a `Job` or a `Pass`.
    Room {
        seat: u64,
    },
    Pass {
        seat: u64,
    },
}

impl Relay {
    pub(super) fn answer(seat: u64, job: u64, answer: Answer<'_>) -> Relay {
        match answer {
            Answer::Reply(body) => Relay::Replied { seat, job, body: Bytes::copy_from_slice(body) },
            Answer::Failure => Relay::Failed { seat, job },
            Answer::Nothing => Relay::Full { seat, job },
        }
    }
}

#[derive(Default)]
pub struct Links {
    /// For each connected node, the positions here of its seats, by its ids for them.
    nodes: BTreeMap<u64, BTreeMap<u64, usize>>,
    /// The positions of this node's seats by id, while there is a link.
    own_seats: BTreeMap<u64, usize>,
    /// Each `Room` that is still to be answered, as a node and its seat.
    offers: Vec<(u64, u64)>,
    outgoing: Vec<(u64, Relay)>,
}

impl Links {
    pub fn send(&mut self, node: u64, relay: Relay) {
        if let Relay::Job { seat, .. } = relay {
            self.offers.retain(|offer| *offer != (node, seat));
        }
        self.outgoing.push((node, relay));
    }

    fn broadcast(&mut self, relay: &Relay) {
        self.outgoing.extend(self.nodes.keys().map(|&node| (node, relay.clone())));
    }
}

/// Queues this node's seats for `node`. A link that was already up is first taken down.
pub fn link_up(store: &mut Store, node: u64) {
    with(store, |exchange| {
        exchange.unlink(node);
        exchange.links.nodes.insert(node, BTreeMap::new());
        let own = exchange.seats.iter().filter(|(_, seat)| matches!(seat.home, Home::Here { .. }));
        exchange.links.own_seats = own.map(|(position, seat)| (seat.id, position)).collect();
        let view: Vec<_> =
            exchange.links.own_seats.values().map(|&it| (node, exchange.describe(it))).collect();
        exchange.links.outgoing.extend(view);
    });
}

/// Forgets `node`'s seats and what was queued for it, and has the calls that were there look for another seat.
/// A job that it sent keeps its slot until it is answered, and the answer goes nowhere.
pub fn link_down(store: &mut Store, node: u64) {
    with(store, |exchange| exchange.unlink(node));
}

/// What comes from a node whose link is not up is ignored.
pub fn receive(store: &mut Store, node: u64, relay: Relay) {
    let max_buffered = store.max_buffered;
    with(store, |exchange| _ = exchange.receive(node, relay, max_buffered));
}

/// What is to be sent, in order, each with the node that it is for.
pub fn take_outgoing(store: &mut Store) -> impl Iterator<Item = (u64, Relay)> + '_ {
    for offer @ (node, seat) in std::mem::take(&mut store.memory::<Exchange>().links.offers) {
        let is_unseen = store.ledger.signals.contains(&Signal::Wake(offer_key(offer)));
        let links = &mut store.memory::<Exchange>().links;
        if is_unseen { links.offers.push(offer) } else { links.send(node, Relay::Pass { seat }) }
    }
    store.memory::<Exchange>().links.outgoing.drain(..)
}

/// Nobody waits on it. It is woken behind the callers, so once its signal is gone they have had their chance.
fn offer_key((node, seat): (u64, u64)) -> Key {
    Key::new("offer", [node, seat].map(u64::to_le_bytes).as_flattened())
}

fn with(store: &mut Store, work: impl FnOnce(&mut Exchange)) {
    let (dice, mut signals) = (store.random() as usize, std::mem::take(&mut store.ledger.signals));
    let exchange = store.memory::<Exchange>();
    exchange.dice = dice;
    work(exchange);
    signals.extend(exchange.to_notify.drain(..).map(Signal::Notify));
    signals.extend(exchange.to_wake.drain(..).map(Signal::Wake));
    store.ledger.signals = signals;
}

impl Exchange {
    pub(super) fn announce(&mut self, seat: usize) {
        if !self.links.nodes.is_empty() {
            self.links.own_seats.insert(self.seats[seat].id, seat);
            self.links.broadcast(&self.describe(seat));
        }
    }

    pub(super) fn announce_departure(&mut self, seat: usize) {
        let seat = self.seats[seat].id;
        self.links.own_seats.remove(&seat);
        self.links.broadcast(&Relay::Left { seat });
    }

    fn describe(&self, seat: usize) -> Relay {
        let Seat { id, window, .. } = self.seats[seat];
        Relay::Subscribed { seat: id, topic: self.topic_of(seat).to_string(), window: window as u32 }
    }

    /// Shares a seat's room by lot between the nodes that asked for it and the callers here.
    #[inline]
    pub(super) fn invite_askers(&mut self, seat: usize) {
        while matches!(&self.seats[seat].home, Home::Here { askers, .. } if !askers.is_empty())
            && self.has_room(seat)
            && let Seat { id, topic, home: Home::Here { askers, invited, .. }, .. } = &mut self.seats[seat]
        {
            let lot = self.dice % (askers.len() + usize::from(!self.topics[*topic].lines.is_empty()));
            // The callers here may turn out not to want the slot, so when they win it is open to everyone.
            let told = if lot < askers.len() { lot..lot + 1 } else { 0..askers.len() };
            invited.extend(askers.get(lot));
            askers.drain(told).for_each(|node| self.links.send(node, Relay::Room { seat: *id }));
        }
    }

    fn unlink(&mut self, node: u64) {
        let Some(seats) = self.links.nodes.remove(&node) else { return };
        self.links.outgoing.retain(|(to, _)| *to != node);
        self.links.offers.retain(|(from, _)| *from != node);
        seats.into_values().for_each(|seat| self.remove_seat(seat));
        for seat in self.links.own_seats.values().copied().collect::<Vec<_>>() {
            let Seat { jobs, home: Home::Here { askers, invited, .. }, .. } = &mut self.seats[seat] else {
                continue;
            };
            askers.retain(|asker| *asker != node);
            invited.retain(|guest| *guest != node);
            for (_, origin) in jobs {
                if matches!(*origin, Origin::Node { node: from, .. } if from == node) {
                    *origin = Origin::Abandoned;
                }
            }
            self.review(seat);
        }
    }

    /// `None` for news of a seat that has gone, which the other node will hear of.
    fn receive(&mut self, node: u64, relay: Relay, max_buffered: usize) -> Option<()> {
        let theirs = self.links.nodes.get_mut(&node)?;
        match relay {
            Relay::Subscribed { seat: id, topic, window } => {
                let known = theirs.get(&id).copied();
                let seat =
                    known.unwrap_or_else(|| self.add_seat(&topic, Home::There { node, id, is_full: false }));
                self.links.nodes.get_mut(&node)?.insert(id, seat);
                self.set_window(seat, window as usize);
            }
            Relay::Left { seat } => {
                let seat = theirs.remove(&seat)?;
                self.remove_seat(seat);
            }
            Relay::Replied { seat, job, body } => self.hear(node, seat, job, Answer::Reply(&body))?,
            Relay::Failed { seat, job } => self.hear(node, seat, job, Answer::Failure)?,
            Relay::Full { seat, job } => {
                self.mark(node, seat, true)?;
                self.hear(node, seat, job, Answer::Nothing)?;
            }
            Relay::Room { seat } => {
                self.mark(node, seat, false)?;
                self.links.offers.push((node, seat));
                self.to_wake.push_back(offer_key((node, seat)));
            }
            Relay::Pass { seat } => {
                let seat = self.end_invitation(node, seat)?;
                self.review(seat);
            }
            Relay::Job { seat: id, job, timeout_ms, body } => {
                let seat = self.end_invitation(node, id)?;
                if !self.can_hold(body.len(), max_buffered) {
                    self.links.send(node, Relay::Failed { seat: id, job });
                    self.review(seat);
                } else if self.has_room(seat) {
                    self.assign(seat, Origin::Node { node, job }, timeout_ms, &body);
                } else if let Home::Here { askers, .. } = &mut self.seats[seat].home {
                    askers.retain(|asker| *asker != node);
                    askers.push(node);
                    self.links.send(node, Relay::answer(id, job, Answer::Nothing));
                }
            }
        }
        Some(())
    }

    fn hear(&mut self, node: u64, seat_id: u64, job: u64, answer: Answer<'_>) -> Option<()> {
        self.conclude(*self.links.nodes.get(&node)?.get(&seat_id)?, job, answer);
        Some(())
    }

    fn mark(&mut self, node: u64, id: u64, is_full: bool) -> Option<()> {
        let seat = *self.links.nodes.get(&node)?.get(&id)?;
        self.seats[seat].home = Home::There { node, id, is_full };
        self.review(seat);
        Some(())
    }

    /// Gives the position of one of this node's seats, and frees any slot that it kept for `node`.
    fn end_invitation(&mut self, node: u64, seat_id: u64) -> Option<usize> {
        let seat = *self.links.own_seats.get(&seat_id)?;
        if let Home::Here { invited, .. } = &mut self.seats[seat].home {
            invited.retain(|guest| *guest != node);
        }
        Some(seat)
    }
}
