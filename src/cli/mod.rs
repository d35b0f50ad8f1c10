//! The command line that every server built on this library gets.

mod arguments;
mod serve;

use std::process::ExitCode;

use hopperq_router::Handler;
use hopperq_router::host::Structures;

pub use arguments::{Arguments, Flag};

const GENERAL: &[Flag] = &[
    Flag { name: "help", value: "", help: "show this" },
    Flag { name: "version", value: "", help: "show the version" },
];

const EXAMPLES: &str = "\
Every option is also HOPPERQ_<OPTION> in the environment, as in HOPPERQ_DATA_DIR.
Durations are seconds, or 500ms, 5m, 2h, 5d. Sizes are bytes, or 64KiB, 1MiB, 2GiB.

Examples:
  hopperq                                         serve on loopback, port 3443
  HOPPERQ_TOKEN=s3cret hopperq --bind 0.0.0.0     serve the network, with one token
";

/// Runs a whole server program: options, recovery, serving and shutdown.
///
/// `build` reads the program's own `flags`, and gives the structures to store and the handler that each
/// connection gets a clone of. Its error is shown to the user.
pub fn run<H: Handler>(
    flags: &[Flag],
    build: impl FnOnce(&Arguments) -> Result<(Structures, H), String>,
) -> ExitCode {
    let filter = env_logger::Env::default().default_filter_or("info");
    env_logger::Builder::from_env(filter).format_target(false).init();
    let flags = [serve::FLAGS, flags, GENERAL].concat();
    let outcome = Arguments::parse(&flags).and_then(|arguments| {
        if arguments.is_typed("help") {
            print!(
                "A small, durable message queue server.\n\nUsage: hopperq [OPTIONS]\n\n{}\n{EXAMPLES}",
                arguments::describe(&flags)
            );
            return Ok(());
        } else if arguments.is_typed("version") {
            println!("hopperq {}", env!("CARGO_PKG_VERSION"));
            return Ok(());
        }
        let (structures, handler) = build(&arguments)?;
        match arguments.words() {
            [] => serve::serve(&arguments, structures, handler),
            [word, ..] => Err(format!("unexpected {word:?}; --help shows the usage")),
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("hopperq: {message}");
            ExitCode::from(2)
        }
    }
}
