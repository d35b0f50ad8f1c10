//! One counting filter of fixed size. Where an item's counters lie is part of the stored format.

use std::hint::black_box;

use serde::{Deserialize, Serialize};
use triomphe::Arc;

use crate::sorted_map::unshared;

/// All of an item's counters share a chunk, so an operation touches about one page.
pub const CHUNK_BYTES: usize = 4096;
const CHUNK_COUNTERS: u64 = 2 * CHUNK_BYTES as u64;
/// Chunks are shared with snapshots a shelf at a time, so that nothing done on the server's thread has to
/// visit every chunk of a large filter.
const SHELF_CHUNKS: usize = 256;
/// A counter that reaches this has lost count, and never falls.
const SATURATED: u8 = 15;

pub type Chunk = [u8; CHUNK_BYTES];
pub type Shelf = [Option<Arc<Chunk>>; SHELF_CHUNKS];
pub type Hash = [u64; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Counters for each item. The layer's error rate stays under 2^-probes.
    pub probes: u8,
    pub chunks: u32,
}

impl Shape {
    /// 7/4 counters a probe, over the textbook 1.44, pays for chunks that fill unevenly.
    pub fn holding(capacity: u64, probes: u8) -> Shape {
        let chunks = (capacity * u64::from(probes) * 7).div_ceil(4 * CHUNK_COUNTERS);
        Shape { probes, chunks: chunks.try_into().unwrap_or(u32::MAX) }
    }

    pub fn table_bytes(self) -> u64 {
        (self.shelves() * size_of::<Shelf>()) as u64
    }

    fn shelves(self) -> usize {
        (self.chunks as usize).div_ceil(SHELF_CHUNKS)
    }

    /// An item's chunk, and the byte and shift of each of its counters.
    fn locate(self, [low, high]: Hash) -> (usize, impl Iterator<Item = (usize, u8)>) {
        let chunk = (u128::from(high) * u128::from(self.chunks)) >> 64;
        let mut state = low;
        let counters = (0..self.probes).map(move |_| {
            state = state.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(high | 1);
            ((state >> 52) as usize, (state >> 49) as u8 & 4)
        });
        (chunk as usize, counters)
    }
}

#[derive(Clone)]
pub struct Layer {
    pub shape: Shape,
    pub shelves: Vec<Option<Arc<Shelf>>>,
    allocated_chunks: u64,
    nonzero_counters: u64,
}

impl Layer {
    pub fn new(shape: Shape) -> Layer {
        Layer { shape, shelves: vec![None; shape.shelves()], allocated_chunks: 0, nonzero_counters: 0 }
    }

    /// Going by counters, not adds, keeps repeats and deleted items from making the filter grow.
    pub fn is_full(&self) -> bool {
        self.nonzero_counters * 9 >= u64::from(self.shape.chunks) * CHUNK_COUNTERS * 4
    }

    pub fn counter_bytes(&self) -> u64 {
        self.allocated_chunks * CHUNK_BYTES as u64
    }

    /// Also reads the count that an add will check, so that its cache miss overlaps with those of a match.
    pub fn has_chunk_for(&self, hash: Hash) -> bool {
        self.chunk(self.shape.locate(hash).0).inspect(|chunk| _ = black_box(chunk.is_unique())).is_some()
    }

    pub fn matches(&self, hash: Hash) -> bool {
        let (chunk, counters) = self.shape.locate(hash);
        let Some(chunk) = self.chunk(chunk) else { return false };
        // With no early exit, the cache misses overlap.
        counters.fold(true, |all, (byte, shift)| all & (chunk[byte] >> shift & SATURATED != 0))
    }

    pub fn add(&mut self, hash: Hash) {
        let (chunk, counters) = self.shape.locate(hash);
        let chunk = unshared(slot(&mut self.shelves, chunk).get_or_insert_with(|| {
            self.allocated_chunks += 1;
            Arc::new([0; CHUNK_BYTES])
        }));
        for (byte, shift) in counters {
            let count = chunk[byte] >> shift & SATURATED;
            self.nonzero_counters += u64::from(count == 0);
            chunk[byte] += u8::from(count != SATURATED) << shift;
        }
    }

    pub fn delete(&mut self, hash: Hash) {
        let (chunk, counters) = self.shape.locate(hash);
        let Some(chunk) = slot(&mut self.shelves, chunk).as_mut().map(unshared) else { return };
        for (byte, shift) in counters {
            let count = chunk[byte] >> shift & SATURATED;
            self.nonzero_counters -= u64::from(count == 1);
            chunk[byte] -= u8::from(count != 0 && count != SATURATED) << shift;
        }
    }

    pub fn chunks(&self) -> impl Iterator<Item = (u32, &Chunk)> {
        (0..self.shape.chunks).filter_map(|position| Some((position, &**self.chunk(position as usize)?)))
    }

    /// Whether these counters can be restored there.
    pub fn lacks(&self, position: u32, counters: &[u8]) -> bool {
        counters.len() == CHUNK_BYTES
            && position < self.shape.chunks
            && self.chunk(position as usize).is_none()
    }

    pub fn restore(&mut self, position: u32, counters: &[u8]) {
        let Some(&chunk) = counters.first_chunk().filter(|_| self.lacks(position, counters)) else { return };
        *slot(&mut self.shelves, position as usize) = Some(Arc::new(chunk));
        self.allocated_chunks += 1;
        let nonzero = |byte: &u8| u64::from(byte & SATURATED != 0) + u64::from(byte >> 4 != 0);
        self.nonzero_counters += chunk.iter().map(nonzero).sum::<u64>();
    }

    fn chunk(&self, position: usize) -> Option<&Arc<Chunk>> {
        self.shelves[position / SHELF_CHUNKS].as_ref()?[position % SHELF_CHUNKS].as_ref()
    }
}

fn slot(shelves: &mut [Option<Arc<Shelf>>], position: usize) -> &mut Option<Arc<Chunk>> {
    let shelf = shelves[position / SHELF_CHUNKS].get_or_insert_with(|| Arc::new([const { None }; _]));
    &mut unshared(shelf)[position % SHELF_CHUNKS]
}
