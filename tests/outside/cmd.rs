//! `cmd`, as a shell runs it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::ptr::{null, null_mut};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::client::{LONG, address, connect, drain, scripted_peer};
use crate::support::{Server, eventually, search_path};

/// A shell script in which `cmd` is the built program, pointed at `host`.
pub fn shell(host: &str, script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .env_clear()
        .env("PATH", search_path())
        .env("HOPPERQ_HOST", host)
        .process_group(0);
    command
}

/// The exit status, standard output and standard error.
pub fn run(host: &str, script: &str) -> (i32, String, String) {
    let output = shell(host, script).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

#[track_caller]
pub fn prints(server: &Server, script: &str, status: i32, stdout: &str) {
    assert_eq!(run(&address(server), script), (status, stdout.into(), String::new()), "{script}");
}

#[track_caller]
fn fails(host: &str, script: &str, phrases: &[&str]) {
    let (status, _, stderr) = run(host, script);
    assert_eq!((status, stderr.lines().count()), (2, 1), "{script}: {stderr}");
    assert!(phrases.iter().all(|phrase| stderr.contains(phrase)), "{script}: {stderr}");
}

/// A `cmd` in the background, killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(server: &Server, arguments: &str) -> Self {
        let mut command = shell(&address(server), &format!("exec cmd {arguments}"));
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn read_line(&mut self) -> String {
        read_one_line(self.0.stdout.as_mut().unwrap())
    }

    pub fn read_note(&mut self) -> String {
        read_one_line(self.0.stderr.as_mut().unwrap())
    }

    pub fn interrupt(&self) {
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn read_one_line(source: impl std::io::Read) -> String {
    BufReader::with_capacity(1, source).lines().next().unwrap().unwrap()
}

#[test]
fn push_and_pop() {
    let server = Server::start();
    prints(&server, "cmd -u 'one two'; cmd -u low --priority -1; cmd -u high --priority 11", 0, "");
    prints(&server, "cmd --peek; cmd -o; cmd -o; cmd -o --raw", 0, "high\nhigh\none two\nlow");
    prints(&server, "cmd -o || cmd -o -w 10ms || cmd --peek", 1, "");
    prints(&server, r"printf 'a\n\nb\n' | cmd -q 'é 1' -u -; HOPPERQ_QUEUE='é 1' cmd -o", 0, "a\n\nb\n");
    prints(&server, "cmd -u late --delay 50ms; cmd -o -w 1m", 0, "late\n");
    prints(&server, "cmd -u a --dedup k; cmd -u b --dedup k; cmd -u '' --raw; cmd -o --drain", 0, "a\n\n");
    prints(&server, r#"cmd -u "$(printf 'caf\351 \303\251')""#, 0, "");
    assert_eq!(connect(&server).pop(LONG).unwrap().unwrap(), b"caf\xe9 \xc3\xa9");
}

#[test]
fn mistakes_get_one_line_and_change_nothing() {
    let server = Server::start();
    prints(&server, "cmd -u kept", 0, "");
    for (script, phrase) in [
        ("cmd", "cmd --help"),
        ("cmd -o --folow", "did you mean --follow?"),
        ("cmd -help", "did you mean --help?"),
        ("cmd -u two words", "put quotes around"),
        ("echo a | cmd -u --lines", "-u needs a value"),
        ("cmd -u ''", "empty"),
        ("cmd -u a -o", "choose one"),
        ("cmd -o --delay 5", "--delay does not go with -o"),
        ("cmd -o --jobs 2", "--jobs needs --exec"),
        ("cmd -o --exec ''", "give a program"),
        ("cmd -o --exec true --jobs 0", "above 0"),
        ("cmd -o -w soon", "not a duration"),
        ("cmd -u a --priority NaN", "priority"),
        ("echo a | cmd -u - --lines --dedup k", "--dedup does not go with --lines"),
        ("HOPPERQ_PORT=http cmd -o", "HOPPERQ_PORT: \"http\" is not a port"),
        ("cmd -q a/b --purge", "BAD_NAME"),
        ("cmd -q '' --purge", "name"),
        ("HOPPERQ_QUEUE= cmd --purge", "name"),
        ("cmd --filter '' --capacity 5 --bloom-add x", "name is empty"),
        ("cmd --serve '' --exec cat", "name is empty"),
        ("cmd --call '' x", "name is empty"),
        ("cmd -q 'a\nPURGE' -o", "line break"),
        (r#"cmd -q "$(printf '\377')" --purge"#, "UTF-8"),
        ("cmd --settings max_lenght=1", "did you mean max_length?"),
        ("head -c 3000000 /dev/zero | cmd -u -", "TOO_LARGE"),
        ("cmd -o --ca /dev/null", "no PEM certificate"),
        (r"printf '\377\376a\0\n\0' | cmd -u - --lines", "UTF-16"),
    ] {
        fails(&address(&server), script, &[phrase]);
    }
    assert_eq!(drain(&mut connect(&server)), ["kept"]);
}

#[test]
fn a_stopped_server_is_named_or_skipped() {
    let (mut stopped, running) = (Server::start(), Server::start());
    stopped.kill();
    let down = address(&stopped);
    for script in ["cmd -u a", "cmd -o --exec true"] {
        fails(&down, script, &[&down, "start hopperq"]);
    }
    prints(&running, &format!("cmd -h {down},127.0.0.1 -p {} -u a; cmd -o", running.port), 0, "a\n");
}

#[test]
fn help_fits_two_screens() {
    let server = Server::start();
    let (status, help, _) = run(&address(&server), "cmd --help");
    assert_eq!(status, 0);
    assert!((20..=60).contains(&help.lines().count()) && help.lines().all(|line| line.len() <= 80));
}

#[test]
fn lines_are_read_however_they_were_saved() {
    let server = Server::start();
    for input in [
        r"a\n b \nc\n",
        r"a\n b \nc",
        r"a\r\n b \r\nc\r\n",
        r"a\r b \rc\r",
        r"\357\273\277a\r\n\357\273\277 b \nc",
        r"\n\na\n \t\r\n b \nc\n\n",
    ] {
        prints(&server, &format!("printf '{input}' | cmd -u - --lines"), 0, "");
        assert_eq!(drain(&mut connect(&server)), ["a", " b ", "c"], "{input}");
    }
}

#[test]
fn lines_from_a_slow_pipe_are_pushed_at_once() {
    let server = Server::start();
    let mut pusher = Running::start(&server, "-u - --lines");
    for (written, pushed) in [("a\nb", "a"), ("c\n", "bc")] {
        pusher.0.stdin.as_ref().unwrap().write_all(written.as_bytes()).unwrap();
        assert_eq!(connect(&server).pop(LONG).unwrap().unwrap(), pushed.as_bytes());
    }
    assert_eq!(pusher.status(), Some(0));
}

#[test]
fn a_bulk_push_says_where_it_stopped() {
    let server = Server::start_with(&["--max-message", "100"]);
    let host = address(&server);
    let script = r"printf 'a\n\nb\n%0200d\nc\n' 0 | cmd -u - --lines";
    fails(&host, script, &["line 4: ", "TOO_LARGE", "2 lines were pushed", "go on from line 4"]);
    assert_eq!(drain(&mut connect(&server)), ["a", "b"]);

    let script = "cmd --settings max_length=3; seq 9 | cmd -u - --lines";
    fails(&host, script, &["line 4: ", "QUEUE_FULL", "3 lines were pushed", "go on from line 4"]);
}

#[test]
fn a_bulk_push_owns_up_to_gaps_and_unknowns() {
    let (host, _) = scripted_peer(&["", "ACK 1\n", "", "ERR QUEUE_FULL full\n", "", "ACK 2\n"]);
    let account = "2 lines were pushed; go on from line 4, and repeat these: 2, but lines 4 to 5 may have";
    fails(&host, "seq 5 | cmd -u - --lines", &["line 2: full", account]);
}

#[test]
fn a_message_that_cannot_be_printed_is_ready_again() {
    let server = Server::start();
    prints(&server, "seq 3 | cmd -u - --lines", 0, "");
    for arguments in ["-o", "-o --follow"] {
        fails(&address(&server), &format!("cmd {arguments} > /dev/full"), &["No space", "back in the queue"]);
        for closing in [">&-", "<&- >&-"] {
            fails(
                &address(&server),
                &format!("cmd {arguments} {closing}"),
                &["cannot print", "back in the queue"],
            );
        }
    }
    let (_, closed) = std::io::pipe().unwrap();
    let status = shell(&address(&server), "cmd -o 2> /dev/null").stdout(closed).status().unwrap();
    assert_eq!(status.code(), Some(2));
    assert_eq!(connect(&server).peek().unwrap().unwrap().attempts, 0);
    assert_eq!(drain(&mut connect(&server)), ["1", "2", "3"]);
}

#[test]
fn a_message_stays_leased_while_its_reader_is_slow() {
    let server = Server::start();
    let body = "x".repeat(1_000_000);
    for arguments in ["-o", "-o --drain"] {
        connect(&server).push(&body).unwrap();
        let (reader, writer) = UnixStream::pair().unwrap();
        let script = format!("exec cmd {arguments} --lease 1");
        let mut printer =
            Running(shell(&address(&server), &script).stdout(OwnedFd::from(writer)).spawn().unwrap());
        eventually("the message is leased", || connect(&server).stats().unwrap().leased == 1);
        // A lease that ran out would put it back within this wait.
        assert!(connect(&server).pop(Duration::from_millis(2500)).unwrap().is_none());
        assert!(std::io::read_to_string(reader).unwrap().trim_end() == body);
        assert_eq!((printer.status(), connect(&server).stats().unwrap().total()), (Some(0), 0));
    }
}

#[test]
fn follow_removes_only_what_head_read() {
    let server = Server::start();
    let numbers = |range: std::ops::RangeInclusive<u32>| range.map(|n| format!("{n}\n")).collect::<String>();
    prints(&server, "seq 5000 | cmd -u - --lines; cmd -o --follow | head -1", 0, "1\n");
    prints(&server, "cmd -o --follow | head -99", 0, &numbers(2..=100));
    prints(&server, "cmd -o --follow | (sleep 0.6; head -1)", 0, "101\n");
    let rest = tempfile::NamedTempFile::new().unwrap();
    prints(
        &server,
        &format!("cmd -o --follow -w 0 > {0}; cat {0}", rest.path().display()),
        0,
        &numbers(102..=5000),
    );
    prints(&server, "cmd -o --follow -w 0", 1, "");
}

#[test]
fn follow_outlives_a_restart_and_returns_what_is_unread() {
    let mut server = Server::start();
    let mut follower = Running::start(&server, "-o --follow --lease 1");
    prints(&server, "cmd -u one", 0, "");
    assert_eq!(follower.read_line(), "one");
    eventually("the queue is empty", || connect(&server).stats().unwrap().total() == 0);
    server.restart();
    prints(&server, "cmd -u two; cmd -u three", 0, "");
    assert_eq!(follower.read_line(), "two");
    eventually("the message is leased", || {
        connect(&server).stats().is_ok_and(|stats| (stats.ready, stats.leased) == (0, 1))
    });
    follower.interrupt();
    assert_eq!(follower.status(), Some(0));
    assert_eq!(drain(&mut connect(&server)), ["three"]);
}

#[test]
fn looking_after_a_queue() {
    let server = Server::start();
    let settings = r#"{"max_attempts":3,"dead_letter":"default.dead","max_length":null,"ttl":120}"#;
    prints(&server, "cmd --settings max_attempts=3 ttl=2m max_length=none", 0, &format!("{settings}\n"));
    prints(&server, "id=$(cmd -u a --id) && cmd --cancel $id && ! cmd --cancel $id", 0, "");
    prints(
        &server,
        "seq 250 | cmd -u - --lines; cmd --list | grep -c ready; cmd --list --max 101 | grep -c .",
        0,
        "250\n101\n",
    );
    prints(&server, "cmd --move other; cmd --drop; cmd --queues", 0, "250\nother\n");
    prints(&server, "cmd -q other --stats | cut -d, -f1-3", 0, "{\"ready\":250,\"leased\":0,\"delayed\":0\n");
    prints(&server, "cmd -q other --purge; cmd -q other --list", 1, "");
}

#[test]
fn bloom_filters() {
    let server = Server::start();
    prints(&server, "cmd --bloom-add 'a b'; cmd --bloom-add 'a b'; cmd --bloom-check 'a b'", 0, "1\n0\n1\n");
    prints(&server, "cmd --filter f --bloom-check 'a b'", 1, "0\n");
    prints(
        &server,
        r"printf 'x\r\ny\nx' | cmd --filter f --capacity 4321 --bloom-add -",
        0,
        "1\tx\n1\ty\n0\tx\n",
    );
    prints(&server, "cmd --filter f --bloom-info | grep -c 4321", 0, "1\n");
    prints(&server, "cmd --filter f --bloom-delete y; cmd --filter f --bloom-delete y", 1, "1\n0\n");
    prints(&server, "cmd --filter f --bloom-drop; cmd --filter f --bloom-check x", 1, "0\n");
}

#[test]
fn a_hand_off_outlives_a_restart() {
    let mut server = Server::start();
    fails(&address(&server), "cmd --call upper a --no-wait", &["NO_SUBSCRIBERS"]);
    fails(&address(&server), "cmd --call upper a -w 20ms", &["TIMEOUT"]);
    let mut subscriber = Running::start(&server, "--serve upper --jobs 2 --exec 'tr a-z A-Z | grep -v BAD'");
    prints(&server, "cmd --call upper 'a $(b)' -w 1m", 0, "A $(B)\n");
    fails(&address(&server), "cmd --call upper bad", &["FAILED"]);
    server.restart();
    prints(&server, "echo c | cmd --call upper - -w 1m", 0, "C\n");
    eventually("both jobs subscribe", || connect(&server).subscribers("upper").unwrap() == 2);
    subscriber.interrupt();
    assert_eq!(subscriber.status(), Some(0));
}

#[test]
fn a_long_run_shows_its_progress_on_a_terminal_and_then_erases_it() {
    let server = Server::start();
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: openpty writes two new descriptors, which nothing else owns, and accepts null for the rest.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&raw mut screen, &raw mut terminal, null_mut(), null(), null()), 0);
        (BufReader::new(File::from_raw_fd(screen)), File::from_raw_fd(terminal))
    };
    let script = "(echo a; cmd -o -w 1m > /dev/null; sleep 0.3; echo b) | cmd -u - --lines; \
                  cmd -o --drain --exec 'sleep 0.3'; echo >&2";
    assert!(shell(&address(&server), script).stderr(terminal).status().unwrap().success());
    let mut shown = String::new();
    screen.read_line(&mut shown).unwrap();
    assert!(shown.contains("2 pushed (") && shown.contains("1 done, 0 failed tries, 0 left"), "{shown:?}");
    assert!(shown.ends_with("\r\x1b[K\r\n"), "{shown:?}");
}

#[test]
fn a_name_with_white_space_at_an_end_never_stands_for_another() {
    let server = Server::start();
    prints(&server, "cmd -q prod -u kept; cmd -u stays", 0, "");
    for action in [
        "-q 'prod ' --drop",
        "-q ' prod' --purge",
        "--move 'prod '",
        "--filter 'f ' --bloom-drop",
        "--subscribers 't '",
        "--settings 'dead_letter=d '",
    ] {
        fails(&address(&server), &format!("cmd {action}"), &["white space"]);
    }
    for target in ["/queue/prod%20", "/%C2%A0prod", "/stream/k%20", "/bloom/%20f/a", "/call/t%20"] {
        assert!(
            server
                .http("POST", target, if target.contains("bloom") { "" } else { r#"{"key":1}"# })
                .text()
                .contains("white space"),
            "{target}"
        );
    }
    let mut client = connect(&server);
    assert!(client.use_queue("prod ").is_err() && client.purge().is_err());
    client.use_queue("prod").unwrap();
    assert_eq!(drain(&mut client), ["kept"]);
    prints(&server, "cmd -o", 0, "stays\n");
}
