//! Standard output when it is a pipe, where a write proves nothing: the reader may leave without
//! looking, or read ahead and drop the excess, as `head` does. So the pipe gets one message at a
//! time, and is shrunk to one page, which makes "there is room" mean "it was read".

use std::io::stdout;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size};

use crate::output::{wait_for_room, write_all};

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
