//! The line protocol on the wire: framing, every queue statement, and every error.

use crate::support::{Server, fits};

/// Statements and their replies. In a reply, `…` stands for any text.
pub type Transcript<'a> = &'a [(&'a str, &'a str)];

/// It leaves nothing behind, so it can be played again and again.
const TOUR: Transcript = &[
    ("PING", "PONG"),
    ("use tour é", "ACK"),
    ("POP", ""),
    ("PEEK", ""),
    ("TAKE", "EMPTY"),
    ("QUEUES", "[]"),
    ("PUSH  two  spaces\0 ", "ACK"),
    ("\n \t\npUsH PURGE", "ACK"),
    ("SEND 5 priority=11 type=a/b;%20c\nfirst", "ACK …"),
    ("SEND 0 delay=1h\n", "ACK …"),
    ("LEN", "3"),
    ("QUEUES", r#"["tour é"]"#),
    ("PEEK", "first"),
    ("TAKE lease=1h", "MSG … 5 receipt=… attempts=1 priority=11 type=a/b;%20c\nfirst"),
    ("POP", " two  spaces\0 "),
    ("STATS", r#"{"ready":1,"leased":1,"delayed":1,"bytes":10,"oldest_age_seconds":…}"#),
    ("POP 5", "PURGE"),
    ("FETCH", r#"ERR UNKNOWN_VERB "FETCH" is not a verb; HELP lists them"#),
    ("SEND 21\nDROP and again\u{a0}DROP ", "ERR TOO_LARGE the body is over 20 bytes…"),
    ("SEND 4 colour=red\nDROP", r#"ERR BAD_OPTION unknown option "colour"…"#),
    (
        "SETTINGS max_attempts=3",
        r#"{"dead_letter":"tour é.dead","max_attempts":3,"max_length":null,"ttl":null}"#,
    ),
    ("PURGE", "ACK"),
    ("STATS", r#"{"ready":0,"leased":0,"delayed":0,"bytes":0,"oldest_age_seconds":0}"#),
    ("DROP", "ACK"),
];

fn input(transcript: Transcript) -> String {
    transcript.iter().map(|(statement, _)| format!("{statement}\n")).collect()
}

#[track_caller]
fn check(output: &str, transcript: Transcript) {
    let mut lines = output.split_inclusive('\n');
    for (statement, reply) in transcript {
        for pattern in reply.split('\n') {
            let line = lines.next().unwrap_or_default();
            assert!(fits(line, &format!("{pattern}\n")), "{statement:.80?} got {line:?}, not {pattern:?}");
        }
    }
    assert_eq!(lines.next(), None);
}

/// Pipelines the statements on a new connection, and half-closes.
#[track_caller]
pub fn play(server: &Server, transcript: Transcript) {
    check(&server.exchange(input(transcript)), transcript);
}

#[test]
fn line_endings_and_a_byte_order_mark_make_no_difference() {
    let server = Server::start_with(&["--max-message", "20"]);
    play(&server, TOUR);
    check(&server.exchange(input(TOUR).replace('\n', "\r\n")), TOUR);
    check(&server.exchange(format!("\u{feff}{}", input(TOUR))), TOUR);
    check(&server.exchange(input(TOUR).trim_end()), TOUR);
}

#[test]
fn input_may_be_split_at_any_byte() {
    let server = Server::start_with(&["--max-message", "20"]);
    let mut bystander = server.connect();
    let mut send_in = |pieces: &[&[u8]]| {
        let mut wire = server.connect();
        for piece in pieces {
            wire.send(piece);
            // The server has now had a turn in which to read the piece alone.
            assert_eq!(bystander.ask("PING"), "PONG");
        }
        check(&wire.half_close().rest(), TOUR);
    };
    let input = input(TOUR).replace('\n', "\r\n").into_bytes();
    send_in(&input.chunks(1).collect::<Vec<_>>());
    (1..input.len()).for_each(|split| send_in(&[&input[..split], &input[split..]]));
}

#[test]
fn acmq_clients_work_unchanged() {
    let server = Server::start();
    // Its Ruby client opens a connection for each statement, wraps the body in JSON, and never closes.
    let mut left_open = Vec::new();
    for (statement, reply) in [
        ("PUSH This long string", "ACK"),
        (r#"PUSH [{"text":"two\nlines"}]"#, "ACK"),
        ("POP", "This long string"),
        ("POP", r#"[{"text":"two\nlines"}]"#),
        ("POP", ""),
    ] {
        let mut wire = server.connect();
        assert_eq!(wire.ask(statement), reply);
        left_open.push(wire);
    }
}

#[test]
fn help_lists_the_verbs_and_quit_closes() {
    let server = Server::start();
    play(&server, &[("HELP", "PUSH body; POP [seconds]; SEND LENGTH …; TAKE …; QUIT")]);
    assert_eq!(server.connect().send("PUSH a\nQUIT\nPUSH b\n").rest(), "ACK\n");
    play(&server, &[("POP", "a"), ("POP", "")]);
}

#[test]
fn a_mistake_names_its_cause_and_changes_nothing() {
    let server = Server::start();
    let mut wire = server.connect();
    wire.send("PUSH leased\nPUSH ready\nTAKE lease=1h\n");
    let head = [wire.line(), wire.line(), wire.line(), wire.line()].concat();
    let receipt = head.split("receipt=").nth(1).unwrap().split(' ').next().unwrap();
    let state = || server.exchange("LIST\nSETTINGS\nQUEUES\n");
    let before = state();
    play(
        &server,
        &[
            ("PUSH", "ERR SYNTAX the text is missing: PUSH body"),
            ("PUSH ", "ERR SYNTAX the text is missing: PUSH body"),
            ("PUSHa", "ERR UNKNOWN_VERB …"),
            ("POP soon", r#"ERR BAD_OPTION bad wait: "soon" is not a duration…"#),
            ("POP -1", "ERR BAD_OPTION bad wait…"),
            ("POP 1 2", r#"ERR SYNTAX "2" is not expected: POP [seconds]"#),
            ("PURGE other", r#"ERR SYNTAX "other" is not expected: PURGE"#),
            ("DROP other", "ERR SYNTAX …"),
            ("LEN other", "ERR SYNTAX …"),
            ("TAKE 5", r#"ERR BAD_OPTION "5" is not name=value: TAKE…"#),
            ("TAKE lease=0", "ERR BAD_OPTION bad lease: it must be longer than 0"),
            ("TAKE lease=1 lease=2", "ERR BAD_OPTION bad lease: it is given twice…"),
            ("TAKE leese=1", r#"ERR BAD_OPTION unknown option "leese"…"#),
            ("SEND 1 delay=1y\nx", "ERR BAD_OPTION bad delay…"),
            ("SEND 1 ttl=0\nx", "ERR BAD_OPTION bad ttl…"),
            ("SEND 1 ttl=1 delay=2\nx", "ERR BAD_OPTION the message would expire…"),
            ("SEND 1 priority=inf\nx", "ERR BAD_OPTION bad priority…"),
            ("SEND 1 dedup=\nx", "ERR BAD_OPTION bad dedup…"),
            ("SEND 1 type=a%0D%0Ab\nx", "ERR BAD_OPTION bad type…"),
            ("DONE", "ERR SYNTAX an argument is missing: DONE receipt"),
            ("DONE 1", r#"ERR STALE_RECEIPT no lease has the receipt "1"…"#),
            (&format!("DONE {receipt}0"), "ERR STALE_RECEIPT …"),
            (&format!("DONE {receipt} now=1"), "ERR BAD_OPTION unknown option…"),
            (&format!("RETRY {receipt} delay=x"), "ERR BAD_OPTION bad delay…"),
            (&format!("TOUCH {receipt} lease=0"), "ERR BAD_OPTION bad lease…"),
            ("SETTINGS max_length=1 colour=red", r#"ERR BAD_OPTION unknown option "colour"…"#),
            ("SETTINGS ttl=1 max_attempts=0", "ERR BAD_OPTION bad max_attempts…"),
            ("SETTINGS dead_letter=default", "ERR BAD_OPTION bad dead_letter…"),
            ("SETTINGS dead_letter=a/b", "ERR BAD_OPTION bad dead_letter…"),
            ("LIST after=x", "ERR BAD_OPTION bad after…"),
            ("CANCEL one", "ERR SYNTAX …"),
            ("CANCEL 99", r#"ERR NOT_FOUND "default" holds no message 99"#),
            ("MOVE default", "ERR BAD_OPTION a queue cannot be moved to itself"),
            ("MOVE a,b", "ERR BAD_NAME …"),
        ],
    );
    assert_eq!(state(), before);
    assert_eq!(wire.ask(&format!("DONE {receipt}")), "ACK");
}

#[test]
fn nothing_after_a_refused_use_hits_another_queue() {
    let server = Server::start_with(&["--max-message", "100"]);
    play(&server, &[("PUSH kept", "ACK")]);
    let dependents =
        "PUSH a|SEND 1\na|POP|PEEK|TAKE|LEN|STATS|LIST|SETTINGS|CANCEL 1|MOVE a|PURGE|DROP".split('|');
    for name in ["", "a/b", "a,b", "a\x07", &"n".repeat(256), &"n".repeat(300_000)] {
        let selection = format!("USE {name}");
        let mut transcript =
            vec![(&*selection, if name.len() > 256 { "ERR TOO_LARGE …" } else { "ERR BAD_NAME …" })];
        transcript.extend(dependents.clone().map(|statement| (statement, "ERR NOT_SELECTED …")));
        transcript.extend([("PING", "PONG"), ("USE default", "ACK"), ("PEEK", "kept"), ("LEN", "1")]);
        play(&server, &transcript);
    }
    play(&server, &[(&format!("USE {}", "n".repeat(255)), "ACK"), ("PUSH a", "ACK"), ("POP", "a")]);
}

#[test]
fn pop_leaves_what_is_not_a_line() {
    let server = Server::start();
    play(&server, &[("SEND 4\none\n", "ACK 1"), ("PEEK", "one"), ("POP", "one")]);
    for body in ["", "\n", "\r\n", "a\nb", "a\n\n"] {
        let refusal = "ERR NOT_A_LINE … stays queued; use TAKE";
        play(
            &server,
            &[
                (&format!("SEND {}\n{body}", body.len()), "ACK …"),
                ("POP", refusal),
                ("PEEK", refusal),
                ("TAKE", &format!("MSG … {} receipt=… attempts=1 priority=10\n{body}", body.len())),
            ],
        );
    }
}

#[test]
fn data_that_may_be_cut_short_is_not_stored() {
    let server = Server::start();
    let options = ["SETTINGS ttl=1", "RETRY 1-1-1 max_attempts=1", "BLOOM_USE a capacity=1"];
    for &cut in ["PUSH half", "PUSH half\r", "SEND 4", "SEND 4\nha", "SEND 4\nhalf", "CANCEL 1", "MOVE oth"]
        .iter()
        .chain(&options)
    {
        check(&server.exchange(format!("PUSH whole\n{cut}")), &[("", "ACK"), (cut, "ERR UNTERMINATED …")]);
        assert_eq!(server.exchange("POP\nLEN"), "whole\n0\n");
    }
}

#[test]
fn a_statement_left_half_sent_is_dropped() {
    let server = Server::start_with(&["--request-timeout", "50ms"]);
    for half in ["PUSH half", "SEND 9\nhalf"] {
        check(&server.connect().send(half).rest(), &[(half, "ERR TIMEOUT …")]);
    }
    play(&server, &[("QUEUES", "[]")]);
}

#[test]
fn a_refused_body_never_runs() {
    let server = Server::start_with(&["--max-message", "600"]);
    let commands = |count: usize| format!("{}\n{}", 6 * count, "PURGE\n".repeat(count));
    let with_head = |options: &str| format!("SEND 12 {options}\n\nPURGE\nDROP\n");
    play(
        &server,
        &[
            (&format!("PUSH {}", "k".repeat(600)), "ACK"),
            (&format!("PUSH {}", "k".repeat(601)), "ERR TOO_LARGE …"),
            (&format!("PUSH {}PURGE", " ".repeat(300_000)), "ERR TOO_LARGE …"),
            (&format!("SEND {}", commands(101)), "ERR TOO_LARGE …"),
            (&format!("SEND {}", commands(100_000)), "ERR TOO_LARGE …"),
            (&with_head("ttl=never"), "ERR BAD_OPTION …"),
            (&with_head(&format!("dedup={}", "k".repeat(2100))), "ERR TOO_LARGE …"),
            (&with_head(&format!("dedup={}", "k".repeat(300_000))), "ERR TOO_LARGE …"),
            ("SETTINGS max_length=1", "{…}"),
            (&with_head(""), "ERR QUEUE_FULL …"),
            ("LEN", "1"),
        ],
    );
    // Where the body ends is unknown, so the connection does too.
    for garbled in ["SEND", "SEND NaN", "SEND -6", "SEND 6.0", "SEND ttl=5 6", "SEND 2"] {
        check(&server.exchange(format!("{garbled}\nPURGE\nPURGE\n")), &[(garbled, "ERR SYNTAX …")]);
    }
    play(&server, &[("SEND 99999999999999999999999\nPURGE", "ERR TOO_LARGE …")]);
    play(&server, &[("LEN", "1"), ("POST / HTTP/1.1\n\nPURGE", "ERR UNKNOWN_VERB …")]);
    play(&server, &[("LEN", "1")]);
}

#[test]
fn an_http_request_whose_method_is_a_verb_never_runs() {
    let server = Server::start_with(&["--max-message", "600"]);
    play(&server, &[("\u{feff}PUSH /kept", "ACK")]);
    for start in ["PING /x".into(), "PUSH /x".into(), format!("PUSH /{}", "x".repeat(5000))] {
        let replies = server.exchange(format!("{start} HTTP/1.1\r\nhost: elsewhere\r\n\r\nPURGE\n"));
        assert!(replies.contains("not HTTP") && !replies.contains("ACK"), "{replies}");
    }
    play(&server, &[("POP", "/kept"), ("LEN", "0")]);
}

#[test]
fn an_oversized_body_is_refused_before_it_arrives() {
    let server = Server::start();
    assert!(server.connect().ask("SEND 1048577").starts_with("ERR TOO_LARGE"));
    let unfinished = format!("PUSH {}", "a".repeat(1_100_000));
    assert!(server.connect().send(unfinished).line().starts_with("ERR TOO_LARGE"));
}

#[test]
fn a_long_list_of_queues_is_whole_and_sorted() {
    let server = Server::start();
    let mut names: Vec<String> = (0..4500).map(|number| format!("q\"\\{number}")).collect();
    server.exchange(names.iter().map(|name| format!("USE {name}\nPUSH a\n")).collect::<String>());
    play(&server, &[(&format!("USE {}", names.remove(7)), "ACK"), ("DROP", "ACK")]);
    names.sort();
    assert_eq!(serde_json::from_str::<Vec<String>>(&server.exchange("QUEUES")).unwrap(), names);
    assert_eq!(server.http("GET", "/queues", "").json(), serde_json::json!(names));
}
