//! Memory and disk follow what is kept, and not what has passed through.

use memchr::memmem;

use crate::support::tools::files;
use crate::support::{Server, eventually};

/// Gives segments of 256 KiB, so that little traffic spans many.
const SMALL_DISK: [&str; 2] = ["--max-disk", "8MiB"];
const DISK_BOUND: u64 = 2 << 20;

/// `SCALE=50` takes the counts into the millions.
fn scale() -> usize {
    std::env::var("SCALE").map_or(1, |text| text.parse().unwrap())
}

#[test]
fn old_messages_do_not_keep_the_log_that_passes_them() {
    let mut server = Server::start_with(&SMALL_DISK);
    let body = "x".repeat(150);
    let traffic = format!("PUSH {body}\nPOP\n").repeat(500);
    let rounds = 80 * scale();
    for round in 0..rounds {
        let replies = server.exchange(format!("{traffic}USE old\nPUSH {round}\n"));
        assert!(replies == format!("ACK\n{body}\n").repeat(500) + "ACK\nACK\n");
        eventually("the disk is small again", || server.disk_bytes() < DISK_BOUND);
    }
    server.restart();
    let kept: String = (0..rounds).map(|round| format!("{round}\n")).collect();
    assert_eq!(server.exchange("USE old\n".to_owned() + &"POP\n".repeat(rounds)), format!("ACK\n{kept}"));
}

#[test]
fn queues_share_a_body_until_the_last_has_let_it_go() {
    let mut server = Server::start_with(&SMALL_DISK);
    let (body, traffic) = ("shared".repeat(1000), format!("PUSH {}\nPOP\n", "x".repeat(150)).repeat(2000));
    server.http("POST", "/queue/a/queue/b/queue/c", &body);
    let copies = |server: &Server| {
        files(&server.data_dir).values().map(|file| memmem::find_iter(file, &body).count()).sum::<usize>()
    };
    assert_eq!(copies(&server), 1);
    for queue in ["a", "b", "c"] {
        server.exchange(format!("{traffic}SAVE\n"));
        server.restart();
        assert_eq!(server.exchange(format!("USE {queue}\nPOP\n")), format!("ACK\n{body}\n"));
    }
    server.exchange("SAVE\n");
    server.stop();
    assert_eq!(copies(&server), 0);
}

#[test]
fn shared_bodies_count_against_the_disk_as_a_restore_would_store_them() {
    let server = Server::start_with(&SMALL_DISK);
    let target: String = (0..10).map(|name| format!("/queue/{name}")).collect();
    let accepted = (0..20).take_while(|_| server.http("POST", &target, [b'x'; 100_000]).status == 200);
    assert_eq!(accepted.count(), 7);
}

#[test]
fn clean_stops_do_not_pile_up_files() {
    let mut server = Server::start();
    for round in 0..60 {
        assert_eq!(server.exchange(format!("PUSH {round}\n")), "ACK\n");
        server.stop();
        assert!(files(&server.data_dir).len() <= 22, "{:?}", files(&server.data_dir).keys());
        server.restart();
    }
    assert_eq!(
        server.exchange("POP\n".repeat(60)),
        (0..60).map(|round| format!("{round}\n")).collect::<String>()
    );
}

#[test]
fn a_message_that_is_retried_for_ever_does_not_fill_the_disk() {
    let server = Server::start_with(&["--max-disk", "1MiB"]);
    // Each record holds the queue's name, so a long one makes few retries into much log.
    let (mut wire, name) = (server.connect(), "q".repeat(250));
    assert_eq!([wire.ask(&format!("USE {name}")), wire.ask("PUSH stubborn")], ["ACK", "ACK"]);
    let mut head = wire.ask("TAKE");
    for attempt in 1..1200 * scale() {
        assert!(head.contains(&format!(" attempts={attempt} ")), "{head}");
        assert_eq!(wire.line(), "stubborn");
        let receipt = head.split(' ').find_map(|word| word.strip_prefix("receipt=")).unwrap();
        assert_eq!(wire.ask(&format!("RETRY {receipt} delay=0\nTAKE")), "ACK");
        head = wire.line();
        eventually("the disk is small again", || server.disk_bytes() < 300 << 10);
    }
}

fn ask_after_unknown_names(server: &Server, names: std::ops::Range<usize>) {
    let mut lines = String::new();
    let mut http = String::new();
    for name in names.clone() {
        lines += &format!(
            "USE l{name}\nPOP\nSTATS\nDROP\nBLOOM_USE l{name}\nBLOOM_DELETE x\nSUBSCRIBERS l{name}\n"
        );
        let request = [
            "GET /queue/NAME?wait=0",
            "HEAD /queue/NAME/stats",
            "DELETE /queue/NAME",
            "GET /queue/NAME/settings",
            "GET /NAME?wait=0",
            "DELETE /NAME",
            "GET /stream/NAME",
            "HEAD /stream/NAME",
            "GET /bloom/NAME/item",
            "DELETE /bloom/NAME",
            "POST /call/NAME?no_wait=1",
        ][name % 11];
        http += &format!(
            "{} HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
            request.replace("NAME", &format!("h{name}"))
        );
    }
    assert_eq!(
        server.exchange(lines).lines().filter(|reply| !reply.starts_with("ERR")).count(),
        7 * names.len()
    );
    assert_eq!(server.exchange(http).matches("HTTP/1.1 ").count(), names.len());
}

/// Waits that time out, and waiters, readers and subscribers that leave.
fn come_and_go(server: &Server, names: std::ops::Range<usize>) {
    let visit = |name: usize| {
        let mut wire = server.connect();
        match name % 5 {
            0 => assert_eq!(wire.http("GET", &format!("/queue/w{name}?wait=1ms"), &[], "").status, 404),
            1 => {
                assert!(wire.ask(&format!("CALL_BYTES w{name} 1 timeout=1ms\nx")).starts_with("ERR TIMEOUT"))
            }
            2 => assert_eq!(wire.ask(&format!("USE w{name}\nPOP 1h")), "ACK"),
            3 => assert_eq!(wire.ask(&format!("SUBSCRIBE w{name}")), "ACK"),
            _ => assert_eq!(wire.http("GET", &format!("/stream/w{name}?streaming=1"), &[], "").status, 200),
        }
        wire
    };
    for batch in names.collect::<Vec<_>>().chunks(50) {
        let visitors: Vec<_> = batch.iter().copied().map(visit).collect();
        visitors.into_iter().for_each(|wire| wire.reset());
    }
}

#[test]
fn unknown_names_and_abandoned_waits_leave_nothing_behind() {
    let server = Server::start();
    let round = |number: usize| {
        ask_after_unknown_names(&server, number * 1000..(number + 1) * 1000);
        come_and_go(&server, number * 100..(number + 1) * 100);
    };
    (0..3).for_each(round);
    let (memory_bytes, disk_bytes, descriptors) =
        (server.memory_bytes(), server.disk_bytes(), server.descriptors());
    (3..3 + 10 * scale()).for_each(round);
    eventually("the connections are closed", || server.descriptors() <= descriptors);
    assert_eq!(server.disk_bytes(), disk_bytes);
    assert!(server.memory_bytes() < memory_bytes + (1 << 20), "{memory_bytes} to {}", server.memory_bytes());
    assert_eq!(server.exchange("QUEUES\n"), "[]\n");
}

/// Only on a disk this large is a segment much larger than the room that is kept for the log.
#[test]
fn a_full_disk_wins_back_a_purged_queue_that_shares_its_segments() {
    let server = Server::start_with(&["--max-disk", "400MiB"]);
    let pair = format!("USE purged\nPUSH {}\nUSE kept\nPUSH {}\n", "p".repeat(560_000), "k".repeat(440_000));
    while !server.exchange(&pair).contains("DISK_FULL") {}
    assert_eq!(server.exchange("USE purged\nPURGE\n"), "ACK\nACK\n");
    eventually("the space comes back", || server.disk_bytes() < 230 << 20);
    assert_eq!(server.exchange("PUSH more\n"), "ACK\n");
}

#[test]
fn a_segment_that_cannot_be_read_is_left_unpacked() {
    let server = Server::start_with(&SMALL_DISK);
    server.exchange(format!("USE purged\nPUSH {}\nUSE hit\nPUSH late\nSAVE\n", "p".repeat(100_000)));
    let first = server.data_dir.join("00000000000000000000.log");
    std::fs::File::options().write(true).open(first).unwrap().set_len(1000).unwrap();
    assert_eq!(server.exchange("USE purged\nPURGE\nPUSH sound\nSAVE\nPOP\n"), "ACK\nACK\nACK\nACK\nsound\n");
    assert!(server.log().contains("cannot read") && server.exchange("USE hit\nPOP\n").contains("DAMAGED"));
}
