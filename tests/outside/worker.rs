//! `cmd -o --exec`.

use std::collections::BTreeSet;
use std::fs;

use hopperq_client::Client;

use crate::client::{address, connect, drain};
use crate::cmd::{Running, prints, run};
use crate::support::{Server, eventually};

fn dead_letters(server: &Server) -> Vec<String> {
    let mut client = connect(server);
    client.use_queue("default.dead").unwrap();
    drain(&mut client)
}

/// A worker whose one job has begun, and runs until a file `go` appears in the directory.
fn busy_worker(server: &Server, options: &str) -> (Running, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    let program = format!("cat; while [ -d {path} -a ! -e {path}/go ]; do sleep 0.01; done");
    prints(server, "echo first | cmd -u -", 0, "");
    let mut worker = Running::start(server, &format!("-o --exec '{program}' {options}"));
    assert_eq!(worker.read_line(), "first");
    (worker, directory)
}

fn finish_job(directory: &tempfile::TempDir) {
    fs::write(directory.path().join("go"), "").unwrap();
}

#[test]
fn a_message_is_data_and_never_shell_text() {
    let server = Server::start();
    let body = "$(echo ran); `echo ran` '\"\n";
    let id = connect(&server).push(body).unwrap();
    let script = "cmd -o --drain --exec 'cat; echo $HOPPERQ_MESSAGE_ID $HOPPERQ_MESSAGE_ATTEMPTS'";
    prints(&server, script, 0, &format!("{body}{id} 1\n"));
    prints(
        &server,
        "head -c 1000000 /dev/zero | cmd -u -; cmd -o --drain --exec 'echo unread'",
        0,
        "unread\n",
    );
}

#[test]
fn failures_are_retried_then_dead_lettered_and_can_be_replayed() {
    let server = Server::start();
    let script =
        "cmd -u job; cmd -o --drain --retry-delay 1ms --exec 'echo $HOPPERQ_MESSAGE_ATTEMPTS; exit 3'";
    let (status, stdout, stderr) = run(&address(&server), script);
    assert_eq!((status, &*stdout), (0, "1\n2\n3\n4\n5\n"));
    assert!(stderr.ends_with("failed on try 5 of 5 (exit status: 3); dead-lettered\n"), "{stderr}");
    let replay = "cmd -q default.dead --move default; cmd -o --drain --exec 'echo $HOPPERQ_MESSAGE_ATTEMPTS'";
    prints(&server, replay, 0, "1\n1\n");
}

#[test]
fn a_job_longer_than_its_lease_runs_once() {
    let server = Server::start();
    prints(&server, "cmd -u job; cmd -o --drain --jobs 2 --lease 2 --exec 'sleep 3; cat'", 0, "job");
}

#[test]
fn a_job_that_ends_during_an_outage_is_completed_afterwards() {
    let mut server = Server::start();
    let (mut worker, directory) = busy_worker(&server, "--drain --lease 1h");
    server.kill();
    finish_job(&directory);
    assert!(worker.read_note().contains("trying again"));
    server.restart();
    assert_eq!(worker.status(), Some(0));
    assert_eq!(connect(&server).stats().unwrap().total(), 0);
}

#[test]
fn one_interrupt_finishes_the_job_and_two_return_it() {
    for (is_impatient, left) in [(false, &["second"][..]), (true, &["first\n", "second"])] {
        let server = Server::start();
        let (mut worker, directory) = busy_worker(&server, "--attempts 1");
        prints(&server, "cmd -u second", 0, "");
        worker.interrupt();
        assert!(worker.read_note().contains("interrupt again"));
        if is_impatient {
            worker.interrupt()
        } else {
            finish_job(&directory)
        }
        assert_eq!(worker.status(), Some(0));
        assert_eq!(drain(&mut connect(&server)), left);
    }
}

/// Set `BATCH_JOBS` for a longer run.
#[test]
fn a_batch_survives_failing_jobs_and_killed_workers_and_servers() {
    const KILLS: u64 = 6;
    let job_count: u64 = std::env::var("BATCH_JOBS").map_or(1000, |count| count.parse().unwrap());
    let mut server = Server::start();
    prints(&server, &format!("seq {job_count} | cmd -u - --lines"), 0, "");

    // Jobs that end in 00 always fail, and those that end in 7 fail once.
    let program = "read n; case $n,$HOPPERQ_MESSAGE_ATTEMPTS in *00,* | *7,1) exit 1;; esac; echo $n";
    let log = tempfile::NamedTempFile::new().unwrap();
    let arguments = format!(
        "-o --exec '{program}' --drain --lease 1 --retry-delay 10ms >> {} 2> /dev/null",
        log.path().display()
    );
    let mut workers: Vec<Running> = (0..8).map(|_| Running::start(&server, &arguments)).collect();
    let left = |client: &mut Client| client.stats().unwrap().total();
    for kill in 1..=KILLS {
        let mut client = connect(&server);
        // No deadline on the whole, which grows with the batch: only on making progress.
        while let before = left(&mut client)
            && before > job_count - job_count * kill / (KILLS + 2)
        {
            eventually("the workers get further", || left(&mut client) < before);
        }
        if kill % 2 == 0 {
            server.restart();
        }
        workers[kill as usize] = Running::start(&server, &arguments);
    }
    // One that was just starting when the server died gives up, as it should; any other sees it through.
    assert!(workers.iter_mut().map(Running::status).filter(|&status| status == Some(0)).count() > 0);

    let number = |text: &str| text.parse::<u64>().unwrap();
    let done: BTreeSet<u64> = fs::read_to_string(&log).unwrap().lines().map(number).collect();
    let mut dead: Vec<u64> = dead_letters(&server).iter().map(|body| number(body)).collect();
    dead.sort();
    assert_eq!(dead, (100..=job_count).step_by(100).collect::<Vec<_>>());
    assert!(done.into_iter().eq((1..=job_count).filter(|job| job % 100 != 0)), "a job was lost");
    assert_eq!(left(&mut connect(&server)), 0);
}

#[test]
fn a_worker_whose_reader_has_left_stops_and_blames_no_message() {
    let server = Server::start();
    // The first job prints until `head` has left and it is killed for that.
    let script = "seq 20 | cmd -u - --lines; cmd -o --drain --retry-delay 0 --exec yes | head -1";
    let (_, stdout, stderr) = run(&address(&server), script);
    assert!(stdout == "y\n" && stderr.contains("nobody reads") && !stderr.contains("failed"), "{stderr}");
    let left = connect(&server).list(None, 100).unwrap().messages;
    assert!(left.len() == 20 && left.iter().all(|message| message.attempts == 0), "{left:?}");
}

#[test]
fn the_report_of_a_failure_follows_the_lower_limit() {
    let server = Server::start();
    let script = "cmd --settings max_attempts=2; cmd -u job; cmd -o --drain --retry-delay 0 --exec false";
    let (_, _, stderr) = run(&address(&server), script);
    assert!(stderr.ends_with("failed on try 2 of 2 (exit status: 1); dead-lettered\n"), "{stderr}");
    assert_eq!(dead_letters(&server), ["job"]);
}
