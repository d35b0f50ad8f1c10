//! A request's first line and headers.

use memchr::{memchr, memrchr};

use super::malformed;
use super::reply::HEAD_TOO_LARGE;
use crate::Result;
use crate::units::{quoted, unsigned};

const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;

/// Looks for the end of a head, judging each line as soon as it ends.
#[derive(Clone, Copy, Default)]
pub struct Scan {
    line_start: usize,
    scanned: usize,
    complete: bool,
}

impl Scan {
    pub fn head_length(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let input = &input[..input.len().min(MAX_HEAD_BYTES)];
        while !self.complete {
            let Some(newline) = memchr(b'\n', &input[self.scanned..]) else {
                self.scanned = input.len();
                return match input.len() {
                    MAX_HEAD_BYTES => Err(HEAD_TOO_LARGE.because("the request's head is over 16 KiB")),
                    _ => Ok(None),
                };
            };
            let line = &input[self.line_start..self.scanned + newline];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if memchr(b'\r', line).is_some() {
                return Err(malformed("the head holds a lone CR; end lines with CRLF or LF"));
            } else if self.line_start == 0 {
                request_line(line)?;
            } else if line.is_empty() {
                self.complete = true;
            } else if line.iter().find(|&&byte| !is_token(byte)) != Some(&b':') {
                return Err(malformed(format!(
                    "{} is no header; a blank line must precede the body",
                    quoted(line)
                )));
            }
            self.scanned += newline + 1;
            self.line_start = self.scanned;
        }
        Ok(Some(self.scanned))
    }
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-!#$%&'*+.^_`|~".contains(&byte)
}

/// The method, the target and whether it is HTTP/1.0. The target may hold spaces.
fn request_line(line: &[u8]) -> Result<(&[u8], &[u8], bool)> {
    let line = line.trim_ascii_end();
    match (memchr(b' ', line), memrchr(b' ', line)) {
        (Some(first), Some(last)) if first < last && matches!(&line[last..], b" HTTP/1.1" | b" HTTP/1.0") => {
            Ok((&line[..first], line[first..last].trim_ascii(), line.ends_with(b"0")))
        }
        _ => Err(malformed("the first line must be METHOD /path HTTP/1.1, then headers and a blank line")),
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Framing {
    #[default]
    Unstated,
    Length(u64),
    Chunked,
}

#[derive(Default)]
pub struct Head<'a> {
    pub method: &'a [u8],
    pub path: &'a [u8],
    pub query: &'a [u8],
    pub version_1_0: bool,
    pub framing: Framing,
    pub close: bool,
    pub expects_continue: bool,
    pub prefetch: bool,
    pub accepts_events: bool,
    pub proxied: bool,
    pub host: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
    pub fetch_site: Option<&'a [u8]>,
    pub authorization: Option<&'a [u8]>,
    pub content_type: Option<&'a [u8]>,
    pub last_event_id: Option<&'a [u8]>,
}

impl<'a> Head<'a> {
    /// `bytes` is a whole head, as found by [`Scan`].
    pub fn parse(bytes: &'a [u8]) -> Result<Head<'a>> {
        let (line, headers) = split(bytes, b'\n');
        let (method, target, version_1_0) = request_line(line)?;
        let (path, query) = split(target, b'?');
        let mut head = Head { method, path, query, version_1_0, close: version_1_0, ..Head::default() };
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        match httparse::parse_headers(headers, &mut slots) {
            Ok(httparse::Status::Complete((_, headers))) => {
                headers.iter().try_for_each(|header| head.read(header.name, header.value.trim_ascii()))?;
            }
            Err(httparse::Error::TooManyHeaders) => return Err(HEAD_TOO_LARGE.because("over 100 headers")),
            _ => return Err(malformed("a header has no name or holds a control character")),
        }
        if !path.starts_with(b"/") && path != b"*" {
            let address = split(path, b':').1.strip_prefix(b"//");
            let (host, path) = split(address.ok_or_else(|| malformed("the path must start with /"))?, b'/');
            (head.host, head.path) = (Some(host), path);
        }
        Ok(head)
    }

    fn read(&mut self, name: &str, value: &'a [u8]) -> Result<()> {
        let named = |known: &str| name.eq_ignore_ascii_case(known);
        let lists = |word: &[u8]| {
            value.split(|byte| b",;".contains(byte)).any(|item| item.trim_ascii().eq_ignore_ascii_case(word))
        };
        if named("host") {
            if self.host.replace(value).is_some() {
                return Err(malformed("there are two Host headers; send one"));
            }
        } else if named("content-length") {
            let length =
                unsigned(value, 10).ok_or_else(|| malformed("Content-Length must be digits alone"))?;
            self.frame(Framing::Length(length))?;
        } else if named("transfer-encoding") {
            if !value.eq_ignore_ascii_case(b"chunked") || self.framing == Framing::Chunked || self.version_1_0
            {
                return Err(malformed("the only Transfer-Encoding is chunked, once, on HTTP/1.1"));
            }
            self.frame(Framing::Chunked)?;
        } else if named("content-type") {
            self.content_type = Some(value);
        } else if named("connection") {
            self.close = lists(b"close") || (self.close && !(self.version_1_0 && lists(b"keep-alive")));
        } else if named("expect") {
            self.expects_continue = !self.version_1_0 && lists(b"100-continue");
        } else if named("accept") {
            self.accepts_events |= lists(b"text/event-stream");
        } else if named("last-event-id") {
            self.last_event_id = Some(value);
        } else if named("authorization") {
            self.authorization = Some(value);
        } else if named("origin") {
            self.origin = Some(value);
        } else if named("sec-fetch-site") {
            self.fetch_site = Some(value);
        } else if named("sec-purpose") || named("purpose") || named("x-moz") {
            self.prefetch |= lists(b"prefetch");
        } else if named("forwarded") || named("x-forwarded-for") {
            self.proxied = true;
        }
        Ok(())
    }

    fn frame(&mut self, framing: Framing) -> Result<()> {
        if self.framing != Framing::Unstated && self.framing != framing {
            return Err(malformed(
                "the body's length is given in two ways; send one Content-Length, or chunks",
            ));
        }
        self.framing = framing;
        Ok(())
    }
}

/// What precedes and what follows the first `separator`.
pub fn split(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr(separator, bytes).map_or((bytes, b""), |position| (&bytes[..position], &bytes[position + 1..]))
}
