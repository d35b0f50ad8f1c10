//! Measurements of the command-line programs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::generator::Load;
use crate::protocols::{Work, script};
use crate::report::{Figure, median};
use crate::servers::{Kind, Server};
use crate::template::Values;
use crate::trials::{USUAL_BODY_BYTES, fill, shape};
use crate::{Result, bodies};

const BULK_MESSAGES: u64 = 500_000;
const DUMPED_MESSAGES: u64 = 1_000_000;

/// The server's own command-line client.
fn client(server: &Server) -> Command {
    let is_ours = server.kind == Kind::Hopperq;
    let program = server.kind.program().with_file_name(if is_ours { "cmd" } else { "redis-cli" });
    let mut command = Command::new(program);
    command.args(["-h", "127.0.0.1", "-p", &server.address.port().to_string()]).stdout(Stdio::null());
    command
}

fn seconds_to_run(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    match command.status()? {
        status if status.success() => Ok(started.elapsed().as_secs_f64()),
        status => Err(format!("{command:?} ended with {status}").into()),
    }
}

pub fn new_body(server: &mut Server) -> Vec<u8> {
    let mut body = Vec::with_capacity(USUAL_BODY_BYTES);
    bodies::write(server.ledger.issue(), USUAL_BODY_BYTES, &mut body);
    body
}

/// Checks that `count` messages are queued, and that the first of them are ones that were sent.
pub fn check_stored(server: &mut Server, count: u64) -> Result<()> {
    server.console()?.expect_length(count)?;
    Load::new(Work::Pop, shape(1, 100)).at_most(count.min(1000)).run(server).map(drop)
}

pub fn start_up_time(server: &mut Server) -> Result<Figure> {
    let push: &[&str] = if server.kind == Kind::Hopperq { &["-u"] } else { &["RPUSH", "q"] };
    let started = Instant::now();
    let mut seconds = Vec::new();
    while started.elapsed() < server.duration {
        let body = String::from_utf8(new_body(server))?;
        seconds.push(seconds_to_run(client(server).args(push).arg(body))?);
    }
    check_stored(server, seconds.len() as u64)?;
    Ok(Figure::from(median(seconds)))
}

pub fn bulk_push_rate(server: &mut Server) -> Result<Figure> {
    let is_ours = server.kind == Kind::Hopperq;
    let push = script(server.kind, Work::Push, USUAL_BODY_BYTES);
    let mut input = Vec::new();
    for _ in 0..BULK_MESSAGES {
        if is_ours {
            input.extend(new_body(server));
            input.push(b'\n');
        } else {
            push.steps[0].request.write(&Values::default(), &mut server.ledger, &mut input);
        }
    }
    let path = server.directory().join("input");
    let mut file = File::create(&path)?;
    file.write_all(&input)?;
    file.sync_all()?;
    let arguments: &[&str] = if is_ours { &["-u", "-", "--lines"] } else { &["--pipe"] };
    let seconds = seconds_to_run(client(server).args(arguments).stdin(File::open(path)?))?;
    check_stored(server, BULK_MESSAGES)?;
    Ok(Figure::from(BULK_MESSAGES as f64 / seconds))
}

pub fn follow_rate(server: &mut Server) -> Result<Figure> {
    fill(server, Work::Push, BULK_MESSAGES)?;
    let started = Instant::now();
    let mut follower = client(server).args(["-o", "--follow"]).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(follower.stdout.take().expect("it is piped")).split(b'\n');
    let mut read = || {
        let mut count = 0;
        while count < BULK_MESSAGES && started.elapsed() < server.duration {
            let line = lines.next().ok_or("cmd ended early")??;
            server.ledger.take(bodies::verify(&line).ok_or("cmd printed a damaged body")?)?;
            count += 1;
        }
        Ok(Figure::from(count as f64 / started.elapsed().as_secs_f64()))
    };
    let figure = read();
    follower.kill()?;
    follower.wait()?;
    figure
}

pub fn drain_rate(server: &mut Server) -> Result<Figure> {
    printing_rate(server, BULK_MESSAGES, &["-o", "--drain"])
}

pub fn worker_rate(server: &mut Server) -> Result<Figure> {
    printing_rate(server, 300, &["-o", "--drain", "--exec", "cat"])
}

/// Of a command that must print each of `count` queued bodies into a file.
fn printing_rate(server: &mut Server, count: u64, arguments: &[&str]) -> Result<Figure> {
    fill(server, Work::Push, count)?;
    let path = server.directory().join("printed");
    let seconds = seconds_to_run(client(server).args(arguments).stdout(File::create(&path)?))?;
    let printed = fs::read_to_string(path)?.replace('\n', "");
    for body in printed.as_bytes().chunks(USUAL_BODY_BYTES) {
        server.ledger.take(bodies::verify(body).ok_or("cmd printed a damaged body")?)?;
    }
    if printed.len() != count as usize * USUAL_BODY_BYTES {
        return Err("cmd did not print every body".into());
    }
    server.console()?.expect_length(0).map(|()| Figure::from(count as f64 / seconds))
}

pub fn bloom_rate(server: &mut Server) -> Result<Figure> {
    let path = server.directory().join("input");
    fs::write(&path, (0..BULK_MESSAGES).map(|number| format!("item:{number}\n")).collect::<String>())?;
    let seconds = seconds_to_run(client(server).args(["--bloom-add", "-"]).stdin(File::open(path)?))?;
    server.console()?.demand(&format!("BLOOM_CHECK item:{}", BULK_MESSAGES - 1), "1")?;
    Ok(Figure::from(BULK_MESSAGES as f64 / seconds))
}

pub fn dump_rate(server: &mut Server) -> Result<Figure> {
    Ok(Figure::from(DUMPED_MESSAGES as f64 / dump_and_restore(server)?.0))
}

pub fn restore_rate(server: &mut Server) -> Result<Figure> {
    Ok(Figure::from(DUMPED_MESSAGES as f64 / dump_and_restore(server)?.1))
}

/// The seconds that each takes. Only the two together can be checked.
fn dump_and_restore(server: &mut Server) -> Result<(f64, f64)> {
    fill(server, Work::Push, DUMPED_MESSAGES)?;
    server.kill()?;
    let (data, dump) = (server.directory().join("data"), server.directory().join("dump"));
    let hopperq = |verb| {
        let mut command = Command::new(Kind::Hopperq.program());
        command.args([verb, "--data-dir"]).arg(&data).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let dump_seconds = seconds_to_run(hopperq("dump").stdout(File::create(&dump)?))?;
    fs::remove_dir_all(&data)?;
    let restore_seconds = seconds_to_run(hopperq("restore").stdin(File::open(&dump)?))?;
    server.revive()?;
    check_stored(server, DUMPED_MESSAGES)?;
    Ok((dump_seconds, restore_seconds))
}
