//! Stores joined by links that deliver only when told to, each with just enough of a server around it.

use std::collections::{BTreeMap, VecDeque};

use super::super::exchange::Exchange;
use super::super::{Handoff, Relay, link_down, link_up, receive, take_outgoing};
use crate::host::{NoBodies, Peer, Request, Signal, Store, Structures};
use crate::lines::Lines;
use crate::{ConnectionId, Handler, Input, Key, Step};

/// A node and a connection to it.
pub type Client = (usize, usize);

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// What is on its way, by sender and receiver.
    pub links: BTreeMap<(usize, usize), VecDeque<Vec<u8>>>,
}

pub struct Node {
    pub store: Store,
    connections: Vec<Option<Connection>>,
    waiters: Vec<(Key, usize)>,
}

struct Connection {
    handler: Lines,
    input: Input,
    peer: Peer,
}

impl Cluster {
    pub fn joined(count: usize) -> Cluster {
        let node = |seed| Node {
            store: Store::new(Structures::default(), (seed as u64) << 32),
            connections: Vec::new(),
            waiters: Vec::new(),
        };
        let mut cluster = Cluster { nodes: (0..count).map(node).collect(), links: BTreeMap::new() };
        (0..count).for_each(|one| (0..one).for_each(|other| cluster.join(one, other)));
        cluster
    }

    pub fn join(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            self.links.insert((from, to), VecDeque::new());
            link_up(&mut self.nodes[from].store, to as u64);
        }
        [one, other].into_iter().for_each(|node| self.turn(node));
    }

    pub fn split(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            self.links.remove(&(from, to));
            link_down(&mut self.nodes[from].store, to as u64);
            self.turn(from);
        }
    }

    /// Opens a connection and sends a statement on it.
    pub fn open(&mut self, node: usize, statement: &str) -> Client {
        let connections = &mut self.nodes[node].connections;
        let slot = connections.len();
        let peer = Peer { id: ConnectionId { slot: slot as u32, generation: 1 }, ..Peer::default() };
        let handler = Lines::default().with(Handoff::default());
        connections.push(Some(Connection { handler, input: Input::default(), peer }));
        self.send((node, slot), statement);
        (node, slot)
    }

    pub fn send(&mut self, (node, slot): Client, statement: &str) {
        self.nodes[node].connection(slot).input.append(format!("{statement}\n").as_bytes());
        self.nodes[node].run(slot);
        self.turn(node);
    }

    pub fn read(&mut self, (node, slot): Client) -> String {
        String::from_utf8(std::mem::take(&mut self.nodes[node].connection(slot).peer.output)).unwrap()
    }

    pub fn close(&mut self, (node, slot): Client) {
        let Node { store, connections, waiters } = &mut self.nodes[node];
        let Connection { mut handler, mut peer, .. } = connections[slot].take().unwrap();
        waiters.retain(|waiter| waiter.1 != slot);
        handler.closed(&mut store.context(&mut NoBodies, &mut peer));
        self.turn(node);
    }

    /// Lets time pass on one node.
    pub fn sleep(&mut self, node: usize, millis: u64) {
        self.nodes[node].store.ledger.now.0 += millis;
        self.nodes[node].waiters.clone().into_iter().for_each(|(_, slot)| self.nodes[node].run(slot));
        self.turn(node);
    }

    /// Delivers one message. False if there was none.
    pub fn deliver(&mut self, from: usize, to: usize) -> bool {
        let Some(bytes) = self.links.get_mut(&(from, to)).and_then(VecDeque::pop_front) else { return false };
        receive(&mut self.nodes[to].store, from as u64, postcard::from_bytes::<Relay>(&bytes).unwrap());
        // Asking before the turn must do no harm.
        self.collect(to);
        self.turn(to);
        true
    }

    pub fn settle(&mut self) {
        while let Some((&(from, to), _)) = self.links.iter().find(|(_, messages)| !messages.is_empty()) {
            self.deliver(from, to);
        }
    }

    #[track_caller]
    pub fn assert_nothing_is_kept(&mut self) {
        for Node { store, .. } in &mut self.nodes {
            let Exchange { topics, topic_by_name, seats, subscribers, calls, held_bytes, .. } =
                store.memory();
            let sizes = [topics.len(), topic_by_name.len(), seats.len(), subscribers.len(), calls.len()];
            assert_eq!((sizes, *held_bytes), ([0; 5], 0));
        }
    }

    fn turn(&mut self, node: usize) {
        self.nodes[node].follow_signals();
        self.collect(node);
    }

    fn collect(&mut self, node: usize) {
        for (to, relay) in take_outgoing(&mut self.nodes[node].store) {
            let link =
                self.links.get_mut(&(node, to as usize)).expect("nothing is sent on a link that is down");
            link.push_back(postcard::to_stdvec(&relay).unwrap());
        }
    }
}

impl Node {
    fn connection(&mut self, slot: usize) -> &mut Connection {
        self.connections[slot].as_mut().unwrap()
    }

    fn run(&mut self, slot: usize) {
        let Some(Connection { handler, input, peer }) = &mut self.connections[slot] else { return };
        let step = loop {
            let step = handler.handle(input, &mut self.store.context(&mut NoBodies, peer));
            assert!(!peer.saw_state, "a reply would wait for the log");
            peer.notified = false;
            let Step::Next(count) = step else { break step };
            input.consume(count);
            peer.request = Request::default();
        };
        self.waiters.retain(|&(key, waiter)| waiter != slot || step == Step::Wait(key));
        if let Step::Wait(key) = step
            && !self.waiters.contains(&(key, slot))
        {
            self.waiters.push((key, slot));
        }
    }

    fn follow_signals(&mut self) {
        while !self.store.ledger.signals.is_empty() {
            match self.store.ledger.signals.remove(0) {
                Signal::Notify(id) => {
                    self.connections[id.slot as usize].iter_mut().for_each(|it| it.peer.notified = true);
                    self.run(id.slot as usize);
                }
                Signal::Wake(key) => {
                    while let Some(&waiter) = self.waiters.iter().find(|waiter| waiter.0 == key) {
                        self.run(waiter.1);
                        if self.waiters.contains(&waiter) {
                            break;
                        }
                    }
                }
                other => unreachable!("{other:?}"),
            }
        }
    }
}
