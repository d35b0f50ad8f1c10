//! Raft's log: where each frame is in the journal, and the latest entries themselves.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::{EntryPayload, RaftLogReader};
use tokio::sync::oneshot;

use super::{Identity, Members, Stored};
use crate::cluster::orders::{JournalOrder, Order, Orders};
use crate::cluster::{Entry, Frame, LogId, Reign, Types, Vote, log_id};
use crate::journal::disk::Disk;
use crate::journal::frame::{FRAME_HEADER_BYTES, Stamp};
use crate::journal::history;
use crate::lock;

/// A member that is further behind than this is served from the disk.
const CACHED_BYTES: u64 = 8 << 20;
/// About as much as is read, and sent to a member, at a time.
const READ_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Log {
    state: Arc<Mutex<State>>,
    /// The address up to which the log is on disk.
    written: Arc<AtomicU64>,
    disk: Arc<dyn Disk>,
    pub(super) orders: Orders,
}

#[derive(Default)]
struct State {
    identity: Identity,
    purged: Option<LogId>,
    last: Option<LogId>,
    /// Where each entry starts in the journal, and then where the log ends.
    bounds: VecDeque<u64>,
    /// Where the entry before them starts. Its checksum is needed to check the first.
    purged_start: u64,
    /// The last entries: at least those that are not yet on disk.
    cache: VecDeque<Entry>,
    reign: Option<Reign>,
    reigns: u64,
}

impl Log {
    pub fn new(identity: Identity, stored: &Stored, disk: Arc<dyn Disk>, orders: Orders) -> Log {
        let state = Arc::new(Mutex::new(State { identity, ..State::default() }));
        let log = Log { state, written: Arc::default(), disk, orders };
        log.load(stored);
        log
    }

    pub(super) fn load(&self, stored: &Stored) {
        // A journal that has never had members is an empty one, about to be replaced.
        let id = |stamp: Stamp| (!stored.history.is_empty()).then(|| log_id(stamp.term, stamp.index));
        let state = &mut *self.state();
        (state.purged, state.last, state.bounds) =
            (id(stored.snapshot), id(stored.last), stored.bounds.clone().into());
        state.cache.clear();
        self.written.store(state.end(), Relaxed);
    }

    pub fn last(&self) -> Option<LogId> {
        self.state().last
    }

    pub fn reign(&self) -> Option<Reign> {
        self.state().reign
    }

    /// Has the engine lead, or go on after a pause. All of the log must be committed, and end in this term.
    pub fn begin_reign(&self, term: u64) {
        let state = &mut *self.state();
        state.reigns += 1;
        self.orders.give(Order::Lead(*state.reign.get_or_insert(Reign { term, number: state.reigns })));
    }

    /// Has the engine stop leading, and drop the frames that Raft has not taken.
    pub fn end_reign(&self) {
        let state = &mut *self.state();
        if state.reign.take().is_some() {
            self.orders.to_journal(JournalOrder::Cut(state.end()));
        }
    }

    pub(super) fn address_after(&self, index: u64) -> u64 {
        let state = self.state();
        state.bounds[state.position(index + 1)]
    }

    /// Returns once all that has been appended is on disk.
    pub async fn flush(&self) -> io::Result<()> {
        let (sender, flushed) = oneshot::channel();
        self.orders.to_journal(JournalOrder::Append(Vec::new(), Box::new(|| _ = sender.send(()))));
        flushed.await.map_err(io::Error::other)
    }

    /// The first entries of `range`, up to about [`READ_BYTES`].
    pub(super) fn read(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let state = self.state();
        let (from, to) = (state.position(range.start), state.position(range.end));
        let fitting = state.bounds.partition_point(|&start| start <= state.bounds[from] + READ_BYTES) - 1;
        let to = to.min(fitting.max(from + 1));
        let first_cached = state.length() - state.cache.len();
        if from >= to {
            return Ok(Vec::new());
        } else if from >= first_cached {
            return Ok(state.cache.range(from - first_cached..to - first_cached).cloned().collect());
        }
        let previous = from.checked_sub(1).map_or(state.purged_start, |before| state.bounds[before]);
        let frames =
            history::read_frames(&*self.disk, previous, state.bounds[from], to.min(first_cached) - from)?;
        let entry = |((stamp, payload), index): ((Stamp, Bytes), u64)| {
            let payload = match Members::from_payload(&payload) {
                Some(members) => EntryPayload::Membership(members.membership()),
                None => EntryPayload::Normal(Frame { time: stamp.time, payload, made: None }),
            };
            Entry { log_id: log_id(stamp.term, index), payload }
        };
        Ok(frames.into_iter().zip(state.first() + from as u64..).map(entry).collect())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn length(&self) -> usize {
        self.bounds.len() - 1
    }

    fn first(&self) -> u64 {
        self.last.map_or(0, |last| last.index + 1) - self.length() as u64
    }

    fn end(&self) -> u64 {
        self.bounds[self.length()]
    }

    /// The position in `bounds` that is nearest to an index.
    fn position(&self, index: u64) -> usize {
        index.saturating_sub(self.first()).min(self.length() as u64) as usize
    }

    fn trim_cache(&mut self, written: u64) {
        let bytes = |state: &State| {
            state.end() - state.bounds[state.length() - state.cache.len()]
                + (state.cache.len() * size_of::<Entry>()) as u64
        };
        while bytes(self) > CACHED_BYTES && self.bounds[self.length() - self.cache.len() + 1] <= written {
            self.cache.pop_front();
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries_stream(range).await.try_collect().await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end)
    }

    /// After a restart the range is the whole log, which need not fit in memory.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let pieces = stream::try_unfold((self.clone(), start), move |(log, start)| async move {
            let entries = log.read(start..end)?;
            let next = entries.last().map(|last| last.log_id.index + 1);
            if next.is_some_and(|next| next < end) {
                // Heartbeats share this thread.
                tokio::task::yield_now().await;
            }
            io::Result::Ok(next.map(|next| (stream::iter(entries.into_iter().map(Ok)), (log, next))))
        });
        Box::pin(pieces.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state().identity.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.flush().await?;
        let identity = &mut self.state().identity;
        identity.set_vote(vote);
        identity.write(&*self.disk)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let mut foreign = Vec::new();
        for entry in entries {
            let id = entry.log_id;
            if self.reign().is_some_and(|reign| reign.term != id.leader_id.term) {
                self.end_reign();
            }
            let frame = match &entry.payload {
                EntryPayload::Normal(frame) => frame.clone(),
                EntryPayload::Blank => Frame::default(),
                EntryPayload::Membership(membership) => {
                    Frame { payload: Members::new(id, membership).to_payload(), ..Frame::default() }
                }
            };
            assert!(frame.made.is_none_or(|(_, index)| index == id.index), "a frame follows its predecessor");
            let state = &mut *self.state();
            state.bounds.push_back(state.end() + (FRAME_HEADER_BYTES + frame.payload.len()) as u64);
            state.cache.push_back(entry);
            state.last = Some(id);
            if frame.made.is_none_or(|(reign, _)| Some(reign) != state.reign) {
                foreign.push((id.leader_id.term, frame));
            }
        }
        let state = &mut *self.state();
        state.trim_cache(self.written.load(Relaxed));
        let (written, end) = (Arc::clone(&self.written), state.end());
        let done = move || {
            written.store(end, Relaxed);
            flushed.io_completed(Ok(()));
        };
        self.orders.to_journal(JournalOrder::Append(foreign, Box::new(done)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = {
            let state = &mut *self.state();
            let kept = state.position(last.map_or(0, |last| last.index + 1));
            if kept == state.length() {
                return Ok(());
            }
            state.cache.truncate(state.cache.len().saturating_sub(state.length() - kept));
            state.bounds.truncate(kept + 1);
            (state.last, state.reign) = (last.max(state.purged), None);
            state.end()
        };
        self.orders.to_journal(JournalOrder::Cut(end));
        self.flush().await.inspect(|()| self.written.store(end, Relaxed))
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        let state = &mut *self.state();
        let count = state.position(last_purged.index + 1);
        state.purged_start = state.bounds.drain(..count).next_back().unwrap_or(state.purged_start);
        state.cache.drain(..state.cache.len().saturating_sub(state.length()));
        state.purged = Some(last_purged);
        if state.length() == 0 {
            state.last = state.purged;
        }
        self.orders.to_journal(JournalOrder::Release(last_purged.index));
        Ok(())
    }
}
