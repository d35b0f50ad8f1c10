//! The stored state of every filter, and the changes to it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use triomphe::Arc;

use super::layer::{Hash, Layer, Shape, Shelf};
use super::{is_offered, shape};
use crate::sorted_map::unshared;
use crate::{Body, Durable, Footprint, Name, Snapshot, SortedMap, Structure, Time};

/// A filter's name and bookkeeping, roughly.
pub(super) const FILTER_BYTES: u64 = 512;
/// Of a dropped filter, up to a mebibyte each.
const SHELVES_FREED_PER_TURN: usize = 2;

/// Each is twice the last, so no memory holds more.
const MOST_LAYERS: usize = 28;

/// What is stored about filters. The order of variants and fields is part of the file format.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change<'a> {
    #[serde(borrow)]
    pub(super) filter: Name<'a>,
    #[serde(borrow)]
    pub(super) edit: Edit<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Edit<'a> {
    Created {
        capacity: u64,
        error: f64,
        items: u64,
    },
    Grown(Shape),
    Added(Hash),
    Deleted(Hash),
    Dropped,
    /// A chunk of the newest layer, in a snapshot.
    Restored(u32, #[serde(borrow)] Counters<'a>),
}

/// Raw bytes on disk, and base64 in JSON.
pub(super) struct Counters<'a>(Cow<'a, [u8]>);

impl Serialize for Counters<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Counters<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Counters(if deserializer.is_human_readable() {
            BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?.into()
        } else {
            <&[u8]>::deserialize(deserializer)?.into()
        }))
    }
}

/// Only the newest layer gains nonzero counters, so the oldest layer that matches an item is the one that
/// counted it.
#[derive(Clone)]
pub(super) struct Filter {
    pub capacity: u64,
    pub error: f64,
    pub items: u64,
    pub layers: Vec<Layer>,
}

impl Filter {
    pub fn oldest_match(&self, hash: Hash) -> Option<usize> {
        self.layers.iter().position(|layer| layer.matches(hash))
    }

    pub fn footprint(&self) -> Footprint {
        let snapshot_bytes = FILTER_BYTES + self.layers.iter().map(Layer::counter_bytes).sum::<u64>();
        let table_bytes: u64 = self.layers.iter().map(|layer| layer.shape.table_bytes()).sum();
        Footprint { body_bytes: 0, snapshot_bytes, memory_bytes: snapshot_bytes + table_bytes }
    }

    fn edit(&mut self, edit: Edit<'_>) -> Option<()> {
        match edit {
            Edit::Grown(shape) if shape.chunks > 0 => self.layers.push(Layer::new(shape)),
            Edit::Added(hash) => {
                let (newest, sealed) = self.layers.split_last_mut()?;
                sealed.iter_mut().find(|layer| layer.matches(hash)).unwrap_or(newest).add(hash);
                self.items += 1;
            }
            Edit::Deleted(hash) => {
                let layer = self.oldest_match(hash)?;
                self.layers[layer].delete(hash);
                self.items = self.items.saturating_sub(1);
            }
            Edit::Restored(position, counters) => self.layers.last_mut()?.restore(position, &counters.0),
            _ => {}
        }
        Some(())
    }
}

/// Every bloom filter of a server.
#[derive(Clone)]
pub struct Filters {
    pub(super) by_name: SortedMap<Name<'static>, Arc<Filter>>,
    pub(super) max_filters: usize,
    footprint: Footprint,
    /// What remains of dropped filters. Freeing a large one at once would hold up every client.
    pub(super) rubble: Vec<Arc<Shelf>>,
}

impl Filters {
    pub const DEFAULT_MAX_FILTERS: usize = 10_000;

    pub fn new(max_filters: usize) -> Filters {
        Filters {
            by_name: SortedMap::default(),
            max_filters,
            footprint: Footprint::default(),
            rubble: Vec::new(),
        }
    }

    pub(super) fn get(&self, name: &Name<'_>) -> Option<&Filter> {
        self.by_name.get(name).map(Arc::as_ref)
    }
}

impl Structure for Filters {
    const NAME: &'static str = "filters";
    type Change<'a> = Change<'a>;

    fn apply(&mut self, Change { filter: name, edit }: Change<'_>, _body: Option<Body>) {
        match (edit, self.by_name.get_mut(&name)) {
            (Edit::Created { capacity, error, items }, None) => {
                let filter = Filter { capacity, error, items, layers: Vec::new() };
                self.footprint += filter.footprint();
                self.by_name.insert(name.owned(), Arc::new(filter));
            }
            (Edit::Dropped, Some(filter)) => {
                self.footprint -= filter.footprint();
                self.by_name.remove(&name);
            }
            (edit, Some(filter)) => {
                self.footprint -= filter.footprint();
                unshared(filter).edit(edit);
                self.footprint += filter.footprint();
            }
            (_, None) => {}
        }
    }

    fn fault_in(&mut self, change: &Change<'_>, _body: Option<(&[u8], &[u8])>) -> Option<&'static str> {
        match (&change.edit, self.get(&change.filter)) {
            (Edit::Created { capacity, error, .. }, None) => {
                (!is_offered(*capacity, *error)).then_some("its capacity or its error is out of range")
            }
            (Edit::Created { .. }, Some(_)) => Some("the filter has been created already"),
            (_, None) => Some("the filter has not been created"),
            (Edit::Grown(grown), Some(Filter { capacity, error, layers, .. }))
                if layers.len() < MOST_LAYERS && *grown == shape(*capacity, *error, layers.len()) =>
            {
                None
            }
            (Edit::Restored(position, counters), Some(filter))
                if filter.layers.last().is_some_and(|layer| layer.lacks(*position, &counters.0)) =>
            {
                None
            }
            _ => Some("it does not fit the filter; keep all of a filter's lines as they were, or none"),
        }
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        for (name, filter) in self.by_name.iter() {
            let Filter { capacity, error, items, layers } = &**filter;
            let mut add = |edit| snapshot.add(Change { filter: name.borrowed(), edit }, None);
            add(Edit::Created { capacity: *capacity, error: *error, items: *items });
            for layer in layers {
                add(Edit::Grown(layer.shape));
                for (position, chunk) in layer.chunks() {
                    add(Edit::Restored(position, Counters(chunk[..].into())));
                }
            }
        }
    }

    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn tick(filters: &mut Durable<'_, Self>) {
        let rubble = &mut filters.volatile().rubble;
        rubble.truncate(rubble.len().saturating_sub(SHELVES_FREED_PER_TURN));
    }

    fn next_due(&self) -> Time {
        if self.rubble.is_empty() { Time::NEVER } else { Time::default() }
    }
}
