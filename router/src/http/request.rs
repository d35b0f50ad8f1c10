//! A whole request, as a route sees it.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::follower::Follower;
use super::head::{Framing, Head, split};
use super::reply::{LENGTH_REQUIRED, Reply};
use crate::{Name, Options, Result};

pub struct Request<'a> {
    pub head: &'a Head<'a>,
    pub options: Options<'a>,
    pub reply: Reply<'a>,
    pub(super) body: &'a [u8],
    /// A route sets this to give the rest of the connection to a stream.
    pub(super) follower: &'a mut Option<Box<Follower>>,
}

impl<'a> Request<'a> {
    /// The body, which the request must have announced.
    pub fn body(&self) -> Result<&'a [u8]> {
        if self.head.framing == Framing::Unstated {
            return Err(
                LENGTH_REQUIRED.because("send a Content-Length header with the body's length in bytes")
            );
        }
        Ok(self.body)
    }

    /// The decoded path segment at `position`, counting from 0.
    pub fn segment(&self, position: usize) -> Cow<'a, [u8]> {
        decoded(segments(self.head.path).nth(position).unwrap_or_default())
    }
}

pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/')
}

pub fn decoded(encoded: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(encoded).into()
}

pub fn decoded_name(encoded: &[u8]) -> Result<Name<'static>> {
    Ok(Name::new(&decoded(encoded))?.owned())
}

/// The pairs of a query or a form. A stray `%` and raw UTF-8 are kept.
pub fn pairs(form: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, Cow<'_, [u8]>)> {
    form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = split(pair, b'=');
        (form_decoded(name), form_decoded(value))
    })
}

fn form_decoded(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return decoded(text);
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Cow::Owned(percent_decode(&spaced).collect())
}
