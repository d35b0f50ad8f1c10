//! The table of routes, and finding the one that a request means.

use super::follower::Follower;
use super::head::{Head, split};
use super::reply::{OK, Reply, TEXT, header};
use super::request::{decoded, pairs, segments};
use super::{Config, Outcome, Request, bloom, call, cluster, dashboard, guard, items, queue, report, stream};
use crate::access::Right;
use crate::{Code, Context, Options, Refusal, Result};

/// Routes that are turned on and off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Always on. These show and change nothing that is stored, so they ask for no token and skip the browser rules.
    Public,
    Queues,
    Reports,
    Calls,
    Filters,
    Streams,
}

impl Group {
    pub const ALL: &[Group] =
        &[Group::Public, Group::Queues, Group::Reports, Group::Calls, Group::Filters, Group::Streams];
}

pub struct Route {
    pub group: Group,
    pub methods: &'static [&'static str],
    /// `*` is any segment, `NAME` one that is not reserved, and `..` any number of further ones.
    pub path: &'static [&'static str],
    /// Whether it changes nothing, and so may serve HEAD and a prefetch.
    pub safe: bool,
    /// The right that sending its body needs, on the first name in the path.
    upload: Option<Right>,
    run: Run,
}

type Run = fn(&mut Request<'_>, &mut Context<'_>) -> Outcome;
type Words = &'static [&'static str];

const fn reads(group: Group, path: Words, run: Run) -> Route {
    Route { group, methods: &["GET", "HEAD"], path, safe: true, upload: None, run }
}

const fn changes(group: Group, methods: Words, path: Words, run: Run) -> Route {
    Route { group, methods, path, safe: false, upload: None, run }
}

const fn uploads(group: Group, methods: Words, path: Words, right: Right, run: Run) -> Route {
    Route { upload: Some(right), ..changes(group, methods, path, run) }
}

/// The first match serves.
pub const ROUTES: &[Route] = {
    use Group::{Calls, Filters, Public, Queues, Reports, Streams};
    use Right::{Admin, Push};
    &[
        changes(Queues, &["GET"], &["queue", "*"], queue::pop),
        uploads(Queues, &["POST", "PUT"], &["queue", "*"], Push, queue::post),
        uploads(Queues, &["POST", "PUT"], &["queue", "*", "queue", "*", ".."], Push, queue::post_to_several),
        changes(Queues, &["DELETE"], &["queue", "*"], queue::delete),
        changes(Queues, &["DELETE"], &["queue", "*", "queue", "*", ".."], queue::delete),
        changes(Queues, &["GET"], &["queue", "*", "push"], queue::push_by_get),
        changes(Queues, &["POST", "GET"], &["queue", "*", "done", "*"], queue::done),
        changes(Queues, &["POST", "GET"], &["queue", "*", "retry", "*"], queue::retry),
        changes(Queues, &["POST", "GET"], &["queue", "*", "touch", "*"], queue::touch),
        changes(Queues, &["POST", "GET"], &["queue", "*", "release", "*"], queue::release),
        reads(Queues, &["queue", "*", "peek"], queue::peek),
        reads(Queues, &["queue", "*", "stats"], queue::stats),
        reads(Queues, &["queue", "*", "settings"], queue::settings),
        uploads(Queues, &["PUT"], &["queue", "*", "settings"], Admin, queue::configure),
        changes(Queues, &["DELETE"], &["queue", "*", "message", "*"], queue::cancel),
        changes(Queues, &["POST"], &["queue", "*", "move"], queue::move_all),
        changes(Queues, &["POST"], &["queue", "*", "purge"], queue::purge),
        reads(Queues, &["queues"], queue::names),
        reads(Reports, &["metrics"], report::metrics),
        reads(Reports, &["stats"], report::stats),
        reads(Reports, &["cluster"], cluster::show),
        changes(Reports, &["DELETE"], &["cluster", "*"], cluster::remove),
        uploads(Streams, &["POST"], &["stream", "*"], Push, stream::post),
        reads(Streams, &["stream", "*"], stream::read),
        changes(Streams, &["GET"], &["stream", "*", "push"], stream::post),
        uploads(Streams, &["POST", "GET"], &["push", "*"], Push, stream::post_by_hash),
        uploads(Calls, &["POST"], &["call", "*"], Push, call::call),
        reads(Filters, &["bloom", "*"], bloom::get),
        reads(Filters, &["bloom", "*", "*"], bloom::get),
        changes(Filters, &["POST"], &["bloom", "*"], bloom::post),
        changes(Filters, &["POST"], &["bloom", "*", "*"], bloom::post),
        changes(Filters, &["DELETE"], &["bloom", "*"], bloom::delete),
        changes(Filters, &["DELETE"], &["bloom", "*", "*"], bloom::delete),
        changes(Filters, &["PUT"], &["bloom", "*"], bloom::put),
        reads(Public, &[""], dashboard::page),
        reads(Public, &["index.html"], dashboard::page),
        reads(Public, &["crossdomain.xml"], crossdomain),
        reads(Public, &["health"], health),
        uploads(Queues, &["POST"], &["NAME"], Push, items::post),
        changes(Queues, &["GET"], &["NAME"], items::pop),
        changes(Queues, &["DELETE"], &["NAME"], items::delete),
    ]
};

impl Route {
    fn covers(&self, path: &[u8]) -> bool {
        let mut segments = segments(path);
        let matched = self.path.iter().all(|&pattern| match pattern {
            ".." => true,
            "*" => segments.next().is_some(),
            "NAME" => segments.next().is_some_and(|name| !items::is_reserved(name)),
            word => segments.next() == Some(word.as_bytes()),
        });
        matched && (self.path.last() == Some(&"..") || segments.next().is_none())
    }
}

fn candidates(config: &Config, head: &Head<'_>) -> impl Iterator<Item = &'static Route> {
    // Most routes are ruled out by the first segment, which is so found only once.
    let first = segments(head.path).next().unwrap_or_default();
    let may_cover = move |route: &&Route| route.path[0].as_bytes() == first || route.path[0] == "NAME";
    let is_on = |route: &&Route| route.group == Group::Public || config.groups.contains(&route.group);
    ROUTES.iter().filter(may_cover).filter(|route| route.covers(head.path)).filter(is_on)
}

/// Finds the route and checks who is asking. What is left of the query is the route's.
fn admit<'a>(
    config: &Config,
    head: &Head<'a>,
    context: &mut Context<'_>,
) -> Result<(Option<&'static Route>, Options<'a>)> {
    let route = candidates(config, head)
        .find(|route| route.methods.iter().any(|method| method.as_bytes() == head.method));
    // `_` is the cache-buster that jQuery adds.
    let mut options: Options<'_> = pairs(head.query).filter(|(name, _)| **name != *b"_").collect();
    if route.is_none_or(|route| route.group != Group::Public) {
        guard::admit(config, head, options.bytes("token")?, context)
            .inspect_err(|_| context.pin_to_node())?;
    }
    Ok((route, options))
}

/// Judges a request whose body is still to come, so that nobody who will be refused has one buffered.
pub(super) fn admit_upload(config: &Config, head: &Head<'_>, context: &mut Context<'_>) -> Result<()> {
    let Some(Route { upload: Some(right), path, .. }) = admit(config, head, context)?.0 else {
        return context.require_some_right();
    };
    let named = segments(head.path).zip(*path).find(|(_, pattern)| matches!(**pattern, "*" | "NAME"));
    let names = decoded(named.map_or(b"", |(segment, _)| segment));
    context.require(*right, &String::from_utf8_lossy(split(&names, b',').0))
}

pub(super) fn serve(
    config: &Config,
    head: &Head<'_>,
    body: &[u8],
    reply: Reply<'_>,
    follower: &mut Option<Box<Follower>>,
    context: &mut Context<'_>,
) -> Outcome {
    if head.method == b"OPTIONS" && head.origin.is_some_and(|origin| guard::allows(config, origin)) {
        return preflight(reply, context);
    }
    match admit(config, head, context)? {
        (Some(route), _) if head.prefetch && !route.safe => {
            Err(Code::FORBIDDEN.because("this request changes data, so it is not served to a prefetch"))
        }
        (Some(route), options) => (route.run)(&mut Request { head, options, reply, body, follower }, context),
        (None, _) => {
            // Its method could be a line verb, and another node would then take the connection for lines.
            context.pin_to_node();
            let mut methods: Vec<_> =
                candidates(config, head).flat_map(|route| route.methods).copied().collect();
            methods.sort_unstable();
            methods.dedup();
            if methods.is_empty() {
                return Err(no_route(head.path));
            }
            reply.refuse_method(context, &methods.join(", "))
        }
    }
}

fn no_route(path: &[u8]) -> Refusal {
    let off = |router| {
        Code::ROUTER_OFF.because(format!("this path's router is off; add {router} to the server's --routers"))
    };
    match ROUTES.iter().find(|route| route.covers(path)).map(|route| route.group) {
        Some(Group::Queues | Group::Calls) => off("mq"),
        Some(Group::Filters) => off("bloom"),
        Some(_) => Code::ROUTER_OFF.because("this server has this path turned off"),
        None if path.starts_with(b"/bloom/") => Code::NOT_FOUND
            .because("there is no such route; an item with a slash goes in the query: /bloom/NAME?item=..."),
        None => Code::NOT_FOUND.because("there is no such route; GET / shows the main ones"),
    }
}

fn preflight(reply: Reply<'_>, context: &mut Context<'_>) -> Outcome {
    let output = context.output();
    reply.begin(output, OK);
    header(output, "Access-Control-Allow-Methods", b"GET, POST, PUT, DELETE");
    header(output, "Access-Control-Allow-Headers", b"Authorization, *");
    reply.finish(output, TEXT, b"");
    Ok(None)
}

fn crossdomain(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let policy =
        br#"<?xml version="1.0"?><cross-domain-policy><allow-access-from domain="*"/></cross-domain-policy>"#;
    request.reply.send(context, OK, b"text/xml", policy)
}

fn health(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    context.health().map_err(|refusal| Code::UNAVAILABLE.because(refusal.message))?;
    request.reply.success(context)
}
