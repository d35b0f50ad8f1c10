use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use triomphe::Arc;

/// Large enough that a clone of ten million entries takes well under a millisecond, and small enough
/// that copying or shifting one chunk takes about a microsecond.
const CHUNK_ENTRIES: usize = 512;

/// An ordered map made for snapshots: a clone shares its chunks, and a write copies only the chunk it hits.
///
/// Adding at the back and removing at the front take constant time and leave the chunks full, so it is
/// also a compact queue. It never pauses to rehash or to move everything.
#[derive(Clone, Debug)]
pub struct SortedMap<K, V> {
    /// No chunk is empty, unless it is the only one.
    chunks: VecDeque<Chunk<K, V>>,
    len: usize,
    hint: Hint,
}

/// Where the last search ended, since one request often looks for one key several times. It may be stale.
#[derive(Debug, Default)]
struct Hint(AtomicUsize);

impl Clone for Hint {
    fn clone(&self) -> Hint {
        Hint::default()
    }
}

#[derive(Clone, Debug)]
struct Chunk<K, V> {
    /// Keys from this one up to the next chunk's belong here. The first chunk also takes any lower key.
    floor: K,
    entries: Arc<VecDeque<(K, V)>>,
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        SortedMap { chunks: VecDeque::new(), len: 0, hint: Hint::default() }
    }
}

impl<K: Ord + Clone, V: Clone> SortedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first(&self) -> Option<&(K, V)> {
        self.chunks.front()?.entries.front()
    }

    pub fn last(&self) -> Option<&(K, V)> {
        self.chunks.back()?.entries.back()
    }

    #[inline(always)]
    pub fn get<Q>(&self, key: &Q) -> Option<&V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key)?;
        Some(&self.chunks[chunk].entries[found.ok()?].1)
    }

    #[inline(always)]
    pub fn get_mut<Q>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key)?;
        let position = found.ok()?;
        Some(&mut unshared(&mut self.chunks[chunk].entries)[position].1)
    }

    /// Returns the value that was replaced.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(last) = self.chunks.back_mut()
            && last.entries.len() < CHUNK_ENTRIES
            && last.entries.back().is_none_or(|(highest, _)| *highest < key)
        {
            unshared(&mut last.entries).push_back((key, value));
            self.len += 1;
            return None;
        }
        self.insert_anywhere(key, value)
    }

    fn insert_anywhere(&mut self, key: K, value: V) -> Option<V> {
        let (chunk, position) = match self.search(&key) {
            Some((chunk, Ok(position))) => {
                let entries = unshared(&mut self.chunks[chunk].entries);
                return Some(std::mem::replace(&mut entries[position].1, value));
            }
            Some((chunk, Err(position))) if position < CHUNK_ENTRIES || chunk + 1 < self.chunks.len() => {
                (chunk, position)
            }
            // Past a full last chunk: start another, and leave that one full.
            full => {
                let mut entries = VecDeque::with_capacity(if full.is_some() { CHUNK_ENTRIES } else { 1 });
                entries.push_back((key.clone(), value));
                self.chunks.reserve_exact(usize::from(full.is_none()));
                self.chunks.push_back(Chunk { floor: key, entries: Arc::new(entries) });
                self.len += 1;
                return None;
            }
        };
        let entries = unshared(&mut self.chunks[chunk].entries);
        if entries.len() == CHUNK_ENTRIES {
            let upper = entries.split_off(CHUNK_ENTRIES / 2);
            entries.shrink_to_fit();
            self.chunks.insert(chunk + 1, Chunk { floor: upper[0].0.clone(), entries: Arc::new(upper) });
            return self.insert_anywhere(key, value);
        }
        entries.insert(position, (key, value));
        self.len += 1;
        None
    }

    #[inline]
    pub fn remove<Q>(&mut self, key: &Q) -> Option<V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key)?;
        let position = found.ok()?;
        let entries = unshared(&mut self.chunks[chunk].entries);
        let (_, value) = if position == 0 { entries.pop_front()? } else { entries.remove(position)? };
        self.len -= 1;
        if entries.len() * 8 < entries.capacity() && entries.capacity() > 16 {
            entries.shrink_to((entries.len() * 2).max(4));
        }
        if entries.is_empty() && self.chunks.len() > 1 {
            self.chunks.remove(chunk);
            if self.chunks.len() * 8 < self.chunks.capacity() {
                self.chunks.shrink_to_fit();
            }
        }
        Some(value)
    }

    /// Drops some of the last entries, so that a large map can be freed a little at a time. False if it has none.
    pub fn shed(&mut self) -> bool {
        self.chunks.pop_back().inspect(|chunk| self.len -= chunk.entries.len()).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.chunks.iter().flat_map(|chunk| chunk.entries.iter())
    }

    /// The entries whose keys are not below `key`, in order.
    pub fn iter_from<'a, Q>(&'a self, key: &Q) -> impl Iterator<Item = &'a (K, V)> + use<'a, Q, K, V>
    where
        K: PartialOrd<Q>,
    {
        let (first, Ok(start) | Err(start)) = self.search(key).unwrap_or((0, Ok(0)));
        let chunks = self.chunks.range(first..).enumerate();
        chunks.flat_map(move |(nth, chunk)| chunk.entries.range(if nth == 0 { start } else { 0 }..))
    }

    /// The chunk for `key`, and where in it the key is or would go.
    #[inline(always)]
    fn search<Q>(&self, key: &Q) -> Option<(usize, Result<usize, usize>)>
    where
        K: PartialOrd<Q>,
    {
        // Many maps have one entry, and in a queue most searches are for the oldest.
        if self.first().is_some_and(|(first, _)| *first == *key) {
            return Some((0, Ok(0)));
        }
        self.search_all(key)
    }

    #[inline(never)]
    fn search_all<Q>(&self, key: &Q) -> Option<(usize, Result<usize, usize>)>
    where
        K: PartialOrd<Q>,
    {
        let hint = self.hint.0.load(Relaxed);
        let (chunk, position) = (hint / CHUNK_ENTRIES, hint % CHUNK_ENTRIES);
        if self
            .chunks
            .get(chunk)
            .and_then(|it| it.entries.get(position))
            .is_some_and(|(held, _)| *held == *key)
        {
            return Some((chunk, Ok(position)));
        }
        let chunk = match self.chunks.len() {
            0 => return None,
            1 => 0,
            _ if self.chunks[1].floor > *key => 0,
            // The first chunk's floor can be stale and out of order, so the search starts after it.
            count => {
                let (mut low, mut high) = (1, count);
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    (low, high) =
                        if self.chunks[middle].floor <= *key { (middle, high) } else { (low, middle) };
                }
                low
            }
        };
        let order = |(held, _): &(K, V)| held.partial_cmp(key).expect("keys have a total order");
        let found @ (Ok(position) | Err(position)) = self.chunks[chunk].entries.binary_search_by(order);
        self.hint.0.store(chunk * CHUNK_ENTRIES + position, Relaxed);
        Some((chunk, found))
    }
}

/// `make_mut` with the copy kept out of line. Every change pays for several, and this `Arc` checks with a
/// plain load where that of std takes a locked instruction.
#[inline(always)]
pub(crate) fn unshared<T: Clone>(shared: &mut Arc<T>) -> &mut T {
    if !shared.is_unique() {
        std::hint::cold_path();
        return Arc::make_mut(shared);
    }
    Arc::get_mut(shared).expect("it is unique")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn behaves_as_a_btree_map_and_leaves_clones_alone() {
        let (mut map, mut model) = (SortedMap::default(), BTreeMap::new());
        let mut clones = Vec::new();
        for step in 0..120_000_u64 {
            let random = xxh3_64(&step.to_le_bytes());
            let key = match step / 10_000 % 4 {
                0 => step,
                1 => 120_000 - step,
                2 => random % 120_000,
                _ => model.keys().next().copied().unwrap_or(0) + random % 3,
            };
            if random >> 60 < if step / 10_000 % 4 == 3 { 1 } else { 13 } {
                assert_eq!(map.insert(key, step), model.insert(key, step));
            } else {
                assert_eq!(map.remove(&key), model.remove(&key));
            }
            let probe = (random >> 20) % 120_000;
            assert_eq!(map.get(&probe), model.get(&probe));
            assert_eq!(
                map.iter_from(&probe).next().map(|entry| &entry.0),
                model.range(probe..).next().map(|entry| entry.0)
            );
            if step % 9_999 == 0 {
                clones.push((map.clone(), model.clone()));
            }
        }
        for (map, model) in clones {
            assert_eq!(map.len(), model.len());
            assert!(map.iter().copied().eq(model));
        }
    }
}
