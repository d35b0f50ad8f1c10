//! Nothing that can be stored is missing from the checked-in data directories.
//!
//! When a structure gains a change, add a directory that holds it, with tests like those of `format_1`.

use std::collections::BTreeSet;

use hopperq::Structures;
use hopperq::journal::frame::{FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FrameKind};
use hopperq_router::filters::Filters;
use hopperq_router::queues::Queues;
use hopperq_router::streams::Streams;

use crate::format_1::DIRECTORIES;
use crate::support::tools::files;

/// For each stored enum, a change with `?` in the place of its variant.
const ENUMS: [(&str, &str); 4] = [
    ("queues", r#""?""#),
    ("queues", r#"{"update":{"queue":"a","id":1,"details":{"state":"?"}}}"#),
    ("streams", r#""?""#),
    ("filters", r#"{"filter":"a","edit":"?"}"#),
];

/// The kind and payload of each frame. The first that holds no changes is the last.
fn frames(file: &[u8]) -> Vec<(u8, &[u8])> {
    let (mut frames, mut rest) = (Vec::new(), &file[FILE_HEADER_BYTES..]);
    while frames.last().is_none_or(|&(kind, _)| kind == FrameKind::Changes as u8) {
        let (kind, length) = (rest[4], u32::from_le_bytes(rest[5..9].try_into().unwrap()));
        let payload;
        (payload, rest) = rest[FRAME_HEADER_BYTES..].split_at(length as usize);
        frames.push((kind, payload));
    }
    frames
}

#[test]
fn every_kind_of_frame_and_change_is_checked_in() {
    use FrameKind::{Changes, Extents, Manifest, Mark, Seal};
    let structures =
        Structures::default().with(Queues::default()).with(Streams::default()).with(Filters::new(1));
    let (mut kinds, mut changes) = (BTreeSet::new(), Vec::new());
    let directories = std::fs::read_dir(DIRECTORIES).unwrap().map(|entry| entry.unwrap().path());
    for (_, file) in directories.flat_map(|path| files(&path)).filter(|(name, _)| name != "node") {
        for (kind, payload) in frames(&file) {
            kinds.insert(kind);
            for record in structures.records(payload, 0, None).filter(|_| kind == Changes as u8) {
                let mut json = Vec::new();
                assert!(structures.change_to_json(record, &mut json));
                changes.push((record.structure, String::from_utf8(json).unwrap()));
            }
        }
    }
    assert_eq!(kinds, [Changes, Mark, Seal, Manifest, Extents].map(|kind| kind as u8).into());

    for (structure, probe) in ENUMS {
        // serde's complaint about an unknown variant lists the known ones.
        let complaint = structures.change_from_json(structure, probe).unwrap_err();
        let (_, variants) = complaint.split_once("`?`, expected one of").expect(&complaint);
        for variant in variants.split('`').skip(1).step_by(2) {
            // A variant with fields is an object, and one without is a string.
            let forms = [
                format!(r#"{{"{variant}":"#),
                format!(r#""state":"{variant}""#),
                format!(r#""edit":"{variant}""#),
            ];
            let holds = |json: &str| forms.iter().any(|form| json.contains(form));
            let is_stored = changes.iter().any(|(name, json)| *name == structure && holds(json));
            assert!(is_stored, "no directory holds {variant} of {structure}");
        }
    }
}
