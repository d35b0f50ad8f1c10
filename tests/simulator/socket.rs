//! A connection whose far end is in the simulator's hands.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;

use hopperq::engine::Socket;

use crate::disk::SimulatedDisk;

/// Counts are of bytes since the connection began.
#[derive(Default)]
pub struct Pipe {
    pub input: VecDeque<u8>,
    pub input_ended: bool,
    pub read: usize,
    /// What the server did, each with the number of steps that its disk had taken by then.
    pub events: VecDeque<(u64, Event)>,
    pub written: usize,
    pub acknowledged: usize,
    pub window: usize,
    pub is_broken: bool,
    pub is_dropped: bool,
}

pub enum Event {
    Wrote(Vec<u8>),
    /// An orderly end of output.
    Closed,
}

pub struct SimulatedSocket {
    pub pipe: Rc<RefCell<Pipe>>,
    pub disk: SimulatedDisk,
}

impl SimulatedSocket {
    fn note(&self, event: Event) {
        let mut pipe = self.pipe.borrow_mut();
        if !pipe.is_broken {
            pipe.events.push_back((self.disk.state().steps, event));
        }
    }
}

impl Read for SimulatedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let pipe = &mut *self.pipe.borrow_mut();
        match pipe.input.len().min(buffer.len()) {
            0 if pipe.is_broken => Err(ErrorKind::ConnectionReset.into()),
            0 if !pipe.input_ended => Err(ErrorKind::WouldBlock.into()),
            count => {
                pipe.read += count;
                pipe.input.read_exact(&mut buffer[..count]).map(|()| count)
            }
        }
    }
}

impl Write for SimulatedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &*self.pipe.borrow() {
            pipe if pipe.is_broken => return Err(ErrorKind::BrokenPipe.into()),
            pipe => bytes.len().min(pipe.window + pipe.acknowledged - pipe.written),
        };
        if count == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.pipe.borrow_mut().written += count;
        self.note(Event::Wrote(bytes[..count].into()));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for SimulatedSocket {
    fn unacknowledged(&mut self) -> usize {
        let pipe = self.pipe.borrow();
        pipe.written - pipe.acknowledged
    }

    fn shut_down_writes(&mut self) {
        self.note(Event::Closed);
    }

    fn abort(&mut self) {
        self.pipe.borrow_mut().is_broken = true;
    }
}

impl Drop for SimulatedSocket {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.note(Event::Closed);
            self.pipe.borrow_mut().is_dropped = true;
        }
    }
}
