//! Deciding which files a snapshot keeps, and copying the survivors of sparse ones into packs.

use std::io;
use std::ops::Range;

use hopperq_router::Body;
use hopperq_router::host::{Frozen, SnapshotWriter};

use super::disk::Mode;
use super::files::{BodyFile, position_of};
use super::frame::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FrameKind, Stamp};
use super::snapshot::Snapshotter;

/// Bodies this close are copied as one run with what lies between, which keeps a pack's index small.
const GAP_BYTES: u64 = 48;
const COPY_BYTES: usize = 256 << 10;

/// How much of each file is live.
pub struct Census<'a> {
    files: &'a [BodyFile],
    live_bytes: Vec<u64>,
}

impl<'a> Census<'a> {
    pub fn new(files: &'a [BodyFile]) -> Self {
        Census { files, live_bytes: vec![0; files.len()] }
    }

    pub fn count(&mut self, body: Body) {
        if let Some(position) = position_of(self.files, body.address()) {
            self.live_bytes[position] += body.stored_bytes() as u64 + GAP_BYTES;
        }
    }

    fn is_sparse(&self, position: usize) -> bool {
        self.live_bytes[position] < self.files[position].bytes() / 2
    }

    /// Runs of neighbouring files that are each worth making into one pack, and whether the budget left any out.
    fn plan(&self, segment_bytes: u64, mut budget_bytes: u64) -> (Vec<Range<usize>>, bool) {
        let live = |run: &Range<usize>| self.live_bytes[run.clone()].iter().sum::<u64>();
        let mut runs: Vec<Range<usize>> = Vec::new();
        let (mut is_open, largest) = (false, segment_bytes.min(budget_bytes));
        for position in (0..self.files.len()).filter(|&position| self.live_bytes[position] > 0) {
            let is_candidate = self.is_sparse(position) || self.files[position].bytes() < segment_bytes / 16;
            match runs.last_mut() {
                Some(run) if is_candidate && is_open && live(run) + self.live_bytes[position] <= largest => {
                    run.end = position + 1;
                }
                _ if is_candidate => runs.push(position..position + 1),
                _ => {}
            }
            is_open = is_candidate;
        }
        runs.retain(|run| run.len() > 1 || self.is_sparse(run.start));
        let worthwhile = runs.len();
        runs.retain(|run| budget_bytes.checked_sub(live(run)).map(|left| budget_bytes = left).is_some());
        let is_partial = runs.len() < worthwhile;
        (runs, is_partial)
    }
}

/// Writes the packs that are worthwhile, and gives the files that hold the live bodies from now on, and
/// whether more budget would have packed more.
pub fn compact(
    owner: &Snapshotter,
    state: &Frozen,
    census: &Census<'_>,
    generation: u64,
    budget_bytes: u64,
    created: &mut Vec<String>,
) -> io::Result<(Vec<BodyFile>, bool)> {
    let (plan, is_partial) = census.plan(owner.segment_bytes, budget_bytes);
    let mut survivors = Survivors { files: census.files, by_file: vec![None; census.files.len()] };
    plan.iter().for_each(|run| survivors.by_file[run.clone()].fill(Some(Vec::new())));
    if !plan.is_empty() {
        state.save(&mut survivors);
    }
    let is_kept =
        |&position: &usize| census.live_bytes[position] > 0 && survivors.by_file[position].is_none();
    let mut files: Vec<_> =
        (0..census.files.len()).filter(is_kept).map(|position| census.files[position].clone()).collect();
    for run in plan {
        let sources = run.map(|position| {
            let file = &census.files[position];
            (file, coalesce(file, survivors.by_file[position].take().unwrap_or_default()))
        });
        let sources: Vec<_> = sources.collect();
        match write_pack(owner, generation, &sources, created)? {
            Some(pack) => files.push(pack),
            None => files
                .extend(sources.iter().filter(|(_, runs)| !runs.is_empty()).map(|(file, _)| (*file).clone())),
        }
    }
    files.sort_by_key(|file| file.start);
    Ok((files, is_partial))
}

/// An address and a length.
type Run = (u64, u32);

/// Collects the live bodies of the files that are to be packed.
struct Survivors<'a> {
    files: &'a [BodyFile],
    by_file: Vec<Option<Vec<Body>>>,
}

impl SnapshotWriter for Survivors<'_> {
    fn add(&mut self, _structure: &'static str, _change: &[u8], body: Option<Body>) {
        if let Some(body) = body
            && let Some(position) = position_of(self.files, body.address())
            && let Some(bodies) = &mut self.by_file[position]
        {
            bodies.push(body);
        }
    }
}

fn coalesce(file: &BodyFile, mut bodies: Vec<Body>) -> Vec<Run> {
    bodies.sort_unstable_by_key(|body| body.address());
    let mut runs: Vec<Run> = Vec::new();
    for body in bodies {
        let (address, end) = (body.address(), body.address() + body.stored_bytes() as u64);
        match runs.last_mut() {
            Some((start, length))
                if address <= *start + u64::from(*length) + GAP_BYTES
                    && file.locate(*start).is_some_and(|(_, unbroken)| end - *start <= unbroken) =>
            {
                *length = (end - *start) as u32;
            }
            _ => runs.push((address, body.stored_bytes() as u32)),
        }
    }
    runs
}

/// `None` if a source cannot be read. It then stays as it is, and costs only the bodies that are hit.
fn write_pack(
    owner: &Snapshotter,
    generation: u64,
    sources: &[(&BodyFile, Vec<Run>)],
    created: &mut Vec<String>,
) -> io::Result<Option<BodyFile>> {
    let runs: Vec<Run> = sources.iter().flat_map(|(_, runs)| runs).copied().collect();
    let index = postcard::to_stdvec(&runs).map_err(io::Error::other)?;
    let pack =
        BodyFile::pack(generation, &runs, (FILE_HEADER_BYTES + FRAME_HEADER_BYTES + index.len()) as u64);
    created.push(pack.name());
    let mut target = owner.create(&pack.name(), pack.header(owner.salt))?;
    target.frame(FrameKind::Extents, Stamp::default(), &index)?;
    let mut buffer = Vec::new();
    for (file, runs) in sources.iter().filter(|(_, runs)| !runs.is_empty()) {
        let source = owner.disk.open(&file.name(), Mode::Read)?;
        for &(address, length) in runs {
            let (start, _) =
                file.locate(address).ok_or_else(|| io::Error::other("a live body is in no file"))?;
            for done in (0..length as usize).step_by(COPY_BYTES) {
                let filled = buffer.len();
                buffer.resize(filled + COPY_BYTES.min(length as usize - done), 0);
                if let Err(error) = source.read(&mut buffer[filled..], start + done as u64) {
                    log::warn!("cannot read {}: {error}; run `hopperq check`", owner.disk.path(&file.name()));
                    return owner.disk.remove(&pack.name()).map(|()| None);
                }
                if buffer.len() >= COPY_BYTES {
                    target.append(&[&buffer])?;
                    buffer.clear();
                }
            }
        }
    }
    target.append(&[&buffer])?;
    target.finish().map(|_| Some(pack))
}
