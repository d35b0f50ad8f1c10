//! The table of routes, and finding the one that a request means.

use super::head::Head;
use super::reply::{BAD_METHOD, OK, Reply, TEXT, header};
use super::request::{pairs, segments};
use super::{Config, Outcome, Request, guard, items, queue};
use crate::{Code, Context, Options};

/// Routes that are turned on and off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Always on, and open to everyone.
    Public,
    Queues,
}

impl Group {
    pub const ALL: &[Group] = &[Group::Public, Group::Queues];
}

pub struct Route {
    pub group: Group,
    pub methods: &'static [&'static str],
    /// `*` is any segment, `NAME` one that is not reserved, and `..` any number of further ones.
    pub path: &'static [&'static str],
    /// Whether it changes nothing, and so may serve HEAD and a prefetch.
    pub safe: bool,
    run: Run,
}

type Run = fn(&mut Request<'_>, &mut Context<'_>) -> Outcome;
type Words = &'static [&'static str];

const fn reads(group: Group, path: Words, run: Run) -> Route {
    Route { group, methods: &["GET", "HEAD"], path, safe: true, run }
}

const fn changes(group: Group, methods: Words, path: Words, run: Run) -> Route {
    Route { group, methods, path, safe: false, run }
}

/// The first match serves.
pub const ROUTES: &[Route] = {
    use Group::{Public, Queues};
    &[
        changes(Queues, &["GET"], &["queue", "*"], queue::pop),
        changes(Queues, &["POST", "PUT"], &["queue", "*"], queue::post),
        changes(Queues, &["POST", "PUT"], &["queue", "*", "queue", "*", ".."], queue::post_to_several),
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
        changes(Queues, &["PUT"], &["queue", "*", "settings"], queue::configure),
        changes(Queues, &["DELETE"], &["queue", "*", "message", "*"], queue::cancel),
        changes(Queues, &["POST"], &["queue", "*", "move"], queue::move_all),
        reads(Queues, &["queues"], queue::names),
        reads(Public, &[""], welcome),
        reads(Public, &["index.html"], welcome),
        reads(Public, &["crossdomain.xml"], crossdomain),
        reads(Public, &["health"], health),
        changes(Queues, &["POST"], &["NAME"], items::post),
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

pub(super) fn serve(
    config: &Config,
    head: &Head<'_>,
    body: &[u8],
    reply: Reply<'_>,
    context: &mut Context<'_>,
) -> Outcome {
    if head.method == b"OPTIONS" && head.origin.is_some_and(|origin| guard::allows(config, origin)) {
        return preflight(reply, context);
    }
    let candidates = || {
        let on = |route: &&Route| route.group == Group::Public || config.groups.contains(&route.group);
        ROUTES.iter().filter(on).filter(|route| route.covers(head.path))
    };
    let route =
        candidates().find(|route| route.methods.iter().any(|method| method.as_bytes() == head.method));
    // `_` is the cache-buster that jQuery adds.
    let mut options: Options<'_> = pairs(head.query).filter(|(name, _)| **name != *b"_").collect();
    if route.is_none_or(|route| route.group != Group::Public) {
        guard::admit(config, head, options.bytes("token")?, context)?;
    }
    match route {
        Some(route) if head.prefetch && !route.safe => {
            Err(Code::FORBIDDEN.because("this request changes data, so it is not served to a prefetch"))
        }
        Some(route) => (route.run)(&mut Request { head, options, reply, body }, context),
        None => {
            let methods: Vec<_> = candidates().flat_map(|route| route.methods).copied().collect();
            if methods.is_empty() {
                return Err(Code::NOT_FOUND.because("there is no such route; GET / shows the main ones"));
            }
            Err(BAD_METHOD.because(format!("this path takes {}", methods.join(", "))))
        }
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

fn welcome(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let page = "<!doctype html><title>hopperq</title><h1>Welcome to hopperq</h1>\
        <p>POST /queue/NAME pushes a message, GET /queue/NAME pops one, and GET /queues lists the queues.\n";
    request.reply.send(context, OK, b"text/html; charset=utf-8", page.as_bytes())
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
