//! Writing all state as JSON lines.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use hopperq_router::Contents;
use hopperq_router::host::{Record, Structures, read_body};

use super::line::{Chain, VERSION, put_base64, put_bytes};
use super::view::View;
use super::{each_change, no_data};
use crate::journal::bodies::BodyReader;
use crate::journal::disk::Disk;
use crate::journal::recovery::recover;

const BUFFER_BYTES: usize = 64 << 10;

/// Dumps all that was acknowledged before this call, whether or not a server is running on `disk`.
/// `state` must be empty. After an error the output has no last line, and so cannot be restored.
pub fn dump(disk: Arc<dyn Disk>, mut state: Structures, output: impl Write) -> io::Result<()> {
    let (view, _) = View::pin(disk)?;
    let recovered = recover(&*view, &mut state)?.ok_or_else(|| no_data(&*view))?;
    let mut bodies = BodyReader::new(view, recovered.files);

    let (mut output, mut chain) = (BufWriter::with_capacity(BUFFER_BYTES, output), Chain::default());
    let mut emit = |fields: &[u8]| {
        [fields, &chain.ending(fields), b"\n"]
            .iter()
            .try_for_each(|part| output.write_all(part))
            .map_err(unwritten)
    };
    emit(format!(r#"{{"hopperq_dump":{VERSION},"time":{}"#, recovered.stamp.time.0).as_bytes())?;
    let mut line = Vec::new();
    each_change(&state, |record| {
        line.clear();
        put_change(&mut line, &state, record)?;
        if let Some(body) = record.body {
            let Contents { label, data } =
                read_body(body, &mut bodies).map_err(|refusal| io::Error::other(refusal.message))?;
            if !label.is_empty() {
                put_bytes(&mut line, "label", &label)?;
            }
            put_bytes(&mut line, "body", &data)?;
        }
        emit(&line)
    })?;
    emit(br#"{"end":true"#)?;
    output.flush().map_err(unwritten)
}

/// A change as a dump would show it, without its body.
pub(super) fn describe(state: &Structures, record: Record<'_>) -> io::Result<String> {
    let mut line = Vec::new();
    put_change(&mut line, state, record)?;
    Ok(String::from_utf8_lossy(&line).into_owned() + "}")
}

fn put_change(line: &mut Vec<u8>, state: &Structures, record: Record<'_>) -> io::Result<()> {
    line.extend_from_slice(br#"{"structure":"#);
    serde_json::to_writer(&mut *line, record.structure)?;
    let start = line.len();
    line.extend_from_slice(br#","change":"#);
    if !state.change_to_json(record, line) {
        line.truncate(start);
        put_base64(line, "change", record.change)?;
    }
    Ok(())
}

fn unwritten(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write the dump: {error}"))
}
