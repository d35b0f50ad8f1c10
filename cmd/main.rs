//! `cmd`: hopperq from a shell.
//!
//! `arguments` reads the command line and `server` connects. The actions are in `push`, `pop`,
//! `worker`, `manage`, `handoff` and `bloom`. The long-running ones share `intake` (taking messages),
//! `program` (running one), `stop` (signals) and `terminal` (notes and progress).
//! `input` and `bulk` read standard input; `output` and `pipe` write standard output.

mod arguments;
mod bloom;
mod bulk;
mod failure;
mod handoff;
mod input;
mod intake;
mod manage;
mod output;
mod pipe;
mod pop;
mod program;
mod push;
mod server;
mod stop;
mod terminal;
mod worker;

use std::process::ExitCode;

use hopperq_client::BloomAction;

use crate::arguments::Arguments;
use crate::failure::{Outcome, Result};

fn main() -> ExitCode {
    let outcome = run();
    terminal::clear_progress();
    match outcome {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(failure) => {
            terminal::note(failure);
            ExitCode::from(2)
        }
    }
}

fn run() -> Result<Outcome> {
    let arguments = &Arguments::parse(std::env::args_os().skip(1))?;
    if arguments.has("help") {
        return output::print_line(include_str!("help.txt").trim_end());
    }
    if arguments.has("version") {
        return output::print_line(concat!("cmd (hopperq) ", env!("CARGO_PKG_VERSION")));
    }
    match arguments.action()? {
        "push" => push::run(arguments),
        "pop" if arguments.has("exec") => worker::run(arguments),
        "pop" => pop::run(arguments),
        "peek" => manage::peek(arguments),
        "list" => manage::list(arguments),
        "stats" => output::print_json(&server::queue(arguments)?.stats()?),
        "queues" => manage::queues(arguments),
        "settings" => manage::settings(arguments),
        "cancel" => manage::cancel(arguments),
        "move" => manage::move_all(arguments),
        "purge" => done(server::queue(arguments)?.purge()),
        "drop" => done(server::queue(arguments)?.drop_queue()),
        "call" => handoff::call(arguments),
        "serve" => handoff::serve(arguments),
        "subscribers" => handoff::subscribers(arguments),
        name @ "bloom-add" => bloom::run(arguments, name, BloomAction::Add),
        name @ "bloom-check" => bloom::run(arguments, name, BloomAction::Check),
        name @ "bloom-delete" => bloom::run(arguments, name, BloomAction::Delete),
        "bloom-info" => output::print_json(&server::filter(arguments)?.bloom_info()?),
        "bloom-drop" => done(server::filter(arguments)?.drop_filter()),
        other => unreachable!("--{other} is declared but not handled"),
    }
}

fn done(result: hopperq_client::Result<()>) -> Result<Outcome> {
    result?;
    Ok(Outcome::Done)
}
