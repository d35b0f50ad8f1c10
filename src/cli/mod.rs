//! The command line that every server built on this library gets.

mod arguments;
mod cluster;
mod commands;
mod guards;
mod listen;
mod serve;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use hopperq_router::Handler;
use hopperq_router::host::Structures;

use crate::cluster::Roster;
use crate::suggest;
pub use arguments::{Arguments, Flag};
use commands::{COMMANDS, Command};

const GENERAL: &[Flag] = &[
    Flag { name: "help", value: "", help: "show this" },
    Flag { name: "version", value: "", help: "show the version" },
];

const EXAMPLES: &str = "\
Every option of the server is also HOPPERQ_<OPTION> in the environment, as in HOPPERQ_DATA_DIR.
Durations are seconds, or 500ms, 5m, 2h, 5d. Sizes are bytes, or 64KiB, 1MiB, 2GiB.

Examples:
  hopperq                                         serve on loopback, port 3443
  HOPPERQ_TOKEN=s3cret hopperq --bind 0.0.0.0     serve the network, with one token
  hopperq dump > backup.jsonl                     back up ./hopperq-data
  hopperq restore --data-dir new < backup.jsonl   make a data directory from that
";

/// Runs a whole server program: options, recovery, serving and shutdown, or one of the commands that work
/// on a data directory.
///
/// `build` reads the program's own `flags`, and gives the structures to store and the handler that each
/// connection gets a clone of. Its error is shown to the user.
pub fn run<H: Handler>(
    flags: &[Flag],
    build: impl FnOnce(&Arguments) -> Result<(Structures, H), String>,
) -> ExitCode {
    let filter = env_logger::Env::default().default_filter_or("info");
    env_logger::Builder::from_env(filter).format_target(false).init();
    dispatch(&[serve::FLAGS, flags].concat(), build).unwrap_or_else(|message| {
        eprintln!("hopperq: {message}");
        ExitCode::from(2)
    })
}

fn dispatch<H: Handler>(
    server_flags: &[Flag],
    build: impl FnOnce(&Arguments) -> Result<(Structures, H), String>,
) -> Result<ExitCode, String> {
    let command_flags: Vec<_> = COMMANDS.iter().flat_map(|command| command.flags).copied().collect();
    let arguments = Arguments::parse(&[server_flags, &command_flags, GENERAL].concat())?;
    if arguments.is_typed("help") || arguments.words().first().is_some_and(|word| word == "help") {
        return Ok(show(&help(server_flags)));
    } else if arguments.is_typed("version") {
        return Ok(show(concat!("hopperq ", env!("CARGO_PKG_VERSION"), "\n")));
    }

    let command = choose(arguments.words())?;
    let allowed = command.map_or(server_flags, |command| command.flags);
    let applies = |name: &str| name == "data-dir" || allowed.iter().any(|flag| flag.name == name);
    let mut names = server_flags.iter().chain(&command_flags).map(|flag| flag.name);
    if let Some(name) = names.find(|name| arguments.is_typed(name) && !applies(name)) {
        let subject = command.map_or("serving", |command| command.name);
        return Err(format!("--{name} does not apply to {subject}; see --help"));
    }

    let (structures, handler) = build(&arguments)?;
    let structures = structures.with(Roster::default());
    let path = PathBuf::from(arguments.text("data-dir")?.unwrap_or_else(|| "hopperq-data".into()));
    match command {
        Some(command) => {
            // Every file of the directory is held open at once.
            crate::raise_descriptor_limit();
            (command.run)(&path, &arguments, structures)
                .map_err(|error| guards::advise(error, &path).to_string())
        }
        None => serve::serve(&path, &arguments, structures, handler).map(|()| ExitCode::SUCCESS),
    }
}

fn choose(words: &[String]) -> Result<Option<&'static Command>, String> {
    let Some((word, rest)) = words.split_first() else { return Ok(None) };
    match (COMMANDS.iter().find(|command| command.name == word), rest) {
        (Some(command), []) => Ok(Some(command)),
        (Some(_), [extra, ..]) => {
            Err(format!("unexpected {extra:?}; a directory goes after --data-dir, and a dump through > or <"))
        }
        (None, _) => Err(match suggest::closest(word, COMMANDS.iter().map(|command| command.name)) {
            Some(meant) => format!("unknown command {word:?}; did you mean {meant}?"),
            None => format!("unknown command {word:?}; give none to serve, or see --help"),
        }),
    }
}

fn help(server_flags: &[Flag]) -> String {
    let describe = |Command { name, help, flags, .. }: &Command| {
        let flags = flags.iter().map(|flag| format!("    --{:<22}{}\n", flag.name, flag.help));
        format!("  {name:<26}{help}\n{}", flags.collect::<String>())
    };
    format!(
        "A small, durable message queue server.\n\n\
         Usage: hopperq [OPTIONS]\n       hopperq COMMAND [--data-dir DIR]\n\n\
         Commands:\n{}\nOptions:\n{}\n{EXAMPLES}",
        COMMANDS.iter().map(describe).collect::<String>(),
        arguments::describe(&[server_flags, GENERAL].concat())
    )
}

/// Ends work that has succeeded, even if this cannot be printed, as when a reader such as `head` has left.
fn show(text: &str) -> ExitCode {
    _ = io::stdout().write_all(text.as_bytes());
    ExitCode::SUCCESS
}
