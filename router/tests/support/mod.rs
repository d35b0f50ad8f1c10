//! Changes as JSON, by the calls that a dump and a restore make.

use hopperq_router::Body;
use hopperq_router::host::{Bodies, Store, Structures};

pub fn saved(structures: &Structures) -> Vec<(String, Option<Body>)> {
    let mut changes = Vec::new();
    structures.for_each_record(|record| {
        let mut json = Vec::new();
        assert!(structures.change_to_json(record, &mut json));
        changes.push((String::from_utf8(json).unwrap(), record.body));
    });
    changes
}

/// `body` is a label and data.
pub fn commit(
    store: &mut Store,
    bodies: &mut dyn Bodies,
    structure: &str,
    json: &str,
    body: Option<(&[u8], &[u8])>,
) {
    let change = store.structures.change_from_json(structure, json).unwrap();
    store.commit_encoded(bodies, structure, &change, body).unwrap();
}
