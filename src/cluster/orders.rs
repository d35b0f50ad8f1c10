//! What Raft's thread tells the engine's. Orders are followed in the order given, between turns.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use hopperq_router::host::Member;
use tokio::sync::oneshot;

use super::network::{Link, Message};
use super::storage::Stored;
use super::{Frame, NodeId, Reign};

pub type Bell = Arc<dyn Fn() + Send + Sync>;

pub enum Order {
    Journal(JournalOrder),
    Lead(Reign),
    /// Make no frame until told to lead again, so that Raft can add an entry of its own.
    Pause,
    Members(Vec<Member>),
    LinkUp(NodeId, Link),
    LinkDown(NodeId),
    Messages(NodeId, Vec<Message>),
    Fail(String),
}

pub enum JournalOrder {
    /// Add frames with their terms, and call back once all that the journal then holds is on disk.
    Append(Vec<(u64, Frame)>, Box<dyn FnOnce() + Send>),
    Commit(u64),
    /// The log is no longer needed up to this index.
    Release(u64),
    /// Stop leading, and end the log at this address.
    Cut(u64),
    /// Replace all that is stored with the files in this directory.
    Install(PathBuf, oneshot::Sender<Stored>),
}

#[derive(Clone)]
pub struct Orders {
    sender: mpsc::Sender<Order>,
    has_rung: Arc<AtomicBool>,
    bell: Bell,
}

pub struct Inbox {
    receiver: mpsc::Receiver<Order>,
    has_rung: Arc<AtomicBool>,
}

/// `bell` wakes the engine's thread.
pub fn channel(bell: Bell) -> (Orders, Inbox) {
    let ((sender, receiver), has_rung) = (mpsc::channel(), Arc::<AtomicBool>::default());
    (Orders { sender, has_rung: Arc::clone(&has_rung), bell }, Inbox { receiver, has_rung })
}

impl Orders {
    pub fn give(&self, order: Order) {
        // With nobody to receive it, the process is ending.
        if self.sender.send(order).is_ok() && !self.has_rung.swap(true, SeqCst) {
            (self.bell)();
        }
    }

    pub fn to_journal(&self, order: JournalOrder) {
        self.give(Order::Journal(order));
    }
}

impl Inbox {
    pub fn take(&self) -> Vec<Order> {
        self.has_rung.swap(false, SeqCst);
        self.receiver.try_iter().collect()
    }
}
