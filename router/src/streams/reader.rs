//! Reading what a stream has kept, and following it from there. Both go in pieces of bounded size.

use super::feed::{Feeds, Position};
use super::{Id, Open, Secret, Streams, message_bytes, write_message};
use crate::access::Right;
use crate::{Code, Context, Key, Refusal, Result};

/// What one call reads back from disk.
const LISTING_BYTES: usize = 256 << 10;
/// What a live reader takes at a time.
const SHARE_BYTES: usize = 2 << 20;

/// Which of the kept messages are wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// Only those with a higher id.
    pub since: Option<Id>,
    /// Only this many, the newest.
    pub latest: Option<u64>,
}

/// The kept messages that are still to be read: those from `next` to `last`.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    pub next: Id,
    pub last: Id,
}

impl Listing {
    pub fn new(context: &mut Context<'_>, secret: &Secret<'_>, window: Window) -> Result<Listing> {
        let streams = open(context, secret)?;
        let stream = streams.get(secret.digest(), streams.now());
        let first = stream.and_then(|stream| stream.messages.first()).map_or(1, |(id, _)| *id);
        let last = stream.map_or(0, |stream| stream.last_id());
        let count = window.latest.unwrap_or(u64::MAX).min(streams.config.length);
        let passed = last.saturating_sub(count).max(window.since.unwrap_or(0));
        Ok(Listing { next: passed.saturating_add(1).max(first), last })
    }

    pub fn is_empty(&self) -> bool {
        self.next > self.last
    }

    /// How many messages there are, and how long they are together.
    pub fn measure(&self, context: &mut Context<'_>, secret: &Secret<'_>) -> Result<(usize, usize)> {
        let streams = open(context, secret)?;
        let Some(stream) = streams.get(secret.digest(), streams.now()) else { return Ok((0, 0)) };
        let names = [secret.name(false), secret.name(true)];
        let messages = stream.messages.iter_from(&self.next).take_while(|(id, _)| *id <= self.last);
        Ok(messages.fold((0, 0), |(count, bytes), (id, stored)| {
            let name = &names[usize::from(stored.by_hash)];
            (count + 1, bytes + message_bytes(*id, name, stored.body.data_bytes()))
        }))
    }

    /// Gives `take` the next few messages.
    pub fn read(
        &mut self,
        context: &mut Context<'_>,
        secret: &Secret<'_>,
        mut take: impl FnMut(Id, &[u8]),
    ) -> Result<()> {
        let streams = &mut open(context, secret)?;
        let (mut message, mut bytes) = (Vec::new(), 0);
        while !self.is_empty() && bytes < LISTING_BYTES {
            let messages = streams.get(secret.digest(), streams.now()).map(|stream| &stream.messages);
            let &(id, stored) = messages
                .filter(|messages| messages.first().is_some_and(|(first, _)| *first <= self.next))
                .and_then(|messages| messages.iter_from(&self.next).next())
                .ok_or_else(overtaken)?;
            message.clear();
            write_message(&mut message, id, &secret.name(stored.by_hash), &streams.read(stored.body)?.data);
            take(id, &message);
            (self.next, bytes) = (id + 1, bytes + message.len());
        }
        Ok(())
    }
}

/// Follows a stream. It holds messages in memory until [`Reader::leave`].
#[derive(Clone)]
pub struct Reader {
    secret: Secret<'static>,
    kept: Listing,
    position: Position,
}

/// Whether a reader has more to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Some,
    /// This key is woken when it has.
    None(Key),
}

impl Reader {
    /// Starts with the messages in `window`, or if that says nothing, with the next to be posted.
    pub fn join(context: &mut Context<'_>, secret: &Secret<'_>, mut window: Window) -> Result<Reader> {
        if window.since.is_none() {
            window.latest.get_or_insert(0);
        }
        let kept = Listing::new(context, secret, window)?;
        Ok(Reader { secret: secret.owned(), kept, position: context.memory::<Feeds>().join(secret.digest()) })
    }

    pub fn leave(self, context: &mut Context<'_>) {
        context.memory::<Feeds>().leave(self.secret.digest(), self.position);
    }

    pub fn news(&self, context: &mut Context<'_>) -> Result<News> {
        context.require(Right::Read, self.secret.text())?;
        let has_more =
            !self.kept.is_empty() || context.memory::<Feeds>().has_more(self.secret.digest(), self.position);
        Ok(if has_more { News::Some } else { News::None(self.secret.wait_key()) })
    }

    /// Gives `take` the next few messages. A reader that has fallen too far behind is refused.
    pub fn read(&mut self, context: &mut Context<'_>, mut take: impl FnMut(Id, &[u8])) -> Result<()> {
        if !self.kept.is_empty() {
            return self.kept.read(context, &self.secret, take);
        }
        // The feed is ahead of the disk, and opening the structure is what holds the reply back.
        open(context, &self.secret)?;
        let (feeds, stream) = (context.memory::<Feeds>(), self.secret.digest());
        let mut share = SHARE_BYTES;
        let is_in_time = feeds.read(stream, &mut self.position, |id, message| {
            take(id, message);
            share = share.saturating_sub(message.len());
            share > 0
        });
        if is_in_time { Ok(()) } else { Err(overtaken()) }
    }
}

fn open<'c>(context: &'c mut Context<'_>, secret: &Secret<'_>) -> Result<Open<'c>> {
    if secret.is_hash() {
        return Err(Code::FORBIDDEN.because("a hash lets one only write; reading needs the key"));
    }
    context.open::<Streams>(Right::Read, secret.text())
}

fn overtaken() -> Refusal {
    Code::LIMIT.because("the stream has dropped messages that were not read yet; read faster")
}
