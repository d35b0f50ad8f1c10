//! Damaged directories: the server's refusal, `hopperq check`, and `hopperq repair`.

use std::fs;
use std::ops::Range;

use crate::support::tools::{bodies, files, tool};
use crate::support::{Server, refusal};

const FILE_HEADER: usize = 40;
const FRAME_HEADER: usize = 49;

fn message(number: usize) -> String {
    format!("message {number:03} {}", "-".repeat(188))
}

/// A stopped server that was sent the messages 1 to 40, each in its own frame, with other statements between.
fn stopped(mut after_each: impl FnMut(usize) -> String) -> Server {
    // Segments of 32 KiB.
    let mut server = Server::start_with(&["--max-disk", "1MiB", "--max-message", "64KiB"]);
    for number in 1..=40 {
        let replies =
            server.exchange(format!("PUSH {}\n", message(number))) + &server.exchange(after_each(number));
        assert!(!replies.contains("ERR"), "{replies}");
    }
    server.stop();
    server
}

fn one_segment() -> Server {
    stopped(|_| String::new())
}

/// Ten messages in each of four segments, and an empty one. The ballast is live, so no snapshot is due.
fn four_segments() -> Server {
    stopped(|number| match number % 10 {
        0 => format!("USE ballast\nPUSH {}\n", "b".repeat(33_000)),
        _ => String::new(),
    })
}

fn saved_at_20() -> Server {
    stopped(|number| if number == 20 { "SAVE\n" } else { "" }.into())
}

fn segments(server: &Server) -> Vec<String> {
    files(&server.data_dir).into_keys().filter(|name| name.ends_with(".log")).collect()
}

fn edit(server: &Server, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(server.data_dir.join(name)).unwrap();
    change(&mut bytes);
    fs::write(server.data_dir.join(name), bytes).unwrap();
}

/// The file and offset of a message's body.
fn find(server: &Server, number: usize) -> (String, usize) {
    let locate = |(name, bytes): (String, Vec<u8>)| {
        Some((name, memchr::memmem::find(&bytes, message(number).as_bytes())?))
    };
    files(&server.data_dir).into_iter().find_map(locate).unwrap()
}

/// Where each frame of a file lies.
fn frames(server: &Server, name: &str) -> Vec<Range<usize>> {
    let (bytes, mut start, mut frames) =
        (fs::read(server.data_dir.join(name)).unwrap(), FILE_HEADER, Vec::new());
    while bytes.get(start + 4).is_some_and(|&kind| kind != 0) {
        let end =
            start + FRAME_HEADER + u32::from_le_bytes(*bytes[start + 5..].first_chunk().unwrap()) as usize;
        frames.push(std::mem::replace(&mut start, end)..end);
    }
    frames
}

#[track_caller]
fn assert_refused(server: &Server, name: &str, offset: usize) {
    let said = refusal(&mut server.command());
    assert!(said.contains(&format!("{name} is damaged at offset {offset}:")), "{said}");
    tool("dump", &server.data_dir, "").refused("is damaged");
}

/// Checks and repairs a directory that is damaged in `name`. Gives the report, and the messages that are lost.
#[track_caller]
fn repair(server: &mut Server, name: &str) -> (String, Vec<usize>) {
    let original = files(&server.data_dir);
    let check = tool("check", &server.data_dir, "");
    assert!(check.status == 1 && check.output.contains(&format!("{name} at offset ")), "{check:?}");
    assert!(files(&server.data_dir) == original);

    let report = tool("repair", &server.data_dir, "").ok();
    let mut kept = files(&server.data_dir.join("damaged-1"));
    assert!(report.as_bytes().starts_with(&kept.remove("report.txt").unwrap()) && kept == original);
    assert!(tool("check", &server.data_dir, "").ok().contains("is sound"));

    server.restart();
    let id: u64 = server.exchange("USE new\nSEND 1\nx\n")["ACK\nACK ".len()..].trim().parse().unwrap();
    assert!(id > 44 || (id > 40 && original.len() < 6), "the id {id} was given out before");
    let served = server.exchange("POP\n".repeat(41));
    let lost: Vec<_> = (1..=40).filter(|&number| !served.contains(&message(number))).collect();
    let expected: String = (1..=40).filter(|it| !lost.contains(it)).map(|it| message(it) + "\n").collect();
    assert_eq!(served.trim_end(), expected.trim_end());
    (report, lost)
}

#[test]
fn a_torn_tail_is_no_damage() {
    let mut server = one_segment();
    let name = segments(&server).remove(0);
    let (whole, last) = (fs::read(server.data_dir.join(&name)).unwrap(), frames(&server, &name).remove(39));
    // Only a clean stop makes this segment.
    let crash = |server: &Server| {
        segments(server)[1..].iter().for_each(|it| fs::remove_file(server.data_dir.join(it)).unwrap())
    };
    crash(&server);
    for end in last.clone() {
        edit(&server, &name, |bytes| *bytes = whole[..end].to_vec());
        assert!(tool("check", &server.data_dir, "").ok().contains("is sound: 2 files, 39 live bodies"));
    }
    let old_frames = &whole[FILE_HEADER..last.start];
    for (kept, after) in
        [(1, &[][..]), (48, &[0; 999]), (60, &[0x5a; 999]), (last.len() - 1, &[]), (0, old_frames)]
    {
        crash(&server);
        edit(&server, &name, |bytes| *bytes = [&whole[..last.start + kept], after].concat());
        assert!(tool("check", &server.data_dir, "").ok().contains("is sound: 2 files, 39 live bodies"));
        assert!(tool("repair", &server.data_dir, "").ok().contains("nothing was changed"));
        let dump = tool("dump", &server.data_dir, "").ok();
        for says_so in [true, false] {
            server.restart();
            assert_eq!(server.exchange("LEN\n"), "39\n");
            server.stop();
            assert_eq!(server.log().contains(&format!("{name} at offset {}", last.start)), says_so);
            assert_eq!(bodies(&tool("dump", &server.data_dir, "").ok()), bodies(&dump));
        }
    }
}

#[test]
fn an_end_that_is_lost_after_a_clean_stop_is_damage() {
    for (zeros, is_last_emptied) in [(0, false), (4096, false), (0, true)] {
        let mut server = one_segment();
        let name = segments(&server).remove(0);
        let end = frames(&server, &name)[38].start;
        edit(&server, &name, |bytes| *bytes = [&bytes[..end], &vec![0; zeros]].concat());
        if is_last_emptied {
            edit(&server, &segments(&server)[1], |bytes| bytes.truncate(FILE_HEADER));
        }
        assert_refused(&server, &name, end);
        assert_eq!(repair(&mut server, &name).1, [39, 40]);
    }
}

#[test]
fn a_flipped_bit_is_refused_by_its_place_and_mended_without_loss() {
    let server = saved_at_20();
    let (original, dump) = (files(&server.data_dir), tool("dump", &server.data_dir, "").ok());
    for (frames, name) in
        ["snapshot".to_owned(), segments(&server).remove(1)].map(|it| (frames(&server, &it), it))
    {
        // The log ends with a mark, which says only that all before it is synced.
        let last = &frames[frames.len() - if name == "snapshot" { 1 } else { 2 }];
        for part in [&(0..FILE_HEADER), &frames[0], last] {
            for offset in [part.start, part.start + 20, part.start.midpoint(part.end), part.end - 1] {
                fs::remove_dir_all(&server.data_dir).unwrap();
                fs::create_dir(&server.data_dir).unwrap();
                original
                    .iter()
                    .for_each(|(name, bytes)| fs::write(server.data_dir.join(name), bytes).unwrap());
                edit(&server, &name, |bytes| bytes[offset] ^= 4);
                assert_refused(&server, &name, part.start);
                let report = tool("repair", &server.data_dir, "").ok();
                assert!(
                    report.contains(&format!("{name} at offset {}", part.start))
                        && report.contains("; mended")
                );
                assert_eq!(tool("dump", &server.data_dir, "").ok(), dump, "{name} at {offset}");
            }
        }
    }
}

/// Such a segment is read on a second thread.
#[test]
fn a_long_segment_is_replayed_whole_and_its_damage_is_placed() {
    let mut server = Server::start_with(&[]);
    let body = |number| message(number) + &"x".repeat(100_000) + "\n";
    (1..=40).for_each(|number| assert_eq!(server.exchange(format!("PUSH {}", body(number))), "ACK\n"));
    server.stop();
    let name = segments(&server).remove(0);
    let frame = frames(&server, &name).remove(30);
    edit(&server, &name, |bytes| bytes[frame.end - 1] ^= 1);
    assert_refused(&server, &name, frame.start);
    edit(&server, &name, |bytes| bytes[frame.end - 1] ^= 1);
    server.restart();
    assert!(server.exchange("POP\n".repeat(40)) == (1..=40).map(body).collect::<String>());
}

#[test]
fn frames_after_a_wiped_stretch_are_salvaged() {
    let mut server = one_segment();
    let ((name, from), (_, to)) = (find(&server, 11), find(&server, 13));
    let start = frames(&server, &name)[10].start;
    edit(&server, &name, |bytes| bytes[from + 50..to + 50].fill(0));
    assert_refused(&server, &name, start);
    let (report, lost) = repair(&mut server, &name);
    assert_eq!(lost, [11, 12, 13], "{report}");
}

#[test]
fn a_wiped_header_loses_nothing() {
    let mut server = one_segment();
    let name = segments(&server).remove(0);
    edit(&server, &name, |bytes| bytes[..FILE_HEADER + FRAME_HEADER].fill(0xff));
    assert_refused(&server, &name, 0);
    assert_eq!(repair(&mut server, &name).1, [0; 0]);
}

#[test]
fn a_broken_frame_loses_only_the_messages_that_were_hit() {
    let mut server = Server::start();
    server.exchange((1..=40).map(|number| format!("PUSH {}\n", message(number))).collect::<String>());
    server.stop();
    let ((name, from), (_, to)) = (find(&server, 11), find(&server, 13));
    edit(&server, &name, |bytes| bytes[from + 50..to + 50].fill(0));
    let (report, lost) = repair(&mut server, &name);
    // Nothing vouches for the change between the last sound body and the damage.
    assert_eq!(lost, [10, 11, 12, 13], "{report}");
    assert!(
        report.contains(r#"lost: {"structure":"queues","change":{"push":{"queue":"default","id":10,"#),
        "{report}"
    );
}

#[test]
fn a_missing_segment_loses_only_its_own_messages() {
    for (missing, expected) in [(0..1, 1..11), (1..3, 11..31), (3..5, 31..41)] {
        let mut server = four_segments();
        let names = &segments(&server)[missing];
        names.iter().for_each(|name| fs::remove_file(server.data_dir.join(name)).unwrap());
        assert_refused(&server, &names[0], 0);
        assert_eq!(repair(&mut server, &names[0]).1, Vec::from_iter(expected));
    }
}

#[test]
fn a_segment_cut_short_keeps_its_start_and_the_report_sizes_the_loss() {
    for kept_of_frame in [0, 100] {
        let mut server = four_segments();
        let name = segments(&server).remove(1);
        let frames = frames(&server, &name);
        edit(&server, &name, |bytes| bytes.truncate(frames[5].start + kept_of_frame));
        assert_refused(&server, &name, frames[5].start);
        let (report, lost) = repair(&mut server, &name);
        assert_eq!(lost, [16, 17, 18, 19, 20]);
        let gap = frames.last().unwrap().start - frames[if kept_of_frame == 0 { 5 } else { 6 }].start;
        assert!(report.contains(&format!("the changes in {gap} bytes of the log are lost")), "{report}");
        assert_eq!(report.contains("cut short within a frame"), kept_of_frame > 0);
    }
}

#[test]
fn swapped_segments_are_put_back_and_a_strangers_is_left_out() {
    let (mut server, mut other) = (four_segments(), four_segments());
    let (names, ours) = (segments(&server), files(&server.data_dir));
    edit(&server, &names[1], |bytes| bytes.clone_from(&ours[&names[2]]));
    edit(&server, &names[2], |bytes| bytes.clone_from(&ours[&names[1]]));
    assert_refused(&server, &names[1], 0);
    assert_eq!(repair(&mut server, &names[1]).1, [0; 0]);

    edit(&other, &names[1], |bytes| bytes.clone_from(&ours[&names[1]]));
    assert_refused(&other, &names[1], 0);
    let (report, lost) = repair(&mut other, &names[1]);
    assert!(report.contains("another data directory") && lost == Vec::from_iter(11..21), "{report}");
}

#[test]
fn a_ruined_snapshot_is_made_up_from_the_log() {
    type Ruin = fn(&mut Vec<u8>);
    let ruins: [(Ruin, usize); 3] = [
        (|bytes| bytes[150..300].fill(0), 40),
        (|bytes| bytes.truncate(200), 40),
        (|bytes| bytes.fill(7), 0),
    ];
    for (ruin, offset) in ruins {
        let mut server = saved_at_20();
        edit(&server, "snapshot", ruin);
        assert_refused(&server, "snapshot", offset);
        assert_eq!(repair(&mut server, "snapshot").1, [0; 0]);
    }
    let mut server = saved_at_20();
    fs::remove_file(server.data_dir.join("snapshot")).unwrap();
    assert_refused(&server, "snapshot", 0);
    assert_eq!(repair(&mut server, "snapshot").1, [0; 0]);
}

#[test]
fn a_ruined_snapshot_is_made_up_from_a_log_whose_start_is_gone() {
    let mut server = Server::start();
    server.exchange("USE old\nPUSH gone\nPOP\nSAVE\n");
    server.exchange(
        (1..=40).map(|number| format!("PUSH {}\n", message(number))).collect::<String>() + "SAVE\n",
    );
    server.stop();
    edit(&server, "snapshot", |bytes| bytes[300..500].fill(0));
    let (report, lost) = repair(&mut server, "snapshot");
    assert!(lost.is_empty() && report.contains("taken from the log"), "{report}");
}

#[test]
fn a_damaged_body_is_never_served_and_is_listed() {
    // The garbage makes the snapshot move the messages to a pack.
    let garbage = format!("USE garbage\nPUSH {}\nPOP\n", "g".repeat(15_000));
    let mut server = stopped(|number| if number == 40 { garbage.clone() + "SAVE\n" } else { String::new() });
    server.restart();
    server.exchange("SAVE\n");
    server.stop();
    let (name, offset) = find(&server, 1);
    assert!(name.ends_with(".bodies"), "{name}");
    edit(&server, &name, |bytes| bytes[offset + 20] = b'+');
    server.restart();
    assert!(server.exchange("POP\n").starts_with("ERR DAMAGED"));
    server.stop();
    let dump = tool("dump", &server.data_dir, "");
    assert!(!dump.output.contains("\"end\""));
    dump.refused(&name);
    let (report, lost) = repair(&mut server, &name);
    assert!(lost == [1] && report.contains(r#""queue":"default","id":1,"#), "{report}");
}

#[test]
fn check_reads_frames_that_the_server_no_longer_does() {
    for is_refused in [false, true] {
        let mut server = saved_at_20();
        let name = segments(&server).remove(0);
        edit(&server, &name, |bytes| bytes[FILE_HEADER + FRAME_HEADER..][..4].fill(0xff));
        if is_refused {
            edit(&server, "snapshot", |bytes| bytes[100] ^= 1);
        }
        let (report, lost) = repair(&mut server, &name);
        assert!(lost.is_empty() && report.contains("the snapshot has its changes"), "{report}");
    }
}

#[test]
fn a_newer_format_is_refused_by_everything_and_left_alone() {
    let server = one_segment();
    edit(&server, "snapshot", |bytes| {
        bytes[8] += 1;
        let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[..32]);
        bytes[32..FILE_HEADER].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = files(&server.data_dir);
    assert!(refusal(&mut server.command()).contains("snapshot: it is in format 2"));
    for words in ["dump", "check", "repair"] {
        tool(words, &server.data_dir, "").refused("upgrade hopperq");
    }
    assert!(files(&server.data_dir) == before && server.data_dir.read_dir().unwrap().count() == before.len());
}

#[test]
fn an_interrupted_repair_is_never_served_and_can_be_run_again() {
    for has_begun_to_write in [false, true] {
        let server = saved_at_20();
        let (directory, dump) = (&server.data_dir, tool("dump", &server.data_dir, "").ok());
        edit(&server, "snapshot", |bytes| bytes[100] ^= 1);
        let (original, aside) = (files(directory), directory.join("repairing"));
        fs::create_dir(&aside).unwrap();
        for name in original.keys().take(if has_begun_to_write { usize::MAX } else { 1 }) {
            fs::rename(directory.join(name), aside.join(name)).unwrap();
        }
        if has_begun_to_write {
            fs::write(aside.join("report.txt"), "").unwrap();
            fs::write(directory.join("snapshot"), "half written").unwrap();
        }
        fs::write(directory.join("notes.txt"), "mine").unwrap();

        assert!(refusal(&mut server.command()).contains("run `hopperq repair` again"));
        tool("restore", directory, &dump).refused("has not finished");
        tool("repair", directory, "").ok();
        assert_eq!(tool("dump", directory, "").ok(), dump);
        assert!(original.iter().all(|(name, bytes)| files(&directory.join("damaged-1"))[name] == *bytes));
        assert!(directory.join("notes.txt").exists() && !directory.join("node").exists());
    }
}
