//! Rebuilding the state from whatever is left of a directory that recovery refuses.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use hopperq_router::host::Structures;

use super::dump::describe;
use super::report::COVERED;
use super::sift::sift;
use super::view::View;
use super::walk::{Condition, End, Walker};
use crate::journal::bodies::BodyReader;
use crate::journal::disk::Disk;
use crate::journal::files::{BodyFile, SNAPSHOT, parse_pack_name, segment_name};
use crate::journal::frame::{FILE_HEADER_BYTES, FileKind, FrameKind, address_in};
use crate::journal::reader::FrameReader;
use crate::journal::recovery::unreadable;

/// Giving out a number takes a byte of log at least. This stands for a lost end of unknown length.
const LOST_NUMBERS: u64 = 1_000_000_000;

pub struct Salvaged {
    pub state: Structures,
    /// Those that hold bodies, in order of address.
    pub files: Vec<BodyFile>,
}

struct Salvager<'a, 'w> {
    view: &'a Arc<View>,
    walker: &'a mut Walker<'w>,
    files: Vec<BodyFile>,
    /// How many stretches of changes have been lost.
    losses: usize,
}

/// The files of `view` must have been identified.
pub fn salvage(
    view: &Arc<View>,
    walker: &mut Walker<'_>,
    salt: u64,
    empty: &Structures,
) -> io::Result<Salvaged> {
    let files = body_files(view, walker, salt)?;
    let mut salvager = Salvager { view, walker, files, losses: 0 };
    let mut state = empty.clone();
    let address = match FrameReader::open(&**view, SNAPSHOT, FileKind::Snapshot) {
        Ok(reader) => {
            state = salvager.state_at(reader.header.address, empty)?;
            reader.header.address
        }
        Err(_) => {
            salvager.walker.report.damage(
                &view.path(SNAPSHOT),
                0,
                "the file is missing",
                "the log stands in",
            );
            0
        }
    };
    let end = salvager.replay_log(address, &mut state)?;
    if salvager.losses > 0 {
        state.skip_numbers(end.saturating_add(LOST_NUMBERS));
    }
    Ok(Salvaged { state, files: salvager.files })
}

impl Salvager<'_, '_> {
    /// What the snapshot says, made up from the log before it where it is damaged.
    fn state_at(&mut self, address: u64, empty: &Structures) -> io::Result<Structures> {
        let (mut logged, mut reached, first) = (empty.clone(), 0, self.walker.report.0.len());
        for start in self.view.segments().into_iter().filter(|&start| start < address) {
            let end = self.replay(&segment_name(start), Some(start), false, &mut logged)?;
            if start == reached {
                reached = address_in(start, end.offset);
            }
        }
        let is_log_whole = reached == address && self.losses == 0;

        let (mut state, known) = (empty.clone(), self.walker.report.0.len());
        self.losses = 0;
        let end = self.replay(SNAPSHOT, None, false, &mut state)?;
        if end.by != Some(FrameKind::Manifest) {
            self.lose(SNAPSHOT, end.offset, "the file is cut short", "any changes after this are lost");
        }
        if self.losses == 0 {
            self.walker.report.excuse(first..known, COVERED);
        } else if is_log_whole {
            self.walker.report.excuse(known..self.walker.report.0.len(), "rebuilt from the log");
            self.losses = 0;
            return Ok(logged);
        } else {
            // A body that was posted to several queues is held once for each.
            let (mut lacking, mut added) = (HashMap::<u64, i64>::new(), 0);
            for (holder, change) in [(&logged, 1), (&state, -1)] {
                holder.for_each_record(|record| {
                    record.body.inspect(|body| *lacking.entry(body.address()).or_default() += change);
                });
            }
            logged.for_each_record(|record| {
                if record.body.is_some_and(|body| lacking[&body.address()] > 0) {
                    state.apply(record);
                    added += 1;
                }
            });
            let outcome = format!("{added} messages were taken from the log instead; some may be repeats");
            self.walker.report.add(format!("{}: it is incomplete", self.view.path(SNAPSHOT)), &outcome);
        }
        Ok(state)
    }

    /// Applies the segments from `address` on, and gives the address where they end.
    fn replay_log(&mut self, mut address: u64, state: &mut Structures) -> io::Result<u64> {
        let mut starts = self.view.segments();
        starts.retain(|&start| start >= address);
        let mut is_expected = true;
        for (position, &start) in starts.iter().enumerate() {
            if is_expected && start > address {
                let outcome = format!("the changes in {} bytes of the log are lost", start - address);
                self.lose(&segment_name(address), 0, "the file is missing", &outcome);
            }
            let is_tail = match starts[position + 1..] {
                [] => true,
                [last] => self.view.size(&segment_name(last))? <= FILE_HEADER_BYTES as u64,
                _ => false,
            };
            let name = segment_name(start);
            let end = self.replay(&name, Some(start), is_tail, state)?;
            (address, is_expected) = (address_in(start, end.offset), end.by == Some(FrameKind::Seal));
            // Even the tail is cut short if a segment starts beyond its end.
            let gap_bytes = starts.get(position + 1).map_or(0, |next| next.saturating_sub(address));
            if !is_expected && gap_bytes > 0 {
                let outcome = format!("the changes in {gap_bytes} bytes of the log are lost");
                self.lose(&name, end.offset, "the log breaks off here", &outcome);
            }
        }
        if is_expected {
            self.lose(&segment_name(address), 0, "the file is missing", "the end of the log is lost");
        }
        Ok(address)
    }

    /// Applies the segment that starts at `start`, or else the snapshot.
    fn replay(
        &mut self,
        name: &str,
        start: Option<u64>,
        is_tail: bool,
        state: &mut Structures,
    ) -> io::Result<End> {
        let kind = start.map_or(FileKind::Snapshot, |_| FileKind::Segment);
        self.walker.walk(name, kind, is_tail, |report, condition, offset, payload| {
            let address = start.map_or(0, |start| address_in(start, offset));
            if condition == Condition::Sound {
                return state
                    .replay(payload, address)
                    .map_err(|error| unreadable(&self.view.path(name), offset, &error));
            }
            self.losses += 1;
            let mut bodies = BodyReader::new(self.view.clone(), self.files.clone());
            let sifted = sift(state, payload, address, condition == Condition::Broken, &mut bodies);
            sifted.intact.into_iter().for_each(|record| state.apply(record));
            sifted
                .doubtful
                .into_iter()
                .try_for_each(|record| describe(state, record).map(|it| report.lose(it)))
        })
    }

    fn lose(&mut self, name: &str, offset: u64, fault: &str, outcome: &str) {
        self.walker.report.damage(&self.view.path(name), offset, fault, outcome);
        self.losses += 1;
    }
}

/// Goes by the files themselves, since the snapshot's list of them may be lost. Where an interrupted
/// compaction left a body in two, the newer pack serves.
fn body_files(view: &View, walker: &mut Walker<'_>, salt: u64) -> io::Result<Vec<BodyFile>> {
    let mut candidates = Vec::new();
    for (start, generation) in view.list()?.iter().filter_map(|name| parse_pack_name(name)) {
        let mut pack = BodyFile { pack: Some(generation), ..BodyFile::segment(start, start) };
        walker.walk(&pack.name(), FileKind::Pack, false, |_, _, _, _| Ok(()))?;
        if let Err(error) = pack.load(view, salt) {
            walker.report.add(error.to_string(), "the bodies that cannot be found are listed below");
        }
        candidates.push(pack);
    }
    candidates.sort_by_key(|pack| Reverse(pack.pack));
    let starts = view.segments();
    for (position, &start) in starts.iter().enumerate() {
        let end = address_in(start, view.size(&segment_name(start))?);
        candidates
            .push(BodyFile::segment(start, starts.get(position + 1).map_or(end, |&next| next.min(end))));
    }
    let mut files: Vec<BodyFile> = Vec::new();
    for file in candidates.into_iter().filter(|file| file.start < file.end) {
        if files
            .iter()
            .take_while(|it| it.pack.is_some())
            .all(|it| it.end <= file.start || file.end <= it.start)
        {
            files.push(file);
        }
    }
    files.sort_by_key(|file| file.start);
    Ok(files)
}
