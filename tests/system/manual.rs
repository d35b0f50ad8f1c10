//! The manual: its examples run as written, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::{PATIENCE, Server, fits, search_path};

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([root.join("README.md")])
        .collect()
}

/// A `$ command` of a `console` block, and the lines that follow it.
struct Example {
    command: String,
    output: String,
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("console\n"));
    for line in blocks.flat_map(|block| block.split_inclusive('\n')) {
        match (line.strip_prefix("$ "), examples.last_mut()) {
            (_, Some(last)) if last.command.ends_with("\\\n") => last.command += line,
            (Some(command), _) => examples.push(Example { command: command.into(), output: String::new() }),
            (None, last) => last.expect("a block starts with a command").output += line,
        }
    }
    examples
}

/// Gives what a terminal would show, and then the status if the command failed.
fn run(command: &str, server: &Server) -> String {
    let port = server.port.to_string();
    let aimed = command
        .replace("localhost:3443", &format!("127.0.0.1:{port}"))
        .replace("localhost 3443", &format!("127.0.0.1 {port}"));
    assert!(!aimed.replace(&port, "").contains("3443"), "this would miss the test's server: {command}");
    let ran = Command::new("timeout")
        .args([&PATIENCE.as_secs().to_string(), "sh", "-c", &format!("exec 2>&1\n{aimed}")])
        .env_clear()
        .env("PATH", search_path())
        .env("HOPPERQ_PORT", port)
        .env("TMPDIR", server.scratch.path())
        .current_dir(server.scratch.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let output = String::from_utf8(ran.stdout).unwrap();
    if ran.status.success() { output } else { format!("{output}({})\n", ran.status) }
}

#[test]
fn every_console_example_prints_what_its_page_shows() {
    let (mut count, mut faults) = (0, String::new());
    for page in pages() {
        let server = Server::start();
        for Example { command, output } in examples(&fs::read_to_string(&page).unwrap()) {
            let (printed, pattern) = (run(&command, &server), output.replace("...", "…"));
            // A page cannot show that the last newline is missing.
            if !fits(&printed, &pattern) && !fits(&format!("{printed}\n"), &pattern) {
                faults += &format!("{}: $ {command}shows:\n{output}prints:\n{printed}\n", page.display());
            }
            count += 1;
        }
    }
    assert!(faults.is_empty(), "{faults}");
    assert!(count > 40, "only {count} examples were found");
}

/// The text outside fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    let anchor = |heading: &str| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect();
    let prose = prose(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.map(|line| anchor(line.trim_start_matches('#').trim())).collect()
}

#[test]
fn every_relative_link_resolves() {
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(count > 30, "only {count} links were found");
}
