//! A server of durable counters, with a protocol of its own:
//!
//! | Request | Reply |
//! |---|---|
//! | `add NAME N` | the new total |
//! | `get NAME` | the total |
//! | `await NAME N` | the total, once it is at least N or 30 seconds have passed |
//!
//! Pipelining, waiting, group commit, snapshots, recovery and the command line all come from the library.
//! Run it with `cargo run --example counter`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use hopperq::Structures;
use hopperq::router::access::Right;
use hopperq::router::{
    Body, Code, Context, Footprint, Handler, Input, Key, Name, Result, Snapshot, SortedMap, Step, Structure,
};

const LINE_BYTES: usize = 1024;
/// The most that one counter takes, on disk or in memory.
const COUNTER_BYTES: u64 = 320;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
struct Counters(SortedMap<Name<'static>, i64>);

impl Structure for Counters {
    const NAME: &'static str = "counters";

    /// A counter and its new total.
    type Change<'a> = (Name<'a>, i64);

    fn apply(&mut self, (name, total): Self::Change<'_>, _body: Option<Body>) {
        self.0.insert(name.owned(), total);
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        self.0.iter().for_each(|(name, total)| snapshot.add((name.borrowed(), *total), None));
    }

    fn footprint(&self) -> Footprint {
        let bytes = self.0.len() as u64 * COUNTER_BYTES;
        Footprint { snapshot_bytes: bytes, memory_bytes: bytes, body_bytes: 0 }
    }
}

#[derive(Clone)]
struct Protocol;

impl Handler for Protocol {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        let Some(end) = input.iter().take(LINE_BYTES).position(|&byte| byte == b'\n') else {
            return match input.len() {
                0 => Step::Idle,
                1..LINE_BYTES => Step::More,
                _ => {
                    _ = writeln!(context.output(), "error: a line is at most {LINE_BYTES} bytes");
                    Step::Close
                }
            };
        };
        _ = match serve(&input[..end], context) {
            Ok(Answer::Later(step)) => return step,
            Ok(Answer::Total(total)) => writeln!(context.output(), "{total}"),
            Err(refusal) => writeln!(context.output(), "error: {}", refusal.message),
        };
        Step::Next(end + 1)
    }
}

enum Answer {
    Total(i64),
    /// The request stays in the input, and is run again.
    Later(Step),
}

fn serve(line: &[u8], context: &mut Context<'_>) -> Result<Answer> {
    let usage = || Code::SYNTAX.because("send add NAME N, get NAME or await NAME N");
    let words: Vec<_> = str::from_utf8(line).map_err(|_| usage())?.split_whitespace().collect();
    let (verb, name, number) = match words[..] {
        ["get", name] => ("get", Name::new(name)?, 0),
        [verb @ ("add" | "await"), name, number] => {
            (verb, Name::new(name)?, number.parse().map_err(|_| usage())?)
        }
        _ => return Err(usage()),
    };
    let mut counters =
        context.open::<Counters>(if verb == "add" { Right::Push } else { Right::Read }, &name)?;
    let mut total = counters.0.get(&name).copied().unwrap_or(0);
    // A wake stops at the first waiter that waits again on the same key. With the total in it, none does.
    let changed = Key::new("counter", format!("{name} {total}").as_bytes());
    if verb == "add" {
        total = total.checked_add(number).ok_or_else(|| Code::LIMIT.because("the total would overflow"))?;
        counters.admit(COUNTER_BYTES, COUNTER_BYTES)?;
        counters.commit((name, total));
        counters.wake(changed);
    } else if verb == "await" && total < number {
        return Ok(context.wait(changed, PATIENCE).map_or(Answer::Total(total), Answer::Later));
    }
    Ok(Answer::Total(total))
}

fn main() -> ExitCode {
    hopperq::run(&[], |_arguments| Ok((Structures::default().with(Counters::default()), Protocol)))
}
