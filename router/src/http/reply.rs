//! Writing replies.

use serde::Serialize;

use super::head::Head;
use super::{Config, Outcome, guard};
use crate::{Code, Context, Refusal, handoff};

pub const HEAD_TOO_LARGE: Code = Code("HEAD_TOO_LARGE");
pub const LENGTH_REQUIRED: Code = Code("LENGTH_REQUIRED");
pub const GATEWAY_TIMEOUT: Code = Code("GATEWAY_TIMEOUT");
pub const JSON: &[u8] = b"application/json";
pub const TEXT: &[u8] = b"text/plain";
pub const OK: &str = "200 OK";
pub const NOT_FOUND: &str = "404 Not Found";

/// What the request has settled about its reply.
#[derive(Clone, Copy, Default)]
pub struct Reply<'a> {
    pub close: bool,
    version_1_0: bool,
    head_only: bool,
    allowed_origin: Option<&'a [u8]>,
}

impl<'a> Reply<'a> {
    pub fn to(head: &Head<'a>, config: &Config, context: &Context<'_>) -> Self {
        Reply {
            close: head.close || context.stopping(),
            version_1_0: head.version_1_0,
            head_only: head.method == b"HEAD",
            allowed_origin: head.origin.filter(|origin| guard::allows(config, origin)),
        }
    }

    /// Writes the status line and the common headers. More [`header`]s may follow, then [`Reply::finish`].
    ///
    /// Nearly any reply can show text that a client stored or sent, so none may run as a page of this server.
    pub fn begin(&self, output: &mut Vec<u8>, status: &str) {
        self.begin_with_policy(output, status, "sandbox");
    }

    fn begin_with_policy(&self, output: &mut Vec<u8>, status: &str, policy: &str) {
        output.extend_from_slice(b"HTTP/1.1 ");
        output.extend_from_slice(status.as_bytes());
        output.extend_from_slice(b"\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n");
        header(output, "Content-Security-Policy", policy.as_bytes());
        if self.close {
            header(output, "Connection", b"close");
        } else if self.version_1_0 {
            header(output, "Connection", b"keep-alive");
        }
        if let Some(origin) = self.allowed_origin {
            header(output, "Access-Control-Allow-Origin", origin);
            header(output, "Access-Control-Expose-Headers", b"X-Message-Id, X-Receipt, X-Attempts");
        }
    }

    /// Whether the body is to follow.
    pub fn end_head(&self, output: &mut Vec<u8>, content_type: &[u8], length: usize) -> bool {
        header(output, "Content-Type", content_type);
        number_header(output, "Content-Length", length as u64);
        output.extend_from_slice(b"\r\n");
        !self.head_only
    }

    pub fn finish(&self, output: &mut Vec<u8>, content_type: &[u8], body: &[u8]) {
        if self.end_head(output, content_type, body.len()) {
            output.extend_from_slice(body);
        }
    }

    /// One of the server's own pages, under its own Content-Security-Policy in place of the sandbox.
    pub fn page(&self, context: &mut Context<'_>, policy: &str, html: &str) -> Outcome {
        self.begin_with_policy(context.output(), OK, policy);
        self.finish(context.output(), b"text/html; charset=utf-8", html.as_bytes());
        Ok(None)
    }

    pub fn no_content(&self, context: &mut Context<'_>) -> Outcome {
        self.begin(context.output(), "204 No Content");
        context.output().extend_from_slice(b"\r\n");
        Ok(None)
    }

    pub fn send(&self, context: &mut Context<'_>, status: &str, content_type: &[u8], body: &[u8]) -> Outcome {
        self.begin(context.output(), status);
        self.finish(context.output(), content_type, body);
        Ok(None)
    }

    /// As [`Reply::send`] with `OK`, for a body that may be megabytes long.
    pub fn send_whole(&self, context: &mut Context<'_>, content_type: &[u8], body: Vec<u8>) -> Outcome {
        self.begin(context.output(), OK);
        if self.end_head(context.output(), content_type, body.len()) {
            context.output_whole(body);
        }
        Ok(None)
    }

    pub fn json(&self, context: &mut Context<'_>, value: &impl Serialize) -> Outcome {
        self.send_whole(context, JSON, serde_json::to_vec(value).expect("replies have string keys"))
    }

    pub fn success(&self, context: &mut Context<'_>) -> Outcome {
        self.send(context, OK, JSON, br#"{"message":"success"}"#)
    }

    pub fn refuse(&self, context: &mut Context<'_>, refusal: &Refusal) {
        let output = context.output();
        self.begin(output, status_of(refusal.code));
        if refusal.code == Code::AUTH {
            header(output, "WWW-Authenticate", b"Basic realm=\"hopperq\"");
        }
        self.finish_refusal(output, &refusal.message);
    }

    pub fn refuse_method(&self, context: &mut Context<'_>, allowed: &str) -> Outcome {
        let output = context.output();
        self.begin(output, "405 Method Not Allowed");
        header(output, "Allow", allowed.as_bytes());
        self.finish_refusal(output, &format!("this path takes {allowed}"));
        Ok(None)
    }

    fn finish_refusal(&self, output: &mut Vec<u8>, message: &str) {
        self.finish(output, JSON, serde_json::json!({ "message": message }).to_string().as_bytes());
    }
}

pub fn header(output: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        output.extend_from_slice(part);
    }
}

pub fn number_header(output: &mut Vec<u8>, name: &str, number: u64) {
    header(output, name, itoa::Buffer::new().format(number).as_bytes());
}

fn status_of(code: Code) -> &'static str {
    match code {
        Code::AUTH => "401 Unauthorized",
        Code::FORBIDDEN => "403 Forbidden",
        Code::NOT_FOUND | Code::ROUTER_OFF => NOT_FOUND,
        Code::TIMEOUT => "408 Request Timeout",
        Code::STALE_RECEIPT => "409 Conflict",
        LENGTH_REQUIRED => "411 Length Required",
        Code::TOO_LARGE => "413 Content Too Large",
        Code::QUEUE_FULL => "429 Too Many Requests",
        HEAD_TOO_LARGE => "431 Request Header Fields Too Large",
        Code::DAMAGED => "500 Internal Server Error",
        Code::BUSY | Code::LIMIT | Code::UNAVAILABLE | handoff::NO_SUBSCRIBERS => "503 Service Unavailable",
        handoff::FAILED => "502 Bad Gateway",
        GATEWAY_TIMEOUT => "504 Gateway Timeout",
        Code::DISK_FULL => "507 Insufficient Storage",
        _ => "400 Bad Request",
    }
}
