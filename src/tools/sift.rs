//! Telling the intact records of a broken frame from the rest, by the checksums of their bodies.

use hopperq_router::host::{Bodies, Record, Records, Structures, read_body};

#[derive(Default)]
pub struct Sifted<'a> {
    pub intact: Vec<Record<'a>>,
    /// Those that can still be read, but may not be what was written.
    pub doubtful: Vec<Record<'a>>,
}

/// Damage is taken to be one unbroken stretch wherever it shows. If it shows nowhere in a frame that is
/// `known_broken`, it could be in any id or name, and nothing is intact.
pub fn sift<'a>(
    state: &Structures,
    payload: &'a [u8],
    address: u64,
    known_broken: bool,
    bodies: &mut dyn Bodies,
) -> Sifted<'a> {
    let mut run = Run::read(state.records(payload, address, None), bodies);
    let mut sifted = Sifted::default();
    if known_broken && run.is_complete && run.records.iter().all(|(_, is_sound)| *is_sound != Some(false)) {
        sifted.doubtful.extend(run.records.iter().map(|(record, _)| *record));
        return sifted;
    }
    loop {
        // A change follows its body, so only the next sound body, or a clean end, vouches for it.
        let last_sound = run.records.iter().rposition(|(_, is_sound)| *is_sound == Some(true));
        let vouched = if run.is_complete { run.records.len() } else { last_sound.unwrap_or(0) };
        for (position, &(record, is_sound)) in run.records.iter().enumerate() {
            let is_intact = position < vouched && is_sound != Some(false);
            if is_intact { &mut sifted.intact } else { &mut sifted.doubtful }.push(record);
        }
        let resume = |offset: usize| {
            state.names().find_map(|structure| {
                let records = state.records(&payload[offset..], address + offset as u64, Some(structure));
                read_body(records.clone().next()?.body?, bodies).ok()?;
                Some(Run::read(records, bodies)).filter(Run::is_convincing)
            })
        };
        match (payload.len() - run.unproven_bytes..payload.len()).find_map(resume) {
            Some(next) => run = next,
            None => return sifted,
        }
    }
}

/// Records that follow one another, each with whether its body is sound if it has one.
struct Run<'a> {
    records: Vec<(Record<'a>, Option<bool>)>,
    /// It reaches exactly to the end of the frame.
    is_complete: bool,
    /// How much of the frame follows the last record that is known to be in step.
    unproven_bytes: usize,
}

impl<'a> Run<'a> {
    fn read(mut source: Records<'_, 'a>, bodies: &mut dyn Bodies) -> Run<'a> {
        let (mut records, mut unproven_bytes) = (Vec::new(), source.rest.len());
        while let Some(record) = source.next() {
            let is_sound = record.body.map(|body| read_body(body, bodies).is_ok());
            if is_sound == Some(true) {
                unproven_bytes = source.rest.len();
            }
            records.push((record, is_sound));
        }
        let is_complete = source.rest.is_empty();
        Run { records, is_complete, unproven_bytes: if is_complete { 0 } else { unproven_bytes } }
    }

    /// Whether the guess at its structure was right.
    fn is_convincing(&self) -> bool {
        self.is_complete || self.records.iter().filter(|(_, is_sound)| *is_sound == Some(true)).count() > 1
    }
}
