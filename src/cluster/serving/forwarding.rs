//! Deciding which node serves each request, with no knowledge of its protocol.
//!
//! Away from the leader, a request is first run with stored data refused. That shows where it ends and what
//! it reaches for, and leaves the right reply ready in case there is no leader.
//!
//! | It reaches for | It is served |
//! |---|---|
//! | stored data | by the connection's twin on the leader |
//! | this node's memory, as a hand-off does | here, once the twin has answered all before it |
//! | a right that it lacks here | here, and a twin runs it again in silence, since a refusal can change a handler |
//! | none of these, as `USE` and `AUTH` do | by the twin if there is one; else here, and kept for a twin to run again |

use std::time::Duration;

use hopperq_router::host::{Reach, Request, Standing};
use hopperq_router::{Context, Handler, Input, Key, Step, Time};

use super::history::History;
use super::tunnel::{Fate, Tunnel, post};
use super::twin::Proxy;

/// How long requests wait for a new leader before they are refused.
const ELECTION_PATIENCE: Duration = Duration::from_secs(3);

/// Makes any handler serve its clients on any node.
#[derive(Clone)]
pub struct Forwarding<H>(Role<H>);

#[derive(Clone)]
enum Role<H> {
    Client(Client<H>),
    Twin(H, Proxy),
}

#[derive(Clone)]
struct Client<H> {
    handler: H,
    /// The handler as it was before the request at the front of the input.
    before: Option<Box<H>>,
    /// `None` once there has been a twin, or a request that cannot be run again.
    history: Option<History>,
    tunnel: Option<Box<Tunnel>>,
    mode: Mode,
    /// The handler has used this node's memory, and so may be notified.
    is_known_here: bool,
    has_notice: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Deciding,
    /// The request at the front waits for the twin or for a leader, and has not run.
    Postponed,
    /// It has begun here.
    Local,
    /// The twin has had the last request, and will close the connection.
    Finished,
}

impl<H: Handler> Forwarding<H> {
    pub fn new(handler: H) -> Self {
        let (history, mode) = (Some(History::default()), Mode::Deciding);
        let client = Client {
            handler,
            before: None,
            history,
            tunnel: None,
            mode,
            is_known_here: false,
            has_notice: false,
        };
        Forwarding(Role::Client(client))
    }

    pub(super) fn proxy(&mut self) -> Option<&mut Proxy> {
        if let Role::Twin(_, proxy) = &mut self.0 { Some(proxy) } else { None }
    }

    pub(super) fn twin(&self, proxy: Proxy) -> Self {
        let (Role::Client(Client { handler, .. }) | Role::Twin(handler, _)) = &self.0;
        Forwarding(Role::Twin(handler.clone(), proxy))
    }
}

impl<H: Handler> Handler for Forwarding<H> {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        match &mut self.0 {
            Role::Client(client) => client.handle(input, context),
            Role::Twin(handler, proxy) => proxy.handle(handler, input, context),
        }
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        if let Role::Client(client) = &mut self.0 {
            client.tunnel.take().into_iter().for_each(|tunnel| tunnel.close(context));
        }
        let (Role::Client(Client { handler, .. }) | Role::Twin(handler, _)) = &mut self.0;
        handler.closed(context);
    }
}

impl<H: Handler> Client<H> {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        let peer = context.host().1;
        self.has_notice |= std::mem::take(&mut peer.notified) && self.is_known_here;
        if self.mode == Mode::Postponed {
            (self.mode, peer.request) = (Mode::Deciding, Request::default());
        }
        if let Some(tunnel) = &mut self.tunnel {
            match tunnel.receive(context) {
                Fate::Open => {}
                Fate::Lost
                    if !tunnel.has_used_stored_data && !tunnel.is_busy() && self.mode != Mode::Finished =>
                {
                    self.tunnel = None;
                }
                Fate::Lost | Fate::Closed => return Step::Close,
            }
        }
        let step = self.advance(input, context);
        let Some(tunnel) = &mut self.tunnel else { return step };
        if matches!(step, Step::Next(_)) {
            return step;
        }
        tunnel.flush(context);
        match self.mode {
            _ if step == Step::Close || !(context.input_ended() || context.stopping()) => step,
            Mode::Local => step,
            Mode::Postponed => {
                tunnel.end_waits();
                step
            }
            // Only the twin knows when its deliveries are recorded, so it is the one to close.
            Mode::Deciding | Mode::Finished => {
                tunnel.end_input(context);
                self.mode = Mode::Finished;
                wait()
            }
        }
    }

    fn advance(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        let (store, peer, _) = context.host();
        let is_busy = self.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_busy());
        match self.mode {
            Mode::Finished if input.is_empty() => wait(),
            Mode::Finished => Step::Next(input.len()),
            _ if is_busy && input.is_empty() => Step::Idle,
            _ if self.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_full()) => {
                self.postpone(Time::NEVER, context)
            }
            Mode::Local => self.serve_here(input, context),
            _ if store.standing == Standing::Leading || peer.surplus || input.is_empty() => {
                self.serve_here(input, context)
            }
            _ => {
                if self.has_notice && !is_busy {
                    _ = self.serve_here(&Input::default(), context);
                }
                self.decide(input, is_busy, context)
            }
        }
    }

    #[inline]
    fn serve_here(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        context.host().1.notified = std::mem::take(&mut self.has_notice);
        let written = context.output().len();
        let step = self.handler.handle(input, context);
        let (store, peer, _) = context.host();
        peer.notified = false;
        if peer.reach.stored && store.standing == Standing::Leading {
            self.history = None;
        }
        self.keep(step, &std::mem::take(&mut peer.reach), input, peer.output.len() > written)
    }

    /// The handler's call stands, with whatever it wrote.
    #[inline]
    fn keep(&mut self, step: Step, reach: &Reach, input: &[u8], is_answered: bool) -> Step {
        self.is_known_here |= reach.memory;
        match step {
            Step::Next(count) => {
                if self.mode != Mode::Local && !is_local(reach) {
                    let request = &input[..count];
                    if reach.unadmitted.get() || self.is_too_long(request, is_answered) {
                        self.history = None;
                    }
                    self.history.iter_mut().for_each(|history| history.add(request, is_answered));
                    self.tunnel.iter_mut().for_each(|tunnel| tunnel.forward_answered(request));
                }
                (self.mode, self.before) = (Mode::Deciding, None);
            }
            Step::Wait(_) | Step::Yield if is_local(reach) => self.mode = Mode::Local,
            _ => {}
        }
        step
    }

    fn decide(&mut self, input: &Input, is_busy: bool, context: &mut Context<'_>) -> Step {
        self.before.get_or_insert_with(|| Box::new(self.handler.clone()));
        let (store, peer, _) = context.host();
        let (written, signals) = (peer.output.len(), store.ledger.signals.len());
        store.standing = if is_busy { Standing::Rehearsing } else { Standing::Following };
        let step = self.handler.handle(input, context);
        let (store, peer, _) = context.host();
        store.standing = Standing::Following;
        let (reach, is_answered) = (std::mem::take(&mut peer.reach), peer.output.len() > written);
        let is_for_twin = !is_local(&reach) && (reach.stored || !reach.forbidden.get());
        let erase = |context: &mut Context<'_>| {
            context.output().truncate(written);
            context.host().0.ledger.signals.truncate(signals);
        };

        let length = match step {
            Step::Next(count) if is_for_twin => count,
            // An upload that is refused here has not all arrived, so a twin would wait for the rest.
            Step::Close if is_for_twin && !reach.unadmitted.get() => input.len(),
            _ if is_busy => {
                erase(context);
                return self.postpone(Time::NEVER, context);
            }
            Step::Next(count) if !is_local(&reach) && self.is_too_long(&input[..count], is_answered) => {
                self.open_tunnel(context);
                return self.keep(step, &reach, input, is_answered);
            }
            _ => return self.keep(step, &reach, input, is_answered),
        };
        let is_too_long = self.is_too_long(&input[..length], is_answered);
        let wants_twin = reach.stored || (step != Step::Close && (reach.unadmitted.get() || is_too_long));
        if wants_twin {
            self.open_tunnel(context);
        }
        if self.tunnel.is_none() && reach.stored {
            let patience = post(context).changed_at + ELECTION_PATIENCE;
            if post(context).leader.is_some() {
                erase(context);
                return Step::Close;
            } else if context.now() < patience && !context.stopping() {
                erase(context);
                return self.postpone(patience, context);
            }
        }
        let Some(tunnel) = &mut self.tunnel else { return self.keep(step, &reach, input, is_answered) };
        erase(context);
        tunnel.forward(&input[..length]);
        tunnel.has_used_stored_data |= reach.stored;
        self.before = None;
        if step == Step::Close {
            self.mode = Mode::Finished;
        }
        Step::Next(length)
    }

    fn is_too_long(&self, request: &[u8], is_answered: bool) -> bool {
        self.history.as_ref().is_some_and(|history| !history.has_room_for(request, is_answered))
    }

    /// If there is a leader, and the history to make a twin from.
    fn open_tunnel(&mut self, context: &mut Context<'_>) {
        if self.history.is_some()
            && let Some(link) = post(context).leader.clone()
            && let Some(history) = self.history.take()
        {
            self.tunnel = Some(Box::new(Tunnel::open(link, history.requests, context)));
        }
    }

    /// Takes the handler back to before the request, to try it again at the next news or at `deadline`.
    fn postpone(&mut self, deadline: Time, context: &mut Context<'_>) -> Step {
        if let Some(before) = self.before.take() {
            self.handler = *before;
        }
        context.host().1.request = Request { deadline: Some(deadline), ..Request::default() };
        self.mode = Mode::Postponed;
        wait()
    }
}

fn is_local(reach: &Reach) -> bool {
    reach.pinned || (reach.memory && !reach.stored)
}

/// Nothing wakes this key: news for a connection comes as a notification.
fn wait() -> Step {
    Step::Wait(Key::new("forwarding", b""))
}
