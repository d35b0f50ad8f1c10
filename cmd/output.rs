//! Standard output, unbuffered, so that "printed" means that the system took it.

use std::fmt::Display;
use std::io::{self, stdout};
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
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

/// False once nothing that is printed can be read any more.
pub fn has_reader() -> bool {
    !wait_for_room(Some(Duration::ZERO))
        .is_ok_and(|events| events.intersects(PollFlags::ERR | PollFlags::HUP))
}

pub fn wait_for_room(patience: Option<Duration>) -> Result<PollFlags, Errno> {
    let stdout = stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    match poll(&mut watched, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(watched[0].revents()),
        Err(cause) => Err(cause),
    }
}
