//! The event loop: sockets, signals and clocks, on mio. It drives an [`Engine`].

mod certificate;
mod socket;
mod stream;
mod tls;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hopperq_router::host::Figures;
use hopperq_router::{Handler, Time};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use crate::engine::{Clock, Engine, Readiness};
use crate::journal;
pub use certificate::{Certificate, crypto};
use socket::Tcp;
pub use socket::watch_peer;
pub use stream::Stream;
use tls::Tls;

/// Connections' tokens are their slots, so these count down from the other end.
const BELL: Token = Token(usize::MAX);
const SIGNALS: Token = Token(usize::MAX - 1);
const LISTENERS: Token = Token(usize::MAX - 2);

/// The standard streams, the poller, its waker, the signal pipe, the listeners, and a file being reloaded.
const OWN_DESCRIPTORS: usize = 14;
const ACCEPTS_PER_TURN: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Reactor {
    poll: Poll,
    waker: Arc<Waker>,
    signals: Signals,
    listeners: Vec<(TcpListener, Transport)>,
    certificate: Option<Certificate>,
    peer_timeout: Duration,
    /// How many connections leave the journal the descriptors that it needs. Others wait in the backlog.
    descriptors: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Tls,
}

/// What is known about the listeners' backlogs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backlog {
    Empty,
    Pending,
    /// The system refused a connection, and no event will say when it can take one.
    Refused,
}

impl Reactor {
    pub fn new(peer_timeout: Duration, certificate: Option<Certificate>) -> io::Result<Reactor> {
        let allowed = crate::raise_descriptor_limit();
        let descriptors = allowed.saturating_sub(OWN_DESCRIPTORS + journal::DESCRIPTORS).max(1);
        let (poll, mut signals) = (Poll::new()?, Signals::new([SIGTERM, SIGINT, SIGHUP])?);
        poll.registry().register(&mut signals, SIGNALS, Interest::READABLE)?;
        let waker = Arc::new(Waker::new(poll.registry(), BELL)?);
        Ok(Reactor { poll, waker, signals, listeners: Vec::new(), certificate, peer_timeout, descriptors })
    }

    /// Gives the address that was bound, which tells the port if 0 was asked for.
    pub fn listen(&mut self, address: SocketAddr, transport: Transport) -> io::Result<SocketAddr> {
        let mut listener = socket::listen(address, self.peer_timeout)?;
        self.poll.registry().register(&mut listener, LISTENERS, Interest::READABLE)?;
        let bound = listener.local_addr();
        self.listeners.push((listener, transport));
        bound
    }

    /// Something for other threads to call, so that the engine gets a turn.
    pub fn bell(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let waker = Arc::clone(&self.waker);
        move || waker.wake().expect("the waker keeps its descriptor")
    }

    /// Leaves this many more descriptors to others.
    pub fn spare_descriptors(&mut self, count: usize) {
        self.descriptors = self.descriptors.saturating_sub(count).max(1);
    }

    /// Serves until SIGTERM or SIGINT, calling `reload` on SIGHUP. `turn` must give the engine its turn.
    pub fn run<H: Handler>(
        mut self,
        engine: &mut Engine<H, Stream>,
        mut turn: impl FnMut(&mut Engine<H, Stream>, Clock) -> io::Result<()>,
        mut reload: impl FnMut(&mut Engine<H, Stream>),
    ) -> io::Result<()> {
        engine.journal.spawn(self.bell())?;
        let (started, mut events, mut backlog) =
            (Instant::now(), Events::with_capacity(1024), Backlog::Pending);
        loop {
            if std::mem::take(&mut engine.store.figures.wanted) {
                engine.publish_figures();
                publish_process_figures(&mut engine.store.figures, started);
            }
            turn(engine, Clock { elapsed: started.elapsed(), wall: wall_clock() })?;
            if engine.store.stopping && engine.connections() == 0 {
                return engine.close();
            }
            let patience = match backlog {
                Backlog::Pending if engine.connections() < self.descriptors => Some(Duration::ZERO),
                Backlog::Refused => Some(engine.patience().map_or(ACCEPT_RETRY, |it| it.min(ACCEPT_RETRY))),
                _ => engine.patience(),
            };
            match self.poll.poll(&mut events, patience) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            for event in &events {
                match event.token() {
                    BELL => {}
                    LISTENERS => backlog = Backlog::Pending,
                    SIGNALS => self.follow_signals(engine, &mut reload),
                    Token(slot) => engine.ready(slot, readiness(event)),
                }
            }
            if backlog != Backlog::Empty {
                backlog = self.accept(engine);
            }
        }
    }

    fn follow_signals<H: Handler>(
        &mut self,
        engine: &mut Engine<H, Stream>,
        reload: &mut impl FnMut(&mut Engine<H, Stream>),
    ) {
        for signal in self.signals.pending() {
            if signal == SIGHUP {
                self.certificate.iter_mut().for_each(Certificate::reload);
                reload(engine);
            } else {
                // Those in the backlog may have sent a request and gone, believing it delivered.
                self.accept(engine);
                self.listeners.clear();
                engine.stop();
            }
        }
    }

    fn accept<H: Handler>(&self, engine: &mut Engine<H, Stream>) -> Backlog {
        let mut backlog = Backlog::Empty;
        for (listener, transport) in &self.listeners {
            let mut allowed = 0..ACCEPTS_PER_TURN.min(self.descriptors.saturating_sub(engine.connections()));
            let stopped = allowed.try_for_each(|_| {
                let (mut stream, _) = listener.accept()?;
                self.poll.registry().register(
                    &mut stream,
                    Token(engine.next_slot()),
                    Interest::READABLE | Interest::WRITABLE,
                )?;
                engine.accept(match self.certificate.as_ref().filter(|_| *transport == Transport::Tls) {
                    Some(certificate) => {
                        Stream::Tls(Tls::new(Tcp(stream), certificate.config.clone())?.into())
                    }
                    None => Stream::Plain(Tcp(stream)),
                });
                io::Result::Ok(())
            });
            match stopped.map_err(|error| error.kind()) {
                Err(ErrorKind::WouldBlock) => {}
                Ok(()) | Err(ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {
                    backlog = Backlog::Pending
                }
                Err(_) => return Backlog::Refused,
            }
        }
        backlog
    }
}

pub fn wall_clock() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64))
}

fn publish_process_figures(figures: &mut Figures, started: Instant) {
    figures.set("uptime_seconds", "Time since the server began to serve.", started.elapsed().as_secs());
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    if let Some(kibibytes) = resident.and_then(|number| number.trim().parse::<u64>().ok()) {
        figures.set("resident_memory_bytes", "The process's resident memory.", kibibytes << 10);
    }
}

fn readiness(event: &mio::event::Event) -> Readiness {
    Readiness {
        readable: event.is_readable(),
        writable: event.is_writable(),
        hung_up: event.is_read_closed(),
        broken: event.is_error() || event.is_write_closed(),
    }
}
