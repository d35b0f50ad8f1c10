//! Standard input, whole or as the lines that a person sees in it.

use std::io::{self, Read};

use crate::failure::{Failure, Result};

/// No server takes more. It keeps an endless input from filling memory.
pub const LARGEST_BYTES: usize = 256 << 20;

const READ_BYTES: usize = 256 << 10;
const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

/// The text itself, or all of standard input if it is `-`.
pub fn text_or_stdin(text: Vec<u8>) -> Result<Vec<u8>> {
    if text != b"-" {
        return Ok(text);
    }
    let mut all = Vec::new();
    io::stdin().take(LARGEST_BYTES as u64 + 1).read_to_end(&mut all).map_err(unreadable)?;
    if all.len() > LARGEST_BYTES {
        return Err(too_large("standard input"));
    }
    Ok(all)
}

pub struct Line<'a> {
    /// Counted from 1, blank lines included.
    pub number: u64,
    pub text: &'a [u8],
}

pub struct Lines<R> {
    source: R,
    chunk: Box<[u8]>,
    pending: Vec<u8>,
    /// How much of `pending` the last call handed out.
    handed_out: usize,
    line_count: u64,
    is_at_end: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R) -> Self {
        let chunk = vec![0; READ_BYTES].into();
        Self { source, chunk, pending: Vec::new(), handed_out: 0, line_count: 0, is_at_end: false }
    }

    /// The lines that have arrived, less the blank ones. It waits for one line, never for a second.
    pub fn arrived(&mut self) -> Result<Option<Vec<Line<'_>>>> {
        self.pending.drain(..self.handed_out);
        self.handed_out = self.read_past_a_newline()?;
        let text = &self.pending[..self.handed_out];
        if text.is_empty() {
            return Ok(None);
        }
        let is_first = self.line_count == 0;
        if is_first && matches!(text, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, 0, 0xFE, 0xFF, ..]) {
            return Err("the input is UTF-16 or UTF-32; save it as UTF-8, or convert it with iconv".into());
        }
        // Only input with no LF at all ends its lines with CR; elsewhere a lone CR is data.
        let ending = if is_first && self.is_at_end { b'\r' } else { b'\n' };
        let lines = text.split_inclusive(|&byte| byte == ending).filter_map(|mut text| {
            self.line_count += 1;
            // On any line, since files get joined with cat.
            text = text.strip_prefix(UTF8_MARK).unwrap_or(text);
            while let [start @ .., b'\r' | b'\n'] = text {
                text = start;
            }
            (!text.trim_ascii().is_empty()).then_some(Line { number: self.line_count, text })
        });
        Ok(Some(lines.collect()))
    }

    /// Returns how much of `pending` is whole lines.
    fn read_past_a_newline(&mut self) -> Result<usize> {
        while !self.is_at_end {
            if self.pending.len() > LARGEST_BYTES {
                return Err(too_large(&format!("line {}", self.line_count + 1)));
            }
            let count = self.source.read(&mut self.chunk).map_err(unreadable)?;
            let (before, fresh) = (self.pending.len(), &self.chunk[..count]);
            self.pending.extend_from_slice(fresh);
            if let Some(offset) = fresh.iter().rposition(|&byte| byte == b'\n') {
                return Ok(before + offset + 1);
            }
            self.is_at_end = count == 0;
        }
        Ok(self.pending.len())
    }
}

fn unreadable(cause: io::Error) -> Failure {
    format!("cannot read standard input: {cause}").into()
}

fn too_large(what: &str) -> Failure {
    format!("{what} is over {} MiB, too large for one message", LARGEST_BYTES >> 20).into()
}
