//! The bare loop: read, write to a file, sync, answer. It parses nothing and keeps nothing, so it shows what
//! the kernel and the disk allow a server that does those four things in turn.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rustix::fs::{FallocateFlags, fallocate};
use slab::Slab;

use crate::{Result, bodies};

const WRITTEN_BYTES: usize = 32 << 20;
const FRESH_BYTES: usize = 1 << 30;
const BATCH_BYTES: usize = 16 << 20;
const LISTENER: Token = Token(usize::MAX);

struct Client {
    socket: TcpStream,
    line_bytes: usize,
    replies: Vec<u8>,
}

/// The messages that were pushed, which need no storing: a serial number gives the body.
#[derive(Default)]
struct Queue {
    body_bytes: usize,
    popped: u32,
}

impl Queue {
    fn answer(&mut self, line_bytes: usize, replies: &mut Vec<u8>) {
        if line_bytes == "POP\n".len() {
            bodies::write(self.popped, self.body_bytes, replies);
            replies.push(b'\n');
            self.popped += 1;
        } else {
            self.body_bytes = self.body_bytes.max(line_bytes - "PUSH \n".len());
            replies.extend_from_slice(b"ACK\n");
        }
    }
}

/// Serves until killed. `blocks` is `written`, or `fresh` for ones that are allocated and never written.
pub fn serve(port: u16, blocks: &str) -> Result<()> {
    let file = File::create("log")?;
    let mut file_bytes = if blocks == "fresh" {
        fallocate(&file, FallocateFlags::empty(), 0, FRESH_BYTES as u64)?;
        FRESH_BYTES
    } else {
        // Page by page: after one large write, each small sync takes about 5% longer.
        (0..WRITTEN_BYTES)
            .step_by(4096)
            .try_for_each(|offset| file.write_all_at(&[1; 4096], offset as u64))?;
        WRITTEN_BYTES
    };
    file.sync_all()?;

    let mut poll = Poll::new()?;
    let mut events = Events::with_capacity(1024);
    let mut listener = TcpListener::bind(([127, 0, 0, 1], port).into())?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut clients = Slab::new();
    let mut queue = Queue::default();
    let mut batch = vec![1; BATCH_BYTES];
    let mut offset = 0;
    loop {
        poll.poll(&mut events, None)?;
        let mut batch_bytes = 0;
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut socket, _)) = listener.accept() {
                    socket.set_nodelay(true)?;
                    let interest = Interest::READABLE | Interest::WRITABLE;
                    poll.registry().register(&mut socket, Token(clients.vacant_key()), interest)?;
                    clients.insert(Client { socket, line_bytes: 0, replies: Vec::new() });
                }
            } else if event.is_read_closed() {
                clients.remove(event.token().0);
            } else if event.is_readable() {
                batch_bytes += clients[event.token().0].read(&mut batch[batch_bytes..], &mut queue)?;
            }
        }
        if batch_bytes > 0 {
            if offset + batch_bytes > file_bytes && blocks == "fresh" {
                fallocate(&file, FallocateFlags::empty(), file_bytes as u64, FRESH_BYTES as u64)?;
                file_bytes += FRESH_BYTES;
            } else if offset + batch_bytes > file_bytes {
                offset = 0;
            }
            file.write_all_at(&batch[..batch_bytes], offset as u64)?;
            file.sync_data()?;
            offset += batch_bytes;
        }
        for event in &events {
            clients.get_mut(event.token().0).map(Client::write).transpose()?;
        }
    }
}

impl Client {
    fn read(&mut self, room: &mut [u8], queue: &mut Queue) -> Result<usize> {
        let count = match self.socket.read(room) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            count => count?,
        };
        assert!(count < room.len(), "no load has a whole batch in flight");
        let mut line_start = 0;
        for newline in memchr::memchr_iter(b'\n', &room[..count]) {
            queue.answer(std::mem::take(&mut self.line_bytes) + newline + 1 - line_start, &mut self.replies);
            line_start = newline + 1;
        }
        self.line_bytes += count - line_start;
        Ok(count)
    }

    fn write(&mut self) -> Result<()> {
        while !self.replies.is_empty() {
            match self.socket.write(&self.replies) {
                Ok(count) => drop(self.replies.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
