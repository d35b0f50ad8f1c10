//! The requests that a new twin must run again to be like the handler on the client's node.

const MOST_BYTES: usize = 8 << 10;

#[derive(Clone, Default)]
pub struct History {
    pub requests: Vec<u8>,
    last_length: usize,
}

impl History {
    /// One that is answered and repeats the one before, as a keep-alive does, takes no more room.
    pub fn has_room_for(&self, request: &[u8], is_answered: bool) -> bool {
        self.repeats(request, is_answered) || self.requests.len() + request.len() <= MOST_BYTES
    }

    pub fn add(&mut self, request: &[u8], is_answered: bool) {
        if !self.repeats(request, is_answered) {
            self.requests.extend_from_slice(request);
            self.last_length = request.len();
        }
    }

    fn repeats(&self, request: &[u8], is_answered: bool) -> bool {
        is_answered && request.len() == self.last_length && self.requests.ends_with(request)
    }
}
