//! `cmd --call`, `--serve` and `--subscribers`.

use hopperq_client::{CallOptions, Error, Job, Subscription};

use crate::arguments::Arguments;
use crate::failure::{Outcome, Result};
use crate::input::LARGEST_BYTES;
use crate::program::Program;
use crate::server::despite_outages;
use crate::{input, output, server, stop, terminal};

pub fn call(arguments: &Arguments) -> Result<Outcome> {
    let topic = arguments.text("call")?.unwrap_or_default();
    let Ok([text]) = <[_; 1]>::try_from(arguments.words()) else {
        return Err("--call needs a topic and one text, in quotes, or - for standard input".into());
    };
    let options = CallOptions {
        timeout: arguments.duration("wait")?.unwrap_or(CallOptions::default().timeout),
        no_wait: arguments.has("no-wait"),
    };
    let body = input::text_or_stdin(text)?;
    let reply = server::connect(arguments)?.call_with(&topic, body, options)?;
    output::print_body(reply, arguments.has("raw"))
}

pub fn subscribers(arguments: &Arguments) -> Result<Outcome> {
    let topic = arguments.text("subscribers")?.unwrap_or_default();
    let count = server::connect(arguments)?.subscribers(&topic)?;
    output::print_line(count)?;
    Ok(Outcome::found(count > 0))
}

pub fn serve(arguments: &Arguments) -> Result<Outcome> {
    let topic = arguments.text("serve")?.unwrap_or_default();
    let program = Program::new(arguments, true)?;
    let subscribe = || {
        let mut client = server::connect(arguments)?;
        Ok((client.subscribe(&topic, 1)?, client))
    };
    stop::run_jobs(arguments, subscribe, |(subscription, mut client)| {
        let mut current = Some(subscription);
        while !stop::is_requested() {
            let next = despite_outages(|| {
                let mut subscription = current.take().map_or_else(|| client.subscribe(&topic, 1), Ok)?;
                Ok((subscription.next_job(stop::TICK)?, subscription))
            });
            let (job, subscription) = match next {
                Err(error) if error.is_outage() => break,
                next => next?,
            };
            let subscription = current.insert(subscription);
            if let Some(job) = job {
                answer(&program, subscription, &job)?;
            }
        }
        Ok(())
    })
}

fn answer(program: &Program, subscription: &mut Subscription, job: &Job) -> Result<()> {
    let finished = program.run(&job.body, &[])?;
    let answered = if finished.status.success() && finished.output.len() <= LARGEST_BYTES {
        subscription.reply(job, finished.output)
    } else {
        terminal::note(format_args!("call {} failed ({})", job.id, finished.status));
        subscription.fail(job)
    };
    match answered {
        // A lost connection shows again at the next wait, which mends it.
        Err(error @ (Error::Refused(_) | Error::Interrupted(_))) => {
            terminal::note(format_args!("the answer to call {} did not get through: {error}", job.id));
            Ok(())
        }
        answered => Ok(answered?),
    }
}
