//! TCP as the engine needs it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use rustix::net::sockopt;

use crate::engine::Socket;

/// Binds a listener whose options every accepted socket inherits.
pub fn listen(address: SocketAddr, peer_timeout: Duration) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, i32::MAX)?; // The kernel lowers it to its own limit.
    watch_peer(&listener, peer_timeout).map(|()| listener)
}

/// A peer that vanishes without a packet is found by unanswered data, or while it waits, by probes.
pub fn watch_peer(socket: &impl AsFd, timeout: Duration) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_tcp_user_timeout(socket, timeout.as_millis().min(i32::MAX as u128) as u32)?;
    let probe_every = (timeout / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, probe_every)?;
    Ok(sockopt::set_tcp_keepintvl(socket, (probe_every / 3).max(Duration::from_secs(1)))?)
}

pub struct Tcp(pub TcpStream);

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Tcp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Tcp {
    fn unacknowledged(&mut self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: SIOCOUTQ (which libc knows as TIOCOUTQ) writes one int, and no safe wrapper offers it.
        let status = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        // A kernel that cannot say leaves a successful write as the best evidence there is.
        if status == 0 { bytes as usize } else { 0 }
    }

    fn shut_down_writes(&mut self) {
        _ = self.0.shutdown(Shutdown::Write);
    }

    fn abort(&mut self) {
        _ = sockopt::set_socket_linger(&self.0, Some(Duration::ZERO));
    }
}
