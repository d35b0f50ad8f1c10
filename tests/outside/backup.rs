//! `hopperq dump` and `hopperq restore`.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use hopperq::Structures;
use hopperq::journal::disk::Directory;
use hopperq::journal::{Config, Journal};
use hopperq::router::host::Store;
use hopperq::router::{Body, Snapshot, Structure};
use hopperq::tools::{self, Checks};
use tempfile::TempDir;

use crate::support::tools::{bodies, files, tool};
use crate::support::{Server, eventually, hopperq, refusal};

const ODD: &str = "é \"quoted\" \\ 😀";

/// A stopped server that has held something of every kind, its dump, and the receipt of its lease.
fn varied() -> (Server, String, String) {
    let mut server = Server::start();
    server.exchange(format!(
        "USE {ODD}\nPUSH gone\nPUSH leased\nPUSH {ODD}\nPOP\nSETTINGS max_attempts=3\nSAVE\n"
    ));
    let taken = server.exchange(format!("USE {ODD}\nTAKE lease=1h\n"));
    let receipt = taken.split_whitespace().find_map(|word| word.strip_prefix("receipt=")).unwrap().into();
    server.exchange(b"SEND 4 priority=-0.1 dedup=k ttl=1h type=image/png\n\xff\0\r\n\nSEND 0 delay=1h\n\n");
    server.exchange("BLOOM_USE seen capacity=10\nBLOOM_ADD a\n");
    server.http("POST", "/items", r#"{"key":"k","priority":1e300,"value":[1]}"#);
    server.http("POST", "/stream/key?t=21", "");
    server.stop();
    let dump = tool("dump", &server.data_dir, "").ok();
    (server, dump, receipt)
}

#[test]
fn a_restored_server_carries_on_where_the_first_left_off() {
    let (_first, dump, receipt) = varied();
    assert!(bodies(&dump).contains(&ODD.into()), "{dump}");
    assert!(dump.contains(r#""label":"image/png","body_base64":"/wANCg==""#), "{dump}");

    let mut server = Server::prepare(hopperq, &[]);
    assert!(tool("restore", &server.data_dir, &dump).ok().starts_with("restored "));
    assert_eq!(tool("dump", &server.data_dir, "").ok(), dump);
    server.restart();
    let replies =
        server.exchange(format!("USE {ODD}\nPOP\nPOP\nDONE {receipt}\nBLOOM_USE seen\nBLOOM_CHECK a\n"));
    assert_eq!(replies, format!("ACK\n{ODD}\n\nACK\nACK\n1\n"));
    assert_eq!(server.exchange("SEND 1 dedup=k\nx\nLEN\nSEND 1 priority=-1\ny\n"), "ACK 4\n1\nACK 7\n");
    let image = server.http("GET", "/queue/default", "");
    assert_eq!((image.header("Content-Type"), &image.body[..]), (Some("image/png"), &b"\xff\0\r\n"[..]));
    assert_eq!(server.http("GET", "/items", "").json()["priority"], 1e300);
    assert_eq!(server.http("GET", "/stream/key", "").json()["messages"][0]["values"]["t"][0], "21");
}

#[test]
fn a_cut_or_damaged_dump_is_refused_by_its_line_and_leaves_nothing() {
    let (server, dump, _) = varied();
    let (target, lines) = (server.scratch.path().join("new"), Vec::from_iter(dump.split_inclusive('\n')));
    for (position, line) in lines.iter().enumerate() {
        let (before, after) = (lines[..position].concat(), lines[position + 1..].concat());
        let half = &line.as_bytes()[..line.len() / 2];
        let faulty = [
            before.clone().into_bytes(),
            [before.as_bytes(), half].concat(),
            [&*before, &line.replacen('e', "d", 1), &after].concat().into_bytes(),
            [&*before, &after].concat().into_bytes(),
        ];
        for input in faulty {
            tool("restore", &target, input).refused(&format!("line {}: ", position + 1));
            assert!(!target.exists());
        }
    }
    fs::create_dir(&target).unwrap();
    tool("restore", &target, dump.repeat(2)).refused("follows the end");
    tool("restore", &target, b"\x1f\x8b\x08\0").refused("if it is compressed");
    tool("restore", &target, dump.replacen(":1,", ":2,", 1)).refused("upgrade hopperq");
    assert_eq!(target.read_dir().unwrap().count(), 0);
}

#[test]
fn a_dump_survives_editors_and_windows() {
    let (server, dump, _) = varied();
    let windows = format!("\u{feff}{}", dump.replace('\n', " \r\n\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (number, saved) in [windows.into_bytes(), utf16, dump.trim_end().into()].iter().enumerate() {
        let target = server.scratch.path().join(number.to_string());
        tool("restore", &target, saved).ok();
        assert_eq!(tool("dump", &target, "").ok(), dump);
    }
}

#[test]
fn an_edited_dump_needs_the_option_and_is_still_read_strictly() {
    let (server, dump, _) = varied();
    let target = server.scratch.path().join("new");
    let with = |line: &str| dump.replace("{\"end\"", &format!("{line}\n{{\"end\""));
    let line_with = |part: &str| dump.lines().find(|line| line.contains(part)).unwrap().to_owned();
    let push =
        r#"{"structure": "queues", "change": {"push": {"queue": "a", "id": 9, "pushed_at_seconds": 0}}"#;
    tool("restore", &target, with(&format!("{push}, \"body\": \"new\"}}"))).refused("pass --edited");
    for (line, fault) in [
        (format!("{push}, \"bdy\": \"new\"}}"), "unknown field `bdy`"),
        (format!("{push}, \"body_base64\": \"!\"}}"), "not base64"),
        (format!("{push}, \"body\": \"\", \"label\": \"{}\"}}", "x".repeat(256)), "over 255 bytes"),
        (format!("{}}}", push.replace("\"a\"", "\"a/b\"")), "forbidden character"),
        (format!("{}}}", push.replace("queues", "stacks")), "the structure \"stacks\""),
        (format!("{}}}", push.replace("queues", "cluster")), "members"),
        (format!("{push}}}"), "has no body"),
        (format!("{push}, \"body\": \"\", \"label\": \"a\\r\\nX: y\"}}"), "not printable"),
        (
            format!("{push}, \"body\": \"one\"}}\n{}, \"body\": \"two\"}}", push.replace("\"a\"", "\"b\"")),
            "the same id",
        ),
        (format!("{}, \"body\": \"\"}}", push.replace('9', "18446744073709551615")), "too large"),
        (r#"{"structure":"queues","change":{"purge":{"queue":"a"}}}"#.into(), "a dump has only"),
        (line_with("\"post\""), "and rise"),
        (line_with("\"post\"").replace("created", "\\\"created"), "one line of JSON"),
        (line_with("has_value").replace("\"id\":", "\"id\":9").replace("[1]", "[1"), "an item's body"),
        (line_with("configure").replace("\"ttl_ms\":null", "\"ttl_ms\":0"), "a setting is 0"),
        (line_with("\"grown\""), "does not fit"),
        (line_with("\"created\":{"), "created already"),
        (line_with("\"restored\""), "does not fit"),
        (line_with("\"grown\"").replace("seen", "unseen"), "has not been created"),
    ] {
        tool("restore --edited", &target, with(&line)).refused(fault);
    }
    tool("restore --edited", &target, dump.replacen("\"time\":", "\"time\":1000", 1)).refused("centuries");
    let added = format!("{push}, \"body\": \"new\"}}");
    tool("restore --edited", &target, with(&added)).ok();
    assert!(bodies(&tool("dump", &target, "").ok()).contains(&"new".into()));
}

#[test]
fn a_restore_that_cannot_print_has_still_succeeded() {
    let (server, dump, _) = varied();
    let [file, target] = ["dump", "new"].map(|name| server.scratch.path().join(name));
    fs::write(&file, &dump).unwrap();
    let mut restore = hopperq();
    restore.args(["restore", "--data-dir"]).arg(&target).stdin(fs::File::open(file).unwrap());
    assert!(restore.stdout(fs::File::create("/dev/full").unwrap()).status().unwrap().success());
    assert_eq!(tool("dump", &target, "").ok(), dump);
}

#[test]
fn a_killed_restore_is_never_served_and_can_be_run_again() {
    let (_first, dump, _) = varied();
    let mut server = Server::prepare(hopperq, &[]);
    let mut restore = hopperq();
    restore.args(["restore", "--data-dir"]).arg(&server.data_dir).stdin(Stdio::piped());
    let mut restore = restore.spawn().unwrap();
    restore.stdin.as_mut().unwrap().write_all(&dump.as_bytes()[..dump.len() - 9]).unwrap();
    eventually("it has begun to write", || server.data_dir.join("snapshot").exists());
    restore.kill().unwrap();
    restore.wait().unwrap();

    assert!(refusal(&mut server.command()).contains("run `hopperq restore` again"));
    for words in ["dump", "check", "repair"] {
        tool(words, &server.data_dir, "").refused("has not finished");
    }
    tool("restore", &server.data_dir, &dump).ok();
    assert_eq!(tool("dump", &server.data_dir, "").ok(), dump);
    server.restart();
}

#[test]
fn data_is_never_overwritten_and_a_wrong_path_is_no_empty_backup() {
    let (mut server, dump, _) = varied();
    let before = files(&server.data_dir);
    tool("restore", &server.data_dir, &dump).refused("is not empty");
    assert_eq!(files(&server.data_dir), before);
    server.restart();
    for words in ["restore", "repair"] {
        tool(words, &server.data_dir, &dump).refused("another hopperq");
    }

    let mount = server.scratch.path().join("mount");
    for words in ["dump", "check", "repair"] {
        tool(words, &mount, "").refused("No such file");
    }
    fs::create_dir_all(mount.join("lost+found")).unwrap();
    for words in ["dump", "check", "repair"] {
        tool(words, &mount, "").refused("holds no hopperq data");
    }
    tool("restore", &mount, &dump).ok();
    fs::write(mount.join("notes.txt"), "mine").unwrap();
    assert_eq!(tool("dump", &mount, "").ok(), dump);
}

#[test]
fn a_dump_of_a_busy_server_holds_all_that_was_acknowledged() {
    // Segments of 256 KiB, nearly all garbage, so that rolls, snapshots, packs and removals never stop.
    let server = Server::start_with(&["--max-disk", "8MiB", "--snapshot-every", "20"]);
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut wire, filler) = (server.connect(), "x".repeat(10_000));
            for number in (1..=20_000).take_while(|_| !is_done.load(SeqCst)) {
                wire.send(format!("USE churn\nPUSH {filler}\nPOP\nUSE kept\nPUSH {number}\n"));
                assert_eq!([(); 5].map(|()| wire.line()), ["ACK", "ACK", &filler, "ACK", "ACK"]);
                acknowledged.store(number, SeqCst);
            }
        });
        let mut dumps = Vec::new();
        while (dumps.len() < 30 || acknowledged.load(SeqCst) < 300) && !writer.is_finished() {
            let floor = acknowledged.load(SeqCst);
            dumps.push((floor, tool("dump", &server.data_dir, ""), tool("check", &server.data_dir, "")));
        }
        is_done.store(true, SeqCst);
        let mut last = String::new();
        for (floor, dump, check) in dumps {
            check.ok();
            last = dump.ok();
            let kept: Vec<u64> = bodies(&last).iter().filter_map(|body| body.parse().ok()).collect();
            assert!(kept.len() as u64 >= floor && kept.iter().copied().eq(1..=kept.len() as u64), "{kept:?}");
        }
        tool("restore", &server.scratch.path().join("new"), last).ok();
    });
    assert!(files(&server.data_dir).keys().any(|name| name.ends_with(".bodies")));
}

/// A structure whose changes JSON cannot always hold. The second is called as a cluster's members are.
#[derive(Clone, Debug, Default)]
struct Notes<const IS_CLUSTER: bool>(Vec<(String, Option<Vec<u8>>, f64)>);

impl<const IS_CLUSTER: bool> Structure for Notes<IS_CLUSTER> {
    const NAME: &'static str = if IS_CLUSTER { "cluster" } else { "notes" };
    type Change<'a> = (&'a str, Option<&'a [u8]>, f64);

    fn apply(&mut self, (text, bytes, number): Self::Change<'_>, _: Option<Body>) {
        self.0.push((text.into(), bytes.map(Vec::from), number));
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        self.0.iter().for_each(|(text, bytes, number)| snapshot.add((text, bytes.as_deref(), *number), None));
    }
}

#[test]
fn any_structure_is_dumped_exactly_except_a_clusters_members() {
    let scratch = TempDir::new().unwrap();
    let disk = |name| Arc::new(Directory::create(&scratch.path().join(name)).unwrap());
    let empty = || Structures::default().with(Notes::<false>::default()).with(Notes::<true>::default());
    let mut store = Store::new(empty(), 0);
    let mut journal = Journal::open(disk("first"), Config::default(), &mut store, 1).unwrap();
    for change in [("a \"b\"\n", None, 0.1), ("", Some(&b"\xff"[..]), 0.0), ("", None, f64::INFINITY)] {
        for structure in ["notes", "cluster"] {
            let change = postcard::to_stdvec(&change).unwrap();
            store.commit_encoded(&mut journal.bodies, structure, &change, None).unwrap();
        }
    }
    journal.close(&mut store).unwrap();
    drop(journal);

    let dump = |name| {
        let mut output = Vec::new();
        tools::dump(disk(name), empty(), &mut output).unwrap();
        String::from_utf8(output).unwrap()
    };
    let first = dump("first");
    assert!(first.contains(r#""change":["a \"b\"\n",null,0.1]"#) && !first.contains("cluster"), "{first}");
    assert_eq!(first.matches("change_base64").count(), 2);
    assert_eq!(tools::restore(first.as_bytes(), Checks::Verify, empty(), disk("second")).unwrap(), 3);
    assert_eq!(dump("second"), first);
    tool("repair", &scratch.path().join("first"), "").refused("the structure \"notes\"");
}
