//! Measures hopperq beside a bare loop and whichever peers are on `PATH`, and prints Markdown.
//!
//! `rows` lists what is measured, `trials`, `cluster`, `programs`, `client_crate` and `wrk` take the
//! measurements, and `protocols` holds what each server is sent and must answer. Every measurement gets a new
//! server with an empty directory.

mod bare;
mod bodies;
mod chart;
mod client_crate;
mod cluster;
mod connection;
mod console;
mod generator;
mod latency;
mod programs;
mod protocols;
mod report;
mod row;
mod rows;
mod servers;
mod template;
mod trials;
mod wrk;

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use report::{Score, Standing};
use row::Row;
use servers::{Kind, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "Usage: cargo bench --bench compare -- [FILTER...] [OPTIONS]

A filter is a row's whole name, or else the start of several. COMPARE_HOPPERQ names a hopperq
program to measure in place of the one that was built; cmd is taken from beside it.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [flag, port, blocks] if flag == "--bare-loop" => bare::serve(port.parse().expect("a port"), blocks),
        _ => compare(&arguments),
    };
    if let Err(error) = result {
        eprintln!("compare: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compare(arguments: &[String]) -> Result<()> {
    let mut options = getopts::Options::new();
    options
        .optopt("", "rounds", "how many times each server is measured (3)", "N")
        .optopt("", "seconds", "how long a timed measurement lasts (0.3)", "S")
        .optopt("", "only", &format!("some of {}", Kind::ALL.map(Kind::name).join(",")), "SERVER,...")
        .optopt("", "chart", "also draw the ratios to the best peer, as SVG", "FILE")
        .optflag("", "list", "name the rows and run nothing")
        .optflag("", "bench", "passed by cargo, and ignored")
        .optflag("h", "help", "print this");
    let given = options.parse(arguments)?;
    // `cargo test --all-targets` runs benchmarks too, unoptimized.
    if given.opt_present("help") || cfg!(debug_assertions) {
        println!("{}", options.usage(USAGE));
        return Ok(());
    }
    let rows = chosen_rows(&given.free)?;
    if given.opt_present("list") {
        rows.iter().for_each(|row| println!("{:20} {}", row.name, row.about));
        return Ok(());
    }
    let rounds = given.opt_get_default("rounds", 3).ok().filter(|&rounds| rounds > 0);
    let rounds = rounds.ok_or("--rounds takes a whole number above 0")?;
    let seconds =
        given.opt_get_default("seconds", 0.3).ok().filter(|seconds| (0.01..=600.0).contains(seconds));
    let duration = Duration::from_secs_f64(seconds.ok_or("--seconds takes a number from 0.01 to 600")?);
    let mut kinds = chosen_kinds(given.opt_str("only"))?;

    // Some rows hold 10,000 connections, and the servers inherit the limit.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    bodies::prepare();

    let cores = std::thread::available_parallelism()?;
    println!(
        "## Measurements\n\n{cores} cores; rounds: {rounds}, of {duration:?}; 100-byte bodies unless said.\n"
    );
    kinds.retain(|kind| {
        let version = kind.version();
        println!("- {}: {}", kind.name(), version.as_deref().unwrap_or("not installed"));
        version.is_some()
    });
    let standings: Vec<_> = rows
        .iter()
        .map(|row| measure(row, &kinds, if row.runs_once { 1 } else { rounds }, duration))
        .filter(|standing| !standing.scores.is_empty())
        .inspect(Standing::print_details)
        .collect();
    report::print_summary(&standings);
    if let Some(path) = given.opt_str("chart") {
        std::fs::write(&path, chart::draw(&standings)).map_err(|error| format!("{path}: {error}"))?;
    }
    match standings
        .iter()
        .flat_map(|standing| &standing.scores)
        .filter(|score| score.figures.is_none())
        .count()
    {
        0 => Ok(()),
        failures => Err(format!("measurements that failed: {failures}").into()),
    }
}

fn chosen_rows(filters: &[String]) -> Result<Vec<Row>> {
    let mut rows = rows::all();
    let names: Vec<_> = rows.iter().map(|row| row.name.clone()).collect();
    let selects = |filter: &String, name: &String| {
        if names.contains(filter) { name == filter } else { name.starts_with(filter) }
    };
    if let Some(filter) = filters.iter().find(|filter| !names.iter().any(|name| selects(filter, name))) {
        return Err(format!("no row starts with {filter:?}; --list names them").into());
    }
    rows.retain(|row| filters.is_empty() || filters.iter().any(|filter| selects(filter, &row.name)));
    Ok(rows)
}

fn chosen_kinds(names: Option<String>) -> Result<Vec<Kind>> {
    let named = |name: &str| {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| format!("no server is called {name:?}; --help names them").into())
    };
    names.map_or(Ok(Kind::ALL.into()), |names| names.split(',').map(named).collect())
}

/// Rounds are interleaved, so that a noisy moment falls on every server alike.
fn measure<'a>(row: &'a Row, kinds: &[Kind], rounds: u32, duration: Duration) -> Standing<'a> {
    let entrants = row.entrants.iter().filter(|entrant| kinds.contains(&entrant.kind));
    let mut scores: Vec<_> = entrants.map(|entrant| Score { entrant, figures: Some(Vec::new()) }).collect();
    for _ in 0..rounds {
        for Score { entrant, figures } in &mut scores {
            let Some(so_far) = figures else { continue };
            match Server::start(entrant.kind, duration).and_then(|mut server| (entrant.trial)(&mut server)) {
                Ok(figure) => so_far.push(figure),
                Err(error) => {
                    eprintln!("compare: {}, {}: {error}", row.name, entrant.label);
                    *figures = None;
                }
            }
        }
    }
    Standing { row, scores }
}
