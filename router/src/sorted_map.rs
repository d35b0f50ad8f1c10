use std::collections::VecDeque;
use std::mem::take;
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
    /// Chunk 0, which is empty only if the map is. A clone copies it, so that a small map, and the front of a
    /// queue, are only one pointer away.
    head: Entries<K, V>,
    /// The other chunks, of which none is empty.
    rest: VecDeque<Chunk<K, V>>,
    len: usize,
    hint: Hint,
}

type Entries<K, V> = VecDeque<(K, V)>;

#[derive(Clone, Debug)]
struct Chunk<K, V> {
    /// Keys from this one up to the next chunk's belong here.
    floor: K,
    entries: Arc<Entries<K, V>>,
}

/// Where the last search ended, since one request often looks for one key several times. It may be stale.
#[derive(Debug, Default)]
struct Hint(AtomicUsize);

impl Hint {
    fn get(&self) -> (usize, usize) {
        let place = self.0.load(Relaxed);
        (place / CHUNK_ENTRIES, place % CHUNK_ENTRIES)
    }

    fn set(&self, chunk: usize, position: usize) {
        self.0.store(chunk * CHUNK_ENTRIES + position, Relaxed);
    }
}

impl Clone for Hint {
    fn clone(&self) -> Hint {
        Hint::default()
    }
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        SortedMap { head: VecDeque::new(), rest: VecDeque::new(), len: 0, hint: Hint::default() }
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
        self.head.front()
    }

    pub fn last(&self) -> Option<&(K, V)> {
        self.chunk(self.rest.len()).back()
    }

    #[inline(always)]
    pub fn get<Q>(&self, key: &Q) -> Option<&V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key);
        Some(&self.chunk(chunk)[found.ok()?].1)
    }

    #[inline(always)]
    pub fn get_mut<Q>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key);
        let position = found.ok()?;
        Some(&mut self.chunk_mut(chunk)[position].1)
    }

    /// The first entry above `key`. Going on from that one takes no search.
    #[inline(always)]
    pub(crate) fn after(&self, key: &K) -> Option<&(K, V)> {
        let (chunk, found) = self.search(key);
        let (chunk, position) = match found.map_or_else(|above| above, |same| same + 1) {
            position if position < self.chunk(chunk).len() => (chunk, position),
            _ => (chunk + 1, 0),
        };
        self.hint.set(chunk, position);
        self.entry_at((chunk, position))
    }

    /// Returns the value that was replaced.
    #[inline(always)]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let last = self.chunk(self.rest.len());
        if last.len() == CHUNK_ENTRIES || last.back().is_some_and(|(highest, _)| *highest >= key) {
            return self.insert_anywhere(key, value);
        }
        self.chunk_mut(self.rest.len()).push_back((key, value));
        self.len += 1;
        None
    }

    fn insert_anywhere(&mut self, key: K, value: V) -> Option<V> {
        match self.search(&key) {
            (chunk, Ok(position)) => {
                return Some(std::mem::replace(&mut self.chunk_mut(chunk)[position].1, value));
            }
            // Past a full last chunk: start another, and leave that one full.
            (chunk, Err(CHUNK_ENTRIES)) if chunk == self.rest.len() => {
                let mut entries = VecDeque::with_capacity(CHUNK_ENTRIES);
                entries.push_back((key.clone(), value));
                self.rest.push_back(Chunk { floor: key, entries: Arc::new(entries) });
            }
            (chunk, Err(_)) if self.chunk(chunk).len() == CHUNK_ENTRIES => {
                let lower = self.chunk_mut(chunk);
                let upper = lower.split_off(CHUNK_ENTRIES / 2);
                lower.shrink_to_fit();
                self.rest.insert(chunk, Chunk { floor: upper[0].0.clone(), entries: Arc::new(upper) });
                return self.insert_anywhere(key, value);
            }
            (chunk, Err(position)) => self.chunk_mut(chunk).insert(position, (key, value)),
        }
        self.len += 1;
        None
    }

    #[inline(always)]
    pub fn remove<Q>(&mut self, key: &Q) -> Option<V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, found) = self.search(key);
        let position = found.ok()?;
        let entries = self.chunk_mut(chunk);
        let (_, value) = if position == 0 { entries.pop_front()? } else { entries.remove(position)? };
        if entries.len() * 8 < entries.capacity() {
            self.shrink(chunk);
        }
        self.len -= 1;
        Some(value)
    }

    fn shrink(&mut self, chunk: usize) {
        let entries = self.chunk_mut(chunk);
        if entries.capacity() > 16 {
            entries.shrink_to((entries.len() * 2).max(4));
        }
        if !entries.is_empty() {
            return;
        }
        let Some(removed) = self.rest.remove(chunk.saturating_sub(1)) else { return };
        if chunk == 0 {
            self.head = Arc::unwrap_or_clone(removed.entries);
        }
        if self.rest.len() * 8 < self.rest.capacity() {
            self.rest.shrink_to_fit();
        }
    }

    /// Drops some of the last entries, so that a large map can be freed a little at a time. False if it has none.
    pub fn shed(&mut self) -> bool {
        let count = self.rest.pop_back().map_or_else(|| take(&mut self.head).len(), |it| it.entries.len());
        self.len -= count;
        count > 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.iter_at(0, 0)
    }

    /// The entries whose keys are not below `key`, in order.
    pub fn iter_from<'a, Q>(&'a self, key: &Q) -> impl Iterator<Item = &'a (K, V)> + use<'a, Q, K, V>
    where
        K: PartialOrd<Q>,
    {
        let (chunk, Ok(position) | Err(position)) = self.search(key);
        self.iter_at(chunk, position)
    }

    fn iter_at(&self, chunk: usize, position: usize) -> impl Iterator<Item = &(K, V)> {
        self.chunk(chunk).range(position..).chain(self.rest.range(chunk..).flat_map(|it| it.entries.iter()))
    }

    #[inline(always)]
    fn chunk(&self, number: usize) -> &Entries<K, V> {
        if number == 0 { &self.head } else { &self.rest[number - 1].entries }
    }

    #[inline(always)]
    fn chunk_mut(&mut self, number: usize) -> &mut Entries<K, V> {
        if number == 0 { &mut self.head } else { unshared(&mut self.rest[number - 1].entries) }
    }

    #[inline(always)]
    fn entry_at(&self, (chunk, position): (usize, usize)) -> Option<&(K, V)> {
        (chunk <= self.rest.len()).then(|| self.chunk(chunk))?.get(position)
    }

    /// The chunk for `key`, and where in it the key is or would go.
    #[inline(always)]
    fn search<Q>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: PartialOrd<Q>,
    {
        let is_key = |entry: Option<&(K, V)>| entry.is_some_and(|(held, _)| *held == *key);
        // Many maps have one entry, and in a queue most searches are for the oldest.
        if is_key(self.first()) {
            return (0, Ok(0));
        }
        let (chunk, position) = self.hint.get();
        if is_key(self.entry_at((chunk, position))) { (chunk, Ok(position)) } else { self.search_all(key) }
    }

    #[inline(never)]
    fn search_all<Q>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: PartialOrd<Q>,
    {
        let chunk = match self.rest.front() {
            Some(second) if second.floor <= *key => partition_point(&self.rest, |chunk| chunk.floor <= *key),
            _ => 0,
        };
        let entries = self.chunk(chunk);
        let position = partition_point(entries, |(held, _)| *held < *key);
        self.hint.set(chunk, position);
        let is_found = entries.get(position).is_some_and(|(held, _)| *held == *key);
        (chunk, if is_found { Ok(position) } else { Err(position) })
    }
}

/// As the standard one, but it looks in seven places at a time, so that their cache misses overlap.
#[inline(always)]
fn partition_point<T>(items: &VecDeque<T>, is_before: impl Fn(&T) -> bool) -> usize {
    let (mut point, mut stride) = (0, 1 << ((items.len() | 1).ilog2() / 3 * 3));
    while stride > 0 {
        let probes = (1..8).map_while(|nth| items.get(point + nth * stride - 1));
        point += stride * probes.map(|item| usize::from(is_before(item))).sum::<usize>();
        stride /= 8;
    }
    point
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
            assert_eq!(map.after(&probe).map(|it| &it.0), model.range(probe + 1..).next().map(|it| it.0));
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
