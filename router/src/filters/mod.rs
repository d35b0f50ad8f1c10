//! Counting bloom filters that grow, and every rule about them.

mod layer;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use layer::{CHUNK_BYTES, Hash, Shape};
pub use state::{Change, Filters};
use state::{Edit, FILTER_BYTES};

use crate::access::{Right, SEARCHED_NAMES};
use crate::{Code, Context, Durable, Name, Options, Result};

const DEFAULT_CAPACITY: u64 = 1_000_000;
const DEFAULT_ERROR: f64 = 0.001;
const MAX_CAPACITY: u64 = 100_000_000;
const MIN_ERROR: f64 = 1e-9;
/// A logged change, apart from its name.
const CHANGE_BYTES: u64 = 32;

#[derive(Debug, Serialize)]
pub struct Info {
    pub exists: bool,
    pub capacity: u64,
    pub error: f64,
    /// Adds less deletes.
    pub items: u64,
    pub layers: usize,
    pub bytes: u64,
}

/// Counts an item, creating the filter if need be. True if the item is new.
pub fn add(context: &mut Context<'_>, name: &Name<'_>, item: &[u8]) -> Result<bool> {
    let (mut filters, hash) = (context.open::<Filters>(Right::Push, name)?, hash(item));
    let change_bytes = CHANGE_BYTES + name.len() as u64;
    let Some(filter) = filters.get(name) else {
        start(&mut filters, name, DEFAULT_CAPACITY, DEFAULT_ERROR)?;
        commit(&mut filters, name, Edit::Added(hash));
        return Ok(true);
    };
    let has_chunk = filter.layers.last().is_some_and(|newest| newest.has_chunk_for(hash));
    let is_new = filter.oldest_match(hash).is_none();
    match filter.layers.last() {
        Some(newest) if !is_new || !newest.is_full() => {
            let chunk_bytes = if is_new && !has_chunk { CHUNK_BYTES as u64 } else { 0 };
            filters.admit(change_bytes + chunk_bytes, chunk_bytes)?;
        }
        _ => {
            let shape = shape(filter.capacity, filter.error, filter.layers.len());
            admit_layer(&mut filters, shape, 2 * change_bytes)?;
            commit(&mut filters, name, Edit::Grown(shape));
        }
    }
    commit(&mut filters, name, Edit::Added(hash));
    Ok(is_new)
}

/// True if the item is probably present.
pub fn check(context: &mut Context<'_>, name: &Name<'_>, item: &[u8]) -> Result<bool> {
    let filters = context.open::<Filters>(Right::Read, name)?;
    Ok(holds(&filters, name, hash(item)))
}

/// Undoes one add. False if the item is absent.
pub fn delete(context: &mut Context<'_>, name: &Name<'_>, item: &[u8]) -> Result<bool> {
    let (mut filters, hash) = (context.open::<Filters>(Right::Pop, name)?, hash(item));
    let is_present = holds(&filters, name, hash);
    if is_present {
        commit(&mut filters, name, Edit::Deleted(hash));
    }
    Ok(is_present)
}

/// Creates a filter. Restating the options of one that exists takes only the right to add to it.
pub fn create(context: &mut Context<'_>, name: &Name<'_>, options: &mut Options<'_>) -> Result<()> {
    let (capacity, error) = (options.count("capacity")?, options.number("error")?);
    options.finish("capacity= error=")?;
    if capacity.is_some_and(|capacity| capacity > MAX_CAPACITY) {
        let fault = format!("bad capacity: at most {MAX_CAPACITY}; a filter grows past it as needed");
        return Err(Code::BAD_OPTION.because(fault));
    }
    if error.is_some_and(|error| !(MIN_ERROR..1.0).contains(&error)) {
        return Err(
            Code::BAD_OPTION.because(format!("bad error: it must be at least {MIN_ERROR} and below 1"))
        );
    }
    match context.open::<Filters>(Right::Push, name)?.get(name) {
        Some(old)
            if capacity.is_none_or(|it| it == old.capacity) && error.is_none_or(|it| it == old.error) =>
        {
            Ok(())
        }
        Some(old) => Err(Code::BAD_OPTION.because(format!(
            "the filter exists with capacity={} error={}; use those, or drop it first",
            old.capacity, old.error
        ))),
        None => {
            let mut filters = context.open::<Filters>(Right::Admin, name)?;
            start(&mut filters, name, capacity.unwrap_or(DEFAULT_CAPACITY), error.unwrap_or(DEFAULT_ERROR))
        }
    }
}

fn is_offered(capacity: u64, error: f64) -> bool {
    (1..=MAX_CAPACITY).contains(&capacity) && (MIN_ERROR..1.0).contains(&error)
}

pub fn info(context: &mut Context<'_>, name: &Name<'_>) -> Result<Info> {
    let filters = context.open::<Filters>(Right::Read, name)?;
    Ok(describe(filters.get(name)))
}

/// Some of the filters that the connection may read, in alphabetical order.
pub(crate) fn list(context: &mut Context<'_>, most: usize) -> Result<BTreeMap<String, Info>> {
    let (filters, allowed) = context.browse::<Filters>(Right::Read)?;
    let readable = filters.by_name.iter().take(SEARCHED_NAMES).filter(|(name, _)| allowed(name));
    Ok(readable.take(most).map(|(name, filter)| (name.to_string(), describe(Some(filter)))).collect())
}

fn describe(filter: Option<&state::Filter>) -> Info {
    Info {
        exists: filter.is_some(),
        capacity: filter.map_or(DEFAULT_CAPACITY, |filter| filter.capacity),
        error: filter.map_or(DEFAULT_ERROR, |filter| filter.error),
        items: filter.map_or(0, |filter| filter.items),
        layers: filter.map_or(0, |filter| filter.layers.len()),
        bytes: filter.map_or(0, |filter| filter.footprint().memory_bytes),
    }
}

/// Removes a whole filter.
pub fn remove(context: &mut Context<'_>, name: &Name<'_>) -> Result<()> {
    let mut filters = context.open::<Filters>(Right::Admin, name)?;
    let Some(filter) = filters.get(name) else { return Ok(()) };
    let shelves: Vec<_> = filter.layers.iter().flat_map(|layer| &layer.shelves).flatten().cloned().collect();
    filters.volatile().rubble.extend(shelves);
    commit(&mut filters, name, Edit::Dropped);
    Ok(())
}

/// Makes a filter and its first layer, with room claimed for one add.
fn start(filters: &mut Durable<'_, Filters>, name: &Name<'_>, capacity: u64, error: f64) -> Result<()> {
    if filters.by_name.len() >= filters.max_filters {
        return Err(Code::LIMIT.because("too many filters; drop one, or raise --max-filters"));
    }
    let shape = shape(capacity, error, 0);
    admit_layer(filters, shape, 2 * FILTER_BYTES)?;
    commit(filters, name, Edit::Created { capacity, error, items: 0 });
    commit(filters, name, Edit::Grown(shape));
    Ok(())
}

/// Its first chunk needs disk too, since the next snapshot must hold it.
fn admit_layer(filters: &mut Durable<'_, Filters>, shape: Shape, other_bytes: u64) -> Result<()> {
    let stored_bytes = other_bytes + CHUNK_BYTES as u64;
    filters.admit(stored_bytes, stored_bytes + shape.table_bytes())
}

/// Each layer holds twice as much as the last at half its error rate, so the rates sum to under `error`.
fn shape(capacity: u64, error: f64, layer: usize) -> Shape {
    let first_probes = 1 + (-error.log2()).ceil() as u8;
    Shape::holding(capacity << layer, first_probes + layer as u8)
}

fn holds(filters: &Filters, name: &Name<'_>, hash: Hash) -> bool {
    filters.get(name).is_some_and(|filter| filter.oldest_match(hash).is_some())
}

fn commit(filters: &mut Durable<'_, Filters>, name: &Name<'_>, edit: Edit<'_>) {
    filters.commit(Change { filter: name.borrowed(), edit });
}

/// Part of the stored format.
fn hash(item: &[u8]) -> Hash {
    let hash = xxh3_128(item);
    [hash as u64, (hash >> 64) as u64]
}
