//! `cmd -o` and `cmd -o --follow`. A message is leased, printed, and only then removed.

use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use hopperq_client::Message;
use rustix::io::Errno;

use crate::arguments::Arguments;
use crate::failure::{Outcome, Result};
use crate::intake::Intake;
use crate::pipe::Pipe;
use crate::terminal::Progress;
use crate::{output, stop};

const LARGEST_BATCH: usize = 1024;
const BATCH_BYTES: usize = 4 << 20;

pub fn run(arguments: &Arguments) -> Result<Outcome> {
    arguments.refuse_without("exec", &["jobs", "attempts", "retry-delay"])?;
    let mut printer = Printer {
        intake: Intake::open(arguments)?,
        pipe: Pipe::on_stdout(),
        is_raw: arguments.has("raw"),
        text: Vec::new(),
        printed_count: 0,
    };
    if arguments.has("follow") || arguments.has("drain") {
        printer.follow()?;
        // Only a limited wait can come up empty; otherwise stopping is what was asked for.
        Ok(Outcome::found(printer.printed_count > 0 || stop::is_requested()))
    } else {
        printer.pop_one(arguments.duration("wait")?.unwrap_or_default())
    }
}

struct Printer {
    intake: Intake,
    pipe: Option<Pipe>,
    is_raw: bool,
    text: Vec<u8>,
    printed_count: u64,
}

impl Printer {
    fn pop_one(&mut self, wait: Duration) -> Result<Outcome> {
        let Some(message) = self.intake.client.take(wait, self.intake.lease)? else {
            return Ok(Outcome::NothingThere);
        };
        self.append(&message);
        let mut written = 0;
        let printing = match &self.pipe {
            // A parent may read only after cmd has exited, so a reader that stays is trusted.
            Some(pipe) => pipe.hand_over(&self.text, &mut written, stop::TICK).map(|_| pipe.restore_size()),
            None => Ok(()),
        };
        let printing = printing.and_then(|()| self.write(std::slice::from_ref(&message), &mut written));
        let client = &mut self.intake.client;
        if let Err(cause) = printing {
            let when = if client.release(&message.receipt).is_ok() { "is" } else { "will be" };
            return Err(
                format!("{}; the message {when} back in the queue", output::unprintable(cause)).into()
            );
        }
        client
            .done(&message.receipt)
            .map_err(|error| format!("{error}; the message may be delivered again"))?;
        Ok(Outcome::Done)
    }

    fn follow(&mut self) -> Result<()> {
        stop::catch_signals()?;
        let progress = Progress::new(self.pipe.is_none() && !stdout().is_terminal());
        let mut batch_size = 1;
        loop {
            let messages = self.intake.next(batch_size, output::has_reader)?;
            if messages.is_empty() {
                return Ok(());
            }
            let start = Instant::now();
            let printing = match self.pipe {
                Some(_) => self.print_to_pipe(&messages)?,
                None => self.print_at_once(&messages)?,
            };
            match printing {
                Err(Errno::PIPE) if self.printed_count > 0 => return Ok(()),
                printing => printing.map_err(|cause| {
                    format!("{}; the unprinted messages are back in the queue", output::unprintable(cause))
                })?,
            }
            progress.show(self.printed_count, || "popped");

            // Take no more than the reader will soon get to, since it is hidden from everyone else.
            let largest = messages.iter().map(|message| message.body.len()).max().unwrap_or(0);
            let affordable = (BATCH_BYTES / largest.max(1)).clamp(1, LARGEST_BATCH);
            batch_size =
                if start.elapsed() < stop::TICK / 2 { affordable.min(messages.len() * 2) } else { 1 };
        }
    }

    /// The outer error is the server's and the inner one is standard output's.
    fn print_at_once(&mut self, messages: &[Message]) -> Result<Result<(), Errno>> {
        self.text.clear();
        let ends: Vec<usize> = messages.iter().map(|message| self.append(message)).collect();
        let mut written = 0;
        let printing = self.write(messages, &mut written);
        let (printed, unprinted) = messages.split_at(ends.partition_point(|&end| end <= written));
        self.settle(printed, unprinted)?;
        Ok(printing)
    }

    /// Like `print_at_once`, but gives back the rest of the batch if the reader is slow.
    fn print_to_pipe(&mut self, messages: &[Message]) -> Result<Result<(), Errno>> {
        let start = Instant::now();
        for (index, message) in messages.iter().enumerate() {
            self.text.clear();
            self.append(message);
            let mut written = 0;
            match self.hand_over(&mut written) {
                Ok(true) if start.elapsed() < stop::TICK => {}
                Ok(true) => return self.settle(&messages[..=index], &messages[index + 1..]).map(Ok),
                Ok(false) => {
                    self.settle(&messages[..index], &messages[index + 1..])?;
                    return self.wait_for_reader(message, written);
                }
                Err(cause) => {
                    return self.settle(&messages[..index], &messages[index..]).map(|()| Err(cause));
                }
            }
        }
        self.settle(messages, &[]).map(Ok)
    }

    fn wait_for_reader(&mut self, message: &Message, mut written: usize) -> Result<Result<(), Errno>> {
        let (held, pipe) =
            (std::slice::from_ref(message), self.pipe.as_ref().expect("only called for a pipe"));
        let read = self.intake.holding(held, || {
            loop {
                match pipe.hand_over(&self.text, &mut written, stop::TICK) {
                    Ok(false) if !stop::is_requested() => {}
                    read => return read,
                }
            }
        });
        let (printed, unprinted) = held.split_at(usize::from(read == Ok(true)));
        self.settle(printed, unprinted).map(|()| read.map(drop))
    }

    fn write(&mut self, held: &[Message], written: &mut usize) -> Result<(), Errno> {
        self.intake.holding(held, || output::write_all(&self.text, written))
    }

    fn hand_over(&self, written: &mut usize) -> Result<bool, Errno> {
        self.pipe.as_ref().expect("only called for a pipe").hand_over(&self.text, written, stop::TICK)
    }

    /// Adds a message to `text`, and returns where it ends.
    fn append(&mut self, message: &Message) -> usize {
        self.text.extend_from_slice(&message.body);
        self.text.extend(output::ending(&message.body, self.is_raw));
        self.text.len()
    }

    fn settle(&mut self, printed: &[Message], unprinted: &[Message]) -> Result<()> {
        self.printed_count += printed.len() as u64;
        self.intake.settle(|client| client.done_all(receipts(printed)).into_result().map(drop))?;
        self.intake.settle(|client| client.release_all(receipts(unprinted)).into_result().map(drop))
    }
}

fn receipts(messages: &[Message]) -> impl Iterator<Item = &str> {
    messages.iter().map(|message| message.receipt.as_str())
}
