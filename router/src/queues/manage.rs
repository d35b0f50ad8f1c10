//! An operator's changes: settings, cancelling, purging, deleting and moving.

use serde_json::{Value, json};

use super::change::{Change, Details, Settings, State};
use super::push::{Growth, places_left};
use super::{Id, Priority, Queues, items, key};
use crate::access::Right;
use crate::options::count;
use crate::units::{parse_positive_duration, quoted};
use crate::{Code, Context, Name, Options, Result, Time};

/// About half a millisecond of work.
const MOVES_PER_CALL: usize = 1000;

/// The settings as JSON, with `ttl` in seconds.
pub fn settings(context: &mut Context<'_>, name: &Name<'_>) -> Result<Value> {
    let queues = context.open::<Queues>(Right::Read, name)?;
    let settings = queues.get(name).map(|queue| queue.settings().clone()).unwrap_or_default();
    Ok(json!({
        "max_attempts": settings.max_attempts,
        "dead_letter": settings.dead_letter_of(name),
        "max_length": settings.max_length,
        "ttl": settings.ttl_ms.map(|ttl_ms| Priority(ttl_ms as f64 / 1000.0)),
    }))
}

/// Changes the settings that `options` names, all or none. The value `none` clears one.
pub fn configure(context: &mut Context<'_>, name: &Name<'_>, options: &mut Options<'_>) -> Result<()> {
    let queues = context.open::<Queues>(Right::Admin, name)?;
    let mut settings = queues.get(name).map(|queue| queue.settings().clone()).unwrap_or_default();
    update(&mut settings.max_attempts, options, "max_attempts", count)?;
    update(&mut settings.max_length, options, "max_length", count)?;
    update(&mut settings.ttl_ms, options, "ttl", |text| Ok((Time(0) + parse_positive_duration(text)?).0))?;
    update(&mut settings.dead_letter, options, "dead_letter", |text| match Name::new(text) {
        Ok(dead_letter) if dead_letter == *name => Err("a queue cannot take its own dead letters".into()),
        named => named.map(|name| name.owned()).map_err(|refusal| refusal.message),
    })?;
    options.finish("max_attempts, dead_letter, max_length and ttl")?;
    // Otherwise reading the settings and putting them back would keep an unused queue for ever.
    settings.dead_letter.take_if(|dead_letter| *dead_letter == Settings::default().dead_letter_of(name));
    if let Some(dead_letter) = &settings.dead_letter {
        context.require(Right::Push, dead_letter)?;
    }

    let queues = &mut context.open::<Queues>(Right::Admin, name)?;
    if queues.get(name).is_none() {
        let mut growth = Growth::default();
        growth.add(queues, None, name, 0, 0)?;
        growth.admit(queues)?;
    }
    queues.commit(Change::Configure { queue: name.borrowed(), settings });
    Ok(())
}

fn update<T>(
    setting: &mut Option<T>,
    options: &mut Options<'_>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<()> {
    let clearable =
        |text: &str| if text.eq_ignore_ascii_case("none") { Ok(None) } else { parse(text).map(Some) };
    if let Some(value) = options.parsed(name, clearable)? {
        *setting = value;
    }
    Ok(())
}

/// Removes one message, whatever its state.
pub fn cancel(context: &mut Context<'_>, name: &Name<'_>, id: Id) -> Result<()> {
    let queues = &mut context.open::<Queues>(Right::Admin, name)?;
    if queues.get(name).and_then(|queue| queue.get(id)).is_none() {
        return Err(Code::NOT_FOUND.because(format!("{} holds no message {id}", quoted(&**name))));
    }
    queues.commit(Change::Remove { queue: name.borrowed(), id });
    Ok(())
}

/// Removes every message, leased and delayed ones too. The settings stay.
pub fn purge(context: &mut Context<'_>, name: &Name<'_>) -> Result<()> {
    let queues = &mut context.open::<Queues>(Right::Admin, name)?;
    if queues.get(name).is_some_and(|queue| queue.held() > 0) {
        queues.commit(Change::Purge { queue: name.borrowed() });
    }
    Ok(())
}

/// Removes the queues with all that they hold, and ends the waits on them.
pub fn delete(context: &mut Context<'_>, names: &[Name<'_>]) -> Result<()> {
    names.iter().try_for_each(|name| context.require(Right::Admin, name))?;
    for name in names {
        let queues = &mut context.open::<Queues>(Right::Admin, name)?;
        if queues.get(name).is_some() {
            queues.commit(Change::Delete { queue: name.borrowed() });
        }
        queues.end_waits(key(name));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub enum Moved {
    All(u64),
    /// Return [`crate::Step::Yield`] and ask again.
    Partly,
}

/// Moves the ready and delayed messages to another queue, where their attempts start again.
///
/// A long move takes many turns. If it is interrupted, each message is in exactly one of the two queues.
pub fn move_all(context: &mut Context<'_>, name: &Name<'_>, to: &Name<'_>) -> Result<Moved> {
    context.require(Right::Push, to)?;
    let [mut moved, start, mut end] = *context.progress();
    let queues = &mut context.open::<Queues>(Right::Admin, name)?;
    if name == to {
        return Err(Code::BAD_OPTION.because("a queue cannot be moved to itself"));
    }
    let Some(queue) = queues.get(name) else { return Ok(Moved::All(moved)) };
    // The first step refuses a move that does not fit. A later one ends it if others have filled the target.
    let most = if start == 0 { MOVES_PER_CALL } else { MOVES_PER_CALL.min(places_left(queues, to)) };
    let entries = queue.entries_from(start).take_while(|&(id, _)| end == 0 || id <= end);
    let batch: Vec<_> = entries.take(most).map(|(id, entry)| (id, entry.details)).collect();
    let Some(&(last, _)) = batch.last() else { return Ok(Moved::All(moved)) };
    if start == 0 {
        // What arrives from now on stays, so that a busy queue cannot keep the move going for ever.
        end = queues.last_id;
        let mut growth = Growth::default();
        growth.add(queues, queues.get(to), to, queue.length() - queue.leased(), 0)?;
        growth.of_moved().admit(queues)?;
    }
    let settings = queues.get(to).map(|target| target.settings().clone()).unwrap_or_default();
    for (id, details) in batch {
        // The target's ttl starts once a message can be delivered, since there is nobody to refuse.
        let ready_at = match details.state {
            State::Ready => queues.now(),
            State::Delayed { until } => until.max(queues.now()),
            State::Leased { .. } | State::Reserved => continue,
        };
        let details =
            Details { attempts: 0, expires: details.expires.or(settings.expiry(ready_at)), ..details };
        queues.commit(Change::Move { queue: name.borrowed(), id, to: to.borrowed(), details });
        items::merge_twins(queues, to);
        moved += 1;
    }
    queues.wake(key(to));
    *context.progress() = [moved, last + 1, end];
    // Even a short move ends the connection's turn, or a pipeline of them would add up to a long one.
    Ok(Moved::Partly)
}
