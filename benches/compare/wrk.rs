//! HTTP measured by wrk, as a check on our own generator. It sends one body and looks only at statuses.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::programs::new_body;
use crate::protocols::Work;
use crate::report::Figure;
use crate::servers::{Kind, Server};
use crate::trials::fill;

const CONNECTIONS: u64 = 50;
/// More than wrk pops in a second.
const STOCK_PER_SECOND: u64 = 500_000;

pub fn is_installed() -> bool {
    Command::new("wrk").arg("--version").output().is_ok()
}

pub fn push_rate(server: &mut Server) -> Result<Figure> {
    let script = format!("wrk.method = 'POST'\nwrk.body = '{}'", String::from_utf8(new_body(server))?);
    if server.kind == Kind::Nchan {
        return Ok(run(server, "/publish/queue", &script)?.1);
    }
    let (answered, figure) = run(server, "/queue/default", &script)?;
    check_length(server, answered).map(|()| figure)
}

pub fn pop_rate(server: &mut Server) -> Result<Figure> {
    if server.kind == Kind::Nchan {
        fill(server, Work::Push, 1000)?;
        return Ok(run(server, "/queue", "")?.1);
    }
    let stored = STOCK_PER_SECOND * whole_seconds(server);
    fill(server, Work::Push, stored)?;
    let (answered, figure) = run(server, "/queue/default", "")?;
    let left = stored.checked_sub(answered).filter(|&left| left > 0).ok_or("wrk emptied the queue")?;
    check_length(server, left).map(|()| figure)
}

/// wrk leaves with a request in flight on each connection, which may or may not have run.
fn check_length(server: &Server, expected: u64) -> Result<()> {
    match server.console()?.length()? {
        Some(length) if length.abs_diff(expected) <= CONNECTIONS => Ok(()),
        length => Err(format!("{length:?} messages are queued in place of about {expected}").into()),
    }
}

fn whole_seconds(server: &Server) -> u64 {
    server.duration.as_secs_f64().ceil() as u64
}

/// How many requests were answered, and at what rate.
fn run(server: &Server, path: &str, script: &str) -> Result<(u64, Figure)> {
    let script_path = server.directory().join("wrk.lua");
    fs::write(&script_path, script)?;
    let output = Command::new("wrk")
        .args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{}", whole_seconds(server)), "-s"])
        .arg(script_path)
        .arg(format!("http://{}{path}", server.address))
        .output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    let figures = || {
        let answered = report.split_once(" requests in ")?.0.split_whitespace().last()?.parse().ok()?;
        let rate: f64 = report.split_once("Requests/sec:")?.1.split_whitespace().next()?.parse().ok()?;
        Some((answered, Figure::from(rate)))
    };
    let is_clean = !report.contains("Non-2xx") && !report.contains("Socket errors");
    figures().filter(|_| is_clean).ok_or_else(|| format!("wrk reported: {report}").into())
}
