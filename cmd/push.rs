//! `cmd -u`.

use std::io::Write;

use hopperq_client::PushOptions;

use crate::arguments::Arguments;
use crate::failure::{Outcome, Result};
use crate::{bulk, input, output, server};

pub fn run(arguments: &Arguments) -> Result<Outcome> {
    // One key for every line would store only the first.
    arguments.refuse_with("lines", &["dedup", "raw"])?;
    let options = PushOptions {
        priority: arguments.number("priority", "a number")?,
        delay: arguments.duration("delay")?,
        ttl: arguments.duration("ttl")?,
        dedup: arguments.text("dedup")?,
        content_type: arguments.text("type")?,
    };
    let text = arguments.bytes("push").unwrap_or_default();
    let prints_id = arguments.has("id");

    if arguments.has("lines") {
        if text != b"-" {
            return Err("--lines reads standard input; write cmd -u - --lines < FILE".into());
        }
        let mut client = server::queue(arguments)?;
        bulk::for_each_line(
            "pushed",
            |lines| client.push_all(lines.iter().map(|line| line.text), &options),
            |printed, _, id| {
                if prints_id {
                    writeln!(printed, "{id}").expect("a Vec takes any write");
                }
            },
        )?;
        return Ok(Outcome::Done);
    }

    let body = input::text_or_stdin(text)?;
    // Usually an unset variable, or a failed command earlier in the pipe.
    if body.is_empty() && !arguments.has("raw") {
        return Err("the message is empty; add --raw to push it all the same".into());
    }
    let id = server::queue(arguments)?.push_with(body, &options)?;
    if prints_id {
        output::print_line(id).map_err(|failure| format!("pushed message {id}, but {failure}"))?;
    }
    Ok(Outcome::Done)
}
