//! Who may ask: tokens, and the rules that keep other sites' pages and unexpected proxies out.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Config;
use super::head::{Head, split};
use crate::units::quoted;
use crate::{Code, Context, Result};

pub fn allows(config: &Config, origin: &[u8]) -> bool {
    let matches = |allowed: &String| allowed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin);
    config.allowed_origins.iter().any(|allowed| allowed == "*" || matches(allowed))
}

pub fn admit(
    config: &Config,
    head: &Head<'_>,
    query_token: Option<Cow<'_, [u8]>>,
    context: &mut Context<'_>,
) -> Result<()> {
    let is_basic =
        query_token.is_none() && head.authorization.is_some_and(|it| credentials(it, b"basic").is_some());
    let token = query_token.or_else(|| header_token(head.authorization?));
    context.authenticate(token.as_deref())?;
    if context.has_token() {
        // A browser adds the password that it remembers to any site's form or image.
        if is_basic && head.fetch_site != Some(b"same-origin") && is_foreign(config, head) {
            return Err(Code::FORBIDDEN
                .because("a page of another site sent this; use Bearer or ?token=, or give its origin to --allow-origin"));
        }
        return Ok(());
    }
    if head.proxied {
        context.require_some_right()?;
    }
    let fault = if head.proxied && !config.open && !context.is_guarded() {
        "this request came through a proxy; give the server a token, or start it with --open".into()
    } else if let Some(host) =
        head.host.filter(|host| config.loopback_only && !config.open && !is_loopback(host))
    {
        format!(
            "the Host {} is not this machine; send a token, or start the server with --open",
            quoted(host)
        )
    } else if is_foreign(config, head) {
        "a page of another site sent this; send a token, or give its origin to --allow-origin".into()
    } else {
        return Ok(());
    };
    Err(Code::FORBIDDEN.because(fault))
}

/// With Basic the token is the password, or the user if there is no password.
fn header_token(authorization: &[u8]) -> Option<Cow<'_, [u8]>> {
    if let Some(token) = credentials(authorization, b"bearer") {
        return Some(token.into());
    }
    let decoded = BASE64_STANDARD.decode(credentials(authorization, b"basic")?).ok()?;
    let (user, password) = split(&decoded, b':');
    Some(if password.is_empty() { user } else { password }.to_vec().into())
}

fn credentials<'a>(authorization: &'a [u8], scheme: &[u8]) -> Option<&'a [u8]> {
    let (given, credentials) = split(authorization, b' ');
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim_ascii())
}

fn is_foreign(config: &Config, head: &Head<'_>) -> bool {
    let marked = head.fetch_site.is_some_and(|site| !matches!(site, b"same-origin" | b"none"));
    match head.origin {
        Some(origin) if allows(config, origin) => false,
        Some(origin) => {
            marked || head.host.is_none() || split(origin, b':').1.strip_prefix(b"//") != head.host
        }
        None => marked && !allows(config, b"*"),
    }
}

fn is_loopback(host: &[u8]) -> bool {
    let name = host.strip_prefix(b"[").map_or_else(|| split(host, b':').0, |address| split(address, b']').0);
    let address = || str::from_utf8(name).ok()?.parse::<IpAddr>().ok();
    name.is_empty() || name.eq_ignore_ascii_case(b"localhost") || address().is_some_and(|it| it.is_loopback())
}
