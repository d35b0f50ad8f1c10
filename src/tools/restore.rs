//! Reading a dump into a new journal.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use hopperq_router::Body;
use hopperq_router::host::Structures;

use super::MEMBERSHIP;
use super::builder::Builder;
use super::line::{Chain, First, Line, Text, VERSION, take_bytes};
use crate::journal::disk::Disk;

const BUFFER_BYTES: usize = 64 << 10;
const LONGEST_FIRST_LINE_BYTES: u64 = 4 << 10;
/// The largest body that any server takes, with every byte escaped.
const LONGEST_LINE_BYTES: u64 = 7 * crate::LARGEST_MAX_MESSAGE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    Verify,
    /// For a dump that was edited on purpose.
    Ignore,
}

/// Fills `disk`, which must hold no journal, and gives the number of changes. `state` must be empty.
/// After an error, what is on `disk` must be thrown away.
pub fn restore(input: impl Read, checks: Checks, state: Structures, disk: Arc<dyn Disk>) -> io::Result<u64> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let input = BufReader::with_capacity(BUFFER_BYTES, text);
    let mut lines = Lines { input, line: Vec::new(), number: 0, chain: Chain::default(), checks };

    let mut builder = Builder::new(disk, state, lines.first()?.time)?;
    let mut count = 0;
    loop {
        if !lines.advance(LONGEST_LINE_BYTES)? {
            return Err(lines.fault("the dump is cut short here: its last line, {\"end\":true}, is missing"));
        }
        lines.verify()?;
        let line = lines.parse()?;
        if line.end && line.structure.is_none() {
            break;
        }
        commit(&line, checks, &mut builder).map_err(|fault| lines.fault(&fault))?;
        count += 1;
        builder.write_if_due()?;
    }
    if lines.advance(LONGEST_FIRST_LINE_BYTES)? {
        return Err(lines.fault("it follows the end of the dump; restore one dump at a time"));
    }
    builder.finish().map(|()| count)
}

fn commit(line: &Line<'_>, checks: Checks, builder: &mut Builder) -> Result<(), String> {
    let Text(structure) = line.structure.as_ref().ok_or("it names no structure")?;
    if structure == MEMBERSHIP {
        return Err("a dump cannot hold a cluster's members".into());
    }
    let change = match (line.change, take_bytes("change", None, line.change_base64.as_ref())?) {
        (Some(json), None) => builder.state().change_from_json(structure, json.get())?,
        (None, Some(encoded)) => encoded.into_owned(),
        _ => return Err("it needs either change or change_base64".into()),
    };
    let label = take_bytes("label", line.label.as_ref(), line.label_base64.as_ref())?.unwrap_or_default();
    if label.len() > Body::MAX_LABEL_BYTES {
        return Err(format!("its label is over {} bytes", Body::MAX_LABEL_BYTES));
    }
    let data = take_bytes("body", line.body.as_ref(), line.body_base64.as_ref())?;
    let body = data.as_deref().map(|data| (&*label, data));
    if checks == Checks::Ignore
        && let Some(fault) = builder.state().fault_in(structure, &change, body)
    {
        return Err(fault.into());
    }
    builder.commit(structure, &change, body)
}

struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    chain: Chain,
    checks: Checks,
}

impl<R: BufRead> Lines<R> {
    fn first(&mut self) -> io::Result<First> {
        if !self.advance(LONGEST_FIRST_LINE_BYTES)? {
            return Err(self.fault("the input is empty; give it the output of `hopperq dump`"));
        }
        match serde_json::from_slice::<First>(&self.line) {
            Ok(first) if first.hopperq_dump > VERSION => Err(self.fault(&format!(
                "the dump is in format {}, newer than this program's {VERSION}; upgrade hopperq",
                first.hopperq_dump
            ))),
            // Everything with a deadline would expire at once. That is the year 2286.
            Ok(first) if self.checks == Checks::Ignore && first.time.0 >= 10_u64.pow(13) => {
                Err(self.fault("its time is centuries ahead; give it in milliseconds since 1970"))
            }
            Ok(first) => self.verify().map(|()| first),
            Err(_) => Err(self.fault(
                "a dump starts with a whole line like {\"hopperq_dump\":1,...}; if it is compressed, unpack it",
            )),
        }
    }

    /// Reads the next line that is not blank. False at the end of the input.
    fn advance(&mut self, max_bytes: u64) -> io::Result<bool> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.input.by_ref().take(max_bytes).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(_) if self.line.trim_ascii().is_empty() => {}
                Ok(_) => return Ok(true),
                Err(error) => return Err(self.fault(&format!("cannot read it: {error}"))),
            }
        }
    }

    fn verify(&mut self) -> io::Result<()> {
        if self.checks == Checks::Ignore || self.chain.accepts(self.line.trim_ascii()) {
            Ok(())
        } else if !self.line.ends_with(b"\n") {
            Err(self.fault("the dump is cut short within this line"))
        } else {
            Err(self.fault(
                "it fails its check, so it is damaged or the line before it is missing; \
                 if the dump was changed on purpose, pass --edited",
            ))
        }
    }

    fn parse(&self) -> io::Result<Line<'_>> {
        let text = str::from_utf8(self.line.trim_ascii_end()).map_err(|_| self.fault("it is not UTF-8"))?;
        serde_json::from_str(text).map_err(|error| self.fault(&error.to_string()))
    }

    fn fault(&self, fault: &str) -> io::Error {
        // The JSON parser sees one line at a time, so its own line numbers would mislead.
        let fault = fault.replace(" at line 1 column ", " at column ");
        io::Error::new(ErrorKind::InvalidData, format!("line {}: {fault}", self.number))
    }
}
