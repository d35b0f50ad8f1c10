//! `cmd -o --exec`: a program run for each message.

use std::num::NonZeroU32;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hopperq_client::{Message, RetryOptions};

use crate::arguments::{Arguments, COUNT};
use crate::failure::{Outcome, Result};
use crate::intake::Intake;
use crate::program::Program;
use crate::terminal::{self, Progress};
use crate::{output, stop};

struct Worker {
    program: Program,
    max_attempts: u32,
    retry_delay: Option<Duration>,
    progress: Progress,
    done_count: AtomicU64,
    failed_count: AtomicU64,
}

pub fn run(arguments: &Arguments) -> Result<Outcome> {
    arguments.refuse_with("exec", &["raw"])?;
    let worker = Worker {
        program: Program::new(arguments, false)?,
        max_attempts: arguments.number("attempts", COUNT)?.map_or(5, NonZeroU32::get),
        retry_delay: arguments.duration("retry-delay")?,
        progress: Progress::new(arguments.has("drain")),
        done_count: AtomicU64::new(0),
        failed_count: AtomicU64::new(0),
    };
    let outcome = stop::run_jobs(arguments, || Intake::open(arguments), |intake| worker.work(intake));
    if !output::has_reader() {
        terminal::note("stopping, since nobody reads standard output any more");
    }
    outcome
}

impl Worker {
    fn work(&self, mut intake: Intake) -> Result<()> {
        while let Some(message) = intake.next(1, output::has_reader)?.pop() {
            self.handle(&mut intake, &message)?;
            self.progress.show(self.done_count.load(Relaxed), || {
                let left = intake.client.stats().map_or("?".into(), |stats| stats.total().to_string());
                format!("done, {} failed tries, {left} left", self.failed_count.load(Relaxed))
            });
        }
        Ok(())
    }

    fn handle(&self, intake: &mut Intake, message: &Message) -> Result<()> {
        let Message { id, attempts, receipt, .. } = message;
        if stop::signal_count() > 0 {
            return intake.settle(|client| client.release(receipt));
        }
        let variables = [
            ("HOPPERQ_MESSAGE_ID", id.to_string()),
            ("HOPPERQ_MESSAGE_ATTEMPTS", attempts.to_string()),
            ("HOPPERQ_MESSAGE_TYPE", message.content_type.clone().unwrap_or_default()),
        ];
        match intake.holding(std::slice::from_ref(message), || self.program.run(&message.body, &variables)) {
            Ok(finished) if finished.status.success() => {
                self.done_count.fetch_add(1, Relaxed);
                intake.settle(|client| client.done(receipt))
            }
            Ok(finished) if stop::signal_count() == 0 && output::has_reader() => {
                self.failed_count.fetch_add(1, Relaxed);
                let options = RetryOptions { delay: self.retry_delay, max_attempts: Some(self.max_attempts) };
                intake.settle(|client| client.retry(receipt, options))?;
                self.report_failure(intake, message, finished.status);
                Ok(())
            }
            // The program could not start, or a shutdown or a closed output ended it: not the message's fault.
            unfinished => intake.settle(|client| client.release(receipt)).and(unfinished.map(drop)),
        }
    }

    /// The lower of `--attempts` and the queue's limit applies. A token may not be allowed to read the latter.
    fn report_failure(
        &self,
        intake: &mut Intake,
        &Message { id, attempts, .. }: &Message,
        status: ExitStatus,
    ) {
        let own = u64::from(self.max_attempts);
        let limit = intake.client.settings().ok().map(|it| it.max_attempts.unwrap_or(own).min(own));
        let of = limit.map_or(String::new(), |limit| format!(" of {limit}"));
        let fate = if u64::from(attempts) >= limit.unwrap_or(own) { "; dead-lettered" } else { "" };
        terminal::note(format_args!("message {id} failed on try {attempts}{of} ({status}){fate}"));
    }
}
