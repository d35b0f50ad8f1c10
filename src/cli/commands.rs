//! The commands that work on a data directory, and what they tell the user.

use std::collections::HashSet;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::host::Structures;

use super::arguments::{Arguments, Flag};
use super::guards::{advice, refuse_repair};
use super::show;
use crate::cluster::{Identity, unfinished_install};
use crate::journal::disk::{Directory, Disk};
use crate::tools::replace::{Site, refuse_unfinished};
use crate::tools::{self, Checks, Examination};

/// How long a repair may search for flipped bits, in all.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Command {
    pub name: &'static str,
    pub help: &'static str,
    /// Beside `--data-dir`.
    pub flags: &'static [Flag],
    pub run: fn(&Path, &Arguments, Structures) -> io::Result<ExitCode>,
}

pub const COMMANDS: &[Command] = &[
    Command {
        name: "dump",
        help: "print all state as JSON lines, even while it is served",
        flags: &[],
        run: dump,
    },
    Command {
        name: "restore",
        help: "read a dump from standard input into an empty directory",
        flags: &[Flag { name: "edited", value: "", help: "accept lines that were changed on purpose" }],
        run: restore,
    },
    Command {
        name: "check",
        help: "verify every checksum; exit 1 if there is damage",
        flags: &[],
        run: check,
    },
    Command {
        name: "repair",
        help: "salvage a damaged directory, and keep the original",
        flags: &[],
        run: repair,
    },
];

fn dump(path: &Path, _: &Arguments, empty: Structures) -> io::Result<ExitCode> {
    tools::dump(open(path)?, empty, io::stdout().lock()).map(|()| ExitCode::SUCCESS)
}

fn restore(path: &Path, arguments: &Arguments, empty: Structures) -> io::Result<ExitCode> {
    if io::stdin().is_terminal() {
        return Err(io::Error::other("restore reads standard input, as in `hopperq restore < backup.jsonl`"));
    }
    let checks = if arguments.is_typed("edited") { Checks::Ignore } else { Checks::Verify };
    let changes = Site::restore(path, |disk| tools::restore(io::stdin().lock(), checks, empty, disk))
        .map_err(|error| io::Error::other(format!("{error}; nothing was restored")))?;
    Ok(show(&format!("restored {changes} changes into {}\n", path.display())))
}

fn check(path: &Path, _: &Arguments, empty: Structures) -> io::Result<ExitCode> {
    let Examination { findings, unfinished, files, sound_bodies, .. } =
        tools::examine(open(path)?, empty, Duration::ZERO)?;
    let of_node = match Identity::read(path) {
        Err(error) if error.kind() == ErrorKind::InvalidData => Some(error.to_string()),
        read => read.map(|_| None)?,
    };
    let (mut output, advice, path) = (io::stdout().lock(), advice(path), path.display());
    // A body that several queues share is found once for each.
    let mut seen = HashSet::new();
    let faults = findings.iter().map(|finding| &finding.fault).chain(&of_node);
    faults.filter(|&fault| seen.insert(fault)).try_for_each(|fault| writeln!(output, "{fault}"))?;
    if !seen.is_empty() {
        writeln!(output, "{path} is damaged; {advice}")?;
        return Ok(ExitCode::from(1));
    }
    if let Some(place) = unfinished {
        writeln!(
            output,
            "{place}: the log ends in an unfinished write, as after a crash; a start cuts it off"
        )?;
    }
    writeln!(output, "{path} is sound: {files} files, {sound_bodies} live bodies")?;
    Ok(ExitCode::SUCCESS)
}

fn repair(path: &Path, _: &Arguments, empty: Structures) -> io::Result<ExitCode> {
    refuse_repair(path).map_err(io::Error::other)?;
    let site = Site::for_repair(path)?;
    let mut examination = tools::examine(site.disk.clone(), empty, PATIENCE)?;
    if examination.findings.is_empty() {
        writeln!(io::stdout(), "{} is sound; nothing was changed", path.display())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut report = String::new();
    for finding in &examination.findings {
        report += &format!("{}; {}\n", finding.fault, finding.outcome);
        report.extend(finding.lost.iter().map(|change| format!("  lost: {change}\n")));
    }
    let kept = site
        .repair(&report, |disk| examination.rebuild(disk))
        .map_err(|error| io::Error::other(format!("{error}; nothing was repaired")))?;
    let (path, bodies, kept) = (path.display(), examination.sound_bodies, kept.display());
    Ok(show(&format!(
        "{report}repaired {path}, keeping {bodies} bodies; the original and this report are in {kept}\n"
    )))
}

/// Without the lock, which a running server holds and a starting one needs.
fn open(path: &Path) -> io::Result<Arc<dyn Disk>> {
    refuse_unfinished(path).map_err(io::Error::other)?;
    if let Some(copy) = unfinished_install(path) {
        let fault =
            "is a leader's copy that is not in place yet; start this member, or if it is none, delete that";
        return Err(io::Error::other(format!("{} {fault}", copy.display())));
    }
    match Directory::unlocked(path).and_then(|directory| directory.list().map(|_| directory)) {
        Ok(directory) => Ok(Arc::new(directory)),
        Err(error) => {
            Err(io::Error::other(format!("cannot read {}: {error}; check --data-dir", path.display())))
        }
    }
}
