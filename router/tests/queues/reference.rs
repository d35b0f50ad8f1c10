//! The rules of a queue as plainly as they can be written: one list, searched for everything.

use serde_json::{Value, json};

/// Each one's dead letters go to the next, and the last one's to the first.
pub const QUEUES: [&str; 3] = [r#"a"b"#, r"c\d", "é"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Ready,
    Delayed(u64),
    /// Until when, and which of all the leases it is.
    Leased(u64, usize),
    Popped,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Message {
    pub id: u64,
    pub queue: usize,
    pub priority: i32,
    pub attempts: u32,
    pub state: State,
    pub expires: Option<u64>,
    pub pushed_at: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub max_attempts: Option<u32>,
    pub max_length: Option<usize>,
    pub ttl: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub priority: Option<i32>,
    pub delay: Option<u64>,
    pub ttl: Option<u64>,
    pub dedup: Option<u8>,
}

#[derive(Default)]
pub struct Reference {
    pub now: u64,
    pub last_id: u64,
    pub messages: Vec<Message>,
    pub settings: [Settings; QUEUES.len()],
    /// The queue, the key, the id and when it was pushed.
    pub keys: Vec<(usize, u8, u64, u64)>,
}

pub fn body(id: u64) -> String {
    format!("message {id}")
}

pub fn dead_letter(queue: usize) -> usize {
    (queue + 1) % QUEUES.len()
}

impl Reference {
    /// In order of delivery.
    pub fn listed(&self, queue: usize) -> Vec<Message> {
        let mut listed = self.messages.clone();
        listed.retain(|it| it.queue == queue && it.state != State::Popped);
        listed.sort_by_key(|it| (-it.priority, it.id));
        listed
    }

    pub fn front(&self, queue: usize) -> Option<u64> {
        self.listed(queue).iter().find(|it| it.state == State::Ready).map(|it| it.id)
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Message> {
        self.messages.iter_mut().find(|it| it.id == id)
    }

    pub fn remove(&mut self, id: u64) {
        self.messages.retain(|it| it.id != id);
    }

    fn has_room(&self, queue: usize, count: usize) -> bool {
        count == 0
            || self.settings[queue].max_length.is_none_or(|max| self.listed(queue).len() + count <= max)
    }

    fn expiry(&self, queue: usize) -> Option<u64> {
        self.settings[queue].ttl.map(|ttl| self.now + ttl)
    }

    pub fn send(&mut self, queue: usize, send: Send) -> Result<u64, &'static str> {
        let now = self.now;
        self.keys.retain(|(.., pushed_at)| now < pushed_at + 300_000);
        if let Some(&(_, _, id, _)) = self.keys.iter().find(|it| (it.0, Some(it.1)) == (queue, send.dedup)) {
            return Ok(id);
        } else if !self.has_room(queue, 1) {
            return Err("QUEUE_FULL");
        }
        let expires = send.ttl.map(|ttl| now + ttl).or(self.expiry(queue));
        if send.delay.zip(expires).is_some_and(|(delay, expires)| expires <= now + delay) {
            return Err("BAD_OPTION");
        }
        self.last_id += 1;
        let (id, priority) = (self.last_id, send.priority.unwrap_or(10));
        let state = send.delay.map_or(State::Ready, |delay| State::Delayed(now + delay));
        self.messages.push(Message { id, queue, priority, attempts: 0, state, expires, pushed_at: now });
        self.keys.extend(send.dedup.map(|key| (queue, key, id, now)));
        Ok(id)
    }

    pub fn fail(&mut self, id: u64, delay: Option<u64>) {
        let (message, now) = (*self.find(id).unwrap(), self.now);
        *self.find(id).unwrap() = match self.settings[message.queue].max_attempts {
            Some(max) if message.attempts >= max && message.expires.is_none_or(|it| now < it) => {
                let queue = dead_letter(message.queue);
                Message { queue, attempts: 0, state: State::Ready, expires: self.expiry(queue), ..message }
            }
            _ => {
                let back_off = (1000 << (message.attempts - 1).min(20)).min(300_000);
                Message { state: State::Delayed(now + delay.unwrap_or(back_off)), ..message }
            }
        };
    }

    pub fn move_all(&mut self, queue: usize, to: usize) -> Result<u64, &'static str> {
        let mut moving = self.listed(queue);
        moving.retain(|it| !matches!(it.state, State::Leased(..)));
        if queue == to {
            return Err("BAD_OPTION");
        } else if !self.has_room(to, moving.len()) {
            return Err("QUEUE_FULL");
        }
        for message in &moving {
            let delay = if let State::Delayed(until) = message.state { until - self.now } else { 0 };
            let expires = message.expires.or(self.expiry(to).map(|it| it + delay));
            *self.find(message.id).unwrap() = Message { queue: to, attempts: 0, expires, ..*message };
        }
        Ok(moving.len() as u64)
    }

    pub fn pass(&mut self, millis: u64) {
        let end = self.now + millis;
        let lease_end =
            |it: &Message| if let State::Leased(until, _) = it.state { Some((until, it.id)) } else { None };
        while let Some((until, id)) =
            self.messages.iter().filter_map(lease_end).min().filter(|it| it.0 <= end)
        {
            self.now = until;
            self.fail(id, Some(0));
        }
        self.now = end;
        for message in &mut self.messages {
            if matches!(message.state, State::Delayed(until) if until <= end) {
                message.state = State::Ready;
            }
        }
        let is_held = |it: &Message| matches!(it.state, State::Leased(..) | State::Popped);
        self.messages.retain(|it| is_held(it) || it.expires.is_none_or(|expires| end < expires));
    }

    /// What `STATS` and the messages of `LIST` should be.
    pub fn view(&self, queue: usize) -> (Value, Vec<Value>) {
        let listed = self.listed(queue);
        let state = |it: &Message| match it.state {
            State::Delayed(_) => "delayed",
            State::Leased(..) => "leased",
            State::Ready | State::Popped => "ready",
        };
        let count = |name| listed.iter().filter(|it| state(it) == name).count();
        let stats = json!({
            "ready": count("ready"),
            "leased": count("leased"),
            "delayed": count("delayed"),
            "bytes": listed.iter().map(|it| body(it.id).len()).sum::<usize>(),
            "oldest_age_seconds": listed.iter().map(|it| self.now / 1000 - it.pushed_at / 1000).max().unwrap_or(0),
        });
        let show = |it: &Message| {
            let Message { id, priority, attempts, .. } = *it;
            json!({"id": id, "body": body(id), "type": "text/plain", "priority": priority, "attempts": attempts, "state": state(it)})
        };
        (stats, listed.iter().map(show).collect())
    }
}
