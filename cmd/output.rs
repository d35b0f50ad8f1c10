//! Standard output, unbuffered, so that "printed" means that the system took it.

use std::fmt::Display;
use std::io::{self, stdout};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size};
use serde::Serialize;

use crate::failure::{Failure, Outcome, Result};

/// Before `main`, Rust replaces a closed standard output with one that swallows every write, and so
/// every popped message. This runs earlier still, and puts one there that refuses them.
#[used]
#[unsafe(link_section = ".init_array")] // SAFETY: the function needs nothing of the runtime, and cannot unwind.
static KEEP_CLOSED_OUTPUT_UNWRITABLE: extern "C" fn() = {
    extern "C" fn fill_closed_streams() {
        while let Ok(null) = open(c"/dev/null", OFlags::RDONLY, Mode::empty())
            && null.as_raw_fd() <= libc::STDOUT_FILENO
        {
            std::mem::forget(null);
        }
    }
    fill_closed_streams
};

pub fn print(bytes: &[u8]) -> Result<()> {
    write_all(bytes, &mut 0).map_err(unprintable)
}

pub fn print_line(line: impl Display) -> Result<Outcome> {
    print_body(line.to_string().into(), false)
}

pub fn print_json(value: &impl Serialize) -> Result<Outcome> {
    print_line(json(value))
}

pub fn print_body(mut body: Vec<u8>, is_raw: bool) -> Result<Outcome> {
    body.extend(ending(&body, is_raw));
    print(&body)?;
    Ok(Outcome::Done)
}

/// False if the reader has left, which is how `| head` says that it has seen enough.
pub fn print_listing(lines: impl IntoIterator<Item = String>) -> Result<bool> {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    match write_all(text.as_bytes(), &mut 0) {
        Err(Errno::PIPE) => Ok(false),
        outcome => outcome.map(|()| true).map_err(unprintable),
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it was read from JSON")
}

/// What to print after a body.
pub fn ending(body: &[u8], is_raw: bool) -> Option<u8> {
    (!is_raw && !body.ends_with(b"\n")).then_some(b'\n')
}

pub fn unprintable(cause: Errno) -> Failure {
    format!("cannot print: {}", io::Error::from(cause)).into()
}

/// Counts in `written` how far it got, even when it fails.
pub fn write_all(bytes: &[u8], written: &mut usize) -> Result<(), Errno> {
    while *written < bytes.len() {
        match rustix::io::write(stdout(), &bytes[*written..]) {
            Err(Errno::AGAIN | Errno::INTR) => _ = wait_for_room(None)?,
            count => *written += count?,
        }
    }
    Ok(())
}

fn wait_for_room(patience: Option<Duration>) -> Result<PollFlags, Errno> {
    let stdout = stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    match poll(&mut watched, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(watched[0].revents()),
        Err(cause) => Err(cause),
    }
}

/// Standard output when it is a pipe, where a write proves nothing: the reader may leave without
/// looking, or read ahead and drop the excess, as `head` does. So the pipe gets one message at a
/// time, and is shrunk to one page, which makes "there is room" mean "it was read".
pub struct Pipe {
    original_bytes: usize,
}

impl Pipe {
    pub fn on_stdout() -> Option<Self> {
        let is_pipe = FileType::from_raw_mode(fstat(stdout()).ok()?.st_mode) == FileType::Fifo;
        is_pipe.then(|| {
            let original_bytes = fcntl_getpipe_size(stdout()).unwrap_or(PIPE_BUF);
            _ = fcntl_setpipe_size(stdout(), PIPE_BUF);
            Self { original_bytes }
        })
    }

    pub fn has_reader(&self) -> bool {
        !wait_for_room(Some(Duration::ZERO)).is_ok_and(|events| events.contains(PollFlags::ERR))
    }

    /// Gives the pipe its size back, so that it can hold output for a reader that comes later.
    pub fn restore_size(&self) {
        _ = fcntl_setpipe_size(stdout(), self.original_bytes);
    }

    /// Writes `bytes`, going on from `written`, for up to `patience`. True once all have been read.
    pub fn hand_over(&self, bytes: &[u8], written: &mut usize, patience: Duration) -> Result<bool, Errno> {
        let start = Instant::now();
        while let Some(left) = patience.checked_sub(start.elapsed()) {
            let events = wait_for_room(Some(left))?;
            let is_written = *written == bytes.len();
            if is_written && ioctl_fionread(stdout())? == 0 {
                return Ok(true);
            } else if events.contains(PollFlags::ERR) {
                return Err(Errno::PIPE);
            } else if events.contains(PollFlags::OUT) && is_written {
                // Room, yet not empty: earlier output was in the way of shrinking it.
                _ = fcntl_setpipe_size(stdout(), PIPE_BUF);
                std::thread::sleep(Duration::from_millis(1));
            } else if events.contains(PollFlags::OUT) {
                write_all(&bytes[..bytes.len().min(*written + PIPE_BUF)], written)?;
            }
        }
        Ok(false)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.restore_size();
    }
}
