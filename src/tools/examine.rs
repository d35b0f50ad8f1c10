//! Finding all the damage in a data directory, which is never written to, and the state that survives it.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopperq_router::Time;
use hopperq_router::host::{Bodies, Structures, read_body};

use super::builder::Builder;
use super::dump::describe;
use super::identify::identify;
use super::report::{COVERED, Finding, Report};
use super::salvage::{Salvaged, salvage};
use super::view::View;
use super::walk::Walker;
use super::{each_change, no_data};
use crate::journal::bodies::BodyReader;
use crate::journal::disk::Disk;
use crate::journal::files::{BodyFile, SNAPSHOT};
use crate::journal::frame::{FileKind, FrameKind, Stamp};
use crate::journal::recovery::recover;

pub struct Examination {
    /// Empty if the directory is sound.
    pub findings: Vec<Finding>,
    /// Where the log ends in a write that was never acknowledged, which is no damage.
    pub unfinished: Option<String>,
    pub files: usize,
    pub sound_bodies: u64,
    empty: Structures,
    state: Structures,
    time: Time,
    bodies: BodyReader,
    damaged_bodies: HashSet<u64>,
}

/// Reads every frame and every live body. `patience` bounds the time spent searching for flipped bits.
/// A newer format or an unknown structure is an error, and no finding.
pub fn examine(disk: Arc<dyn Disk>, empty: Structures, patience: Duration) -> io::Result<Examination> {
    let (view, unfinished) = View::pin(disk)?;
    let (mut state, mut report) = (empty.clone(), Report::default());
    let recovery = recover(&*view, &mut state);
    let search_until = Instant::now() + patience;
    let mut walker = Walker { view: &view, report: &mut report, search_until, last: Stamp::default() };
    let (files, time) = match recovery {
        Ok(None) => return Err(no_data(&*view)),
        Ok(Some(recovered)) => {
            let covered =
                |file: &&BodyFile| file.pack.is_none() && file.start < recovered.last_snapshot.address;
            recovered.files.iter().filter(covered).try_for_each(|file| walk_covered(&mut walker, file))?;
            (recovered.files, recovered.stamp.time)
        }
        Err(refusal) if matches!(refusal.kind(), ErrorKind::InvalidData | ErrorKind::Unsupported) => {
            // A damaged header can pass for a newer format's.
            let salt = identify(&view, walker.report)?;
            if refusal.kind() == ErrorKind::Unsupported && walker.report.0.is_empty() {
                return Err(refusal);
            } else if salt.is_none() {
                walker.report.damage(&view.path(SNAPSHOT), 0, "no file has a sound header", "all is lost");
                view.list()?.iter().try_for_each(|name| view.remove(name))?;
            }
            let files;
            Salvaged { state, files } = salvage(&view, &mut walker, salt.unwrap_or_default(), &empty)?;
            if walker.report.0.is_empty() {
                walker.report.add(refusal.to_string(), "all that is sound was kept");
            }
            (files, walker.last.time)
        }
        Err(error) => return Err(error),
    };

    let (file_count, mut bodies) = (files.len() + 1, BodyReader::new(view.clone(), files));
    let (mut sound_bodies, mut damaged_bodies) = (0, HashSet::new());
    each_change(&state, |record| {
        let Some(body) = record.body else { return Ok(()) };
        if read_body(body, &mut bodies).is_ok() {
            sound_bodies += 1;
        } else {
            damaged_bodies.insert(body.address());
            report
                .add(format!("{}: a body is damaged or missing", bodies.locate(body.address())), "left out");
            report.lose(describe(&state, record)?);
        }
        Ok(())
    })?;
    let (findings, files) = (report.0, file_count);
    Ok(Examination { findings, unfinished, files, sound_bodies, empty, state, time, bodies, damaged_bodies })
}

/// Recovery reads only the bodies of a segment that the snapshot covers.
fn walk_covered(walker: &mut Walker<'_>, file: &BodyFile) -> io::Result<()> {
    let (name, known) = (file.name(), walker.report.0.len());
    let end = walker.walk(&name, FileKind::Segment, false, |_, _, _, _| Ok(()))?;
    if end.by != Some(FrameKind::Seal) && walker.report.0.len() == known {
        walker.report.damage(&walker.view.path(&name), end.offset, "the file is cut short", "");
    }
    walker.report.excuse(known..walker.report.0.len(), COVERED);
    Ok(())
}

impl Examination {
    /// Writes all that survives to `disk`, which must hold no journal.
    pub fn rebuild(&mut self, disk: Arc<dyn Disk>) -> io::Result<()> {
        let mut builder = Builder::new(disk, self.empty.clone(), self.time)?;
        each_change(&self.state, |record| {
            let contents = match record.body.map(|body| (body, read_body(body, &mut self.bodies))) {
                Some((body, Err(_))) if self.damaged_bodies.contains(&body.address()) => return Ok(()),
                Some((_, read)) => Some(read.map_err(|refusal| io::Error::other(refusal.message))?),
                None => None,
            };
            let body = contents.as_ref().map(|contents| (&*contents.label, &*contents.data));
            builder.commit(record.structure, record.change, body).map_err(io::Error::other)?;
            builder.write_if_due()
        })?;
        builder.finish()
    }
}
