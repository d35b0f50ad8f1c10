//! Applying frames on this thread while another reads and checks those that follow.

use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::{io, mem, thread};

/// Frames cross between the threads this much at a time, since each crossing may cost a wake-up.
const PARCEL_BYTES: usize = 256 << 10;
const PARCELS_AHEAD: usize = 2;

/// Takes a frame's offset in its file, and its records.
pub type Apply<'a> = dyn FnMut(u64, &[u8]) -> io::Result<()> + 'a;

#[derive(Default)]
struct Parcel {
    records: Vec<u8>,
    frames: Vec<(u64, Range<usize>)>,
}

/// Gives what `read(apply)` would.
pub fn read_ahead<T: Send>(
    read: impl FnOnce(&mut Apply<'_>) -> io::Result<T> + Send,
    apply: &mut Apply<'_>,
) -> io::Result<T> {
    let (sender, parcels) = sync_channel(PARCELS_AHEAD);
    let read_into_parcels = move || {
        let mut parcel = Parcel::default();
        let outcome = read(&mut |offset, records| {
            let start = parcel.records.len();
            parcel.records.extend_from_slice(records);
            parcel.frames.push((offset, start..parcel.records.len()));
            if parcel.records.len() < PARCEL_BYTES {
                return Ok(());
            }
            sender.send(mem::take(&mut parcel)).map_err(|_| io::Error::other("applying has stopped"))
        });
        _ = sender.send(parcel);
        outcome
    };
    thread::scope(|scope| {
        let reading =
            thread::Builder::new().spawn_scoped(scope, read_into_parcels).map_err(crate::no_thread)?;
        for Parcel { records, frames } in parcels {
            frames.into_iter().try_for_each(|(offset, range)| apply(offset, &records[range]))?;
        }
        reading.join().expect("reading does not panic")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_frame_before_a_failed_read_is_applied_in_order() {
        let frames: Vec<_> =
            (0..900).map(|offset| (offset, vec![offset as u8; offset as usize * 7])).collect();
        let read = |apply: &mut Apply<'_>| {
            frames.iter().try_for_each(|(offset, records)| apply(*offset, records))?;
            Err::<(), _>(io::Error::other("unreadable"))
        };
        let mut applied = Vec::new();
        let outcome = read_ahead(read, &mut |offset, records| {
            applied.push((offset, records.to_vec()));
            Ok(())
        });
        assert_eq!(outcome.unwrap_err().to_string(), "unreadable");
        assert!(applied == frames);
    }

    #[test]
    fn a_frame_that_cannot_be_applied_stops_the_reading() {
        let endless = |apply: &mut Apply<'_>| (0..).try_for_each(|offset| apply(offset, &[0; 1000]));
        let refuse = &mut |offset, _: &[u8]| Err(io::Error::other(format!("refused at {offset}")));
        assert_eq!(read_ahead(endless, refuse).unwrap_err().to_string(), "refused at 0");
    }
}
