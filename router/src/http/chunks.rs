//! Decoding a chunked upload as it arrives.

use super::head::split;
use super::malformed;
use crate::units::unsigned;
use crate::{Context, Result};

const MAX_LINE_BYTES: usize = 256;
/// Sizes, extensions and trailers may take this much, and 8 bytes more for each byte of the body.
const FREE_FRAMING_BYTES: usize = 16 * 1024;

#[derive(Clone, Default)]
pub struct Chunks {
    pub body: Vec<u8>,
    /// How much input has been decoded.
    pub position: usize,
    next: Part,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Size,
    Data(usize),
    DataEnd,
    Trailer,
    End,
}

impl Chunks {
    /// Whether the body is whole. `input` is everything after the head.
    pub fn advance(&mut self, input: &[u8], context: &Context<'_>) -> Result<bool> {
        loop {
            self.next = match self.next {
                Part::End => return Ok(true),
                Part::Data(length) => {
                    context.admit_request((self.body.len() + length) as u64)?;
                    let Some(data) = input[self.position..].get(..length) else { return Ok(false) };
                    self.body.extend_from_slice(data);
                    self.position += length;
                    Part::DataEnd
                }
                part => match (part, self.line(input)?) {
                    (_, None) => return Ok(false),
                    (Part::Size, Some(line)) => match unsigned(split(line, b';').0.trim_ascii_end(), 16) {
                        None => return Err(malformed("a chunk's size must be hexadecimal digits")),
                        Some(0) => Part::Trailer,
                        Some(length) => {
                            context.admit_request(length).map(|()| Part::Data(length as usize))?
                        }
                    },
                    (Part::DataEnd, Some(b"")) => Part::Size,
                    (Part::DataEnd, _) => return Err(malformed("a chunk is longer than its size says")),
                    (_, Some(b"")) => Part::End,
                    _ => Part::Trailer,
                },
            };
        }
    }

    fn line<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>> {
        let rest = &input[self.position..];
        let newline = memchr::memchr(b'\n', rest);
        if newline.unwrap_or(rest.len()) > MAX_LINE_BYTES
            || self.position > FREE_FRAMING_BYTES + 9 * self.body.len()
        {
            return Err(malformed("the chunks' sizes, extensions or trailers are too long"));
        }
        let Some(newline) = newline else { return Ok(None) };
        self.position += newline + 1;
        let line = rest[..newline].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
        line.map(Some).ok_or_else(|| malformed("the lines of a chunked body must end in CRLF"))
    }
}
