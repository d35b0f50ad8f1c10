//! The server's help, and its answers to a mistyped command line.

use crate::support::{hopperq, refusal};

#[test]
fn help_fits_two_screens_and_shows_commands_and_examples() {
    let help = String::from_utf8(hopperq().arg("--help").output().unwrap().stdout).unwrap();
    assert!(help.lines().count() <= 60 && help.lines().all(|line| line.len() <= 100), "{help}");
    for part in ["\n  dump ", "\n  restore ", "\n  check ", "\n  repair ", "--data-dir DIR", "Examples:"] {
        assert!(help.contains(part), "{part} is not in {help}");
    }
    for words in [&["help"][..], &["-h"], &["repair", "--help"]] {
        assert_eq!(hopperq().args(words).output().unwrap().stdout, help.as_bytes());
    }
}

#[test]
fn a_slip_is_answered_with_what_was_meant() {
    let scratch = tempfile::TempDir::new().unwrap();
    for (words, answer) in [
        ("--datadir x", "did you mean --data-dir?"),
        ("--prot=1", "did you mean --port?"),
        ("-data-dir x", "did you mean --data-dir?"),
        ("-port 1", "did you mean --port?"),
        ("-bnd x", "did you mean --bind?"),
        ("--banana", "--help lists them"),
        ("--data-dir", "--data-dir needs a value"),
        ("--open=1", "--open takes no value"),
        ("dupm", "did you mean dump?"),
        ("Restor", "did you mean restore?"),
        ("serve", "give none to serve"),
        ("check somewhere", "a directory goes after --data-dir"),
        ("dump --port 1", "--port does not apply to dump"),
        ("repair --max-queues 1", "--max-queues does not apply to repair"),
        ("check --edited", "--edited does not apply to check"),
        ("--edited", "--edited does not apply to serving"),
    ] {
        let said = refusal(hopperq().args(words.split(' ')).env("HOPPERQ_PORT", "0").current_dir(&scratch));
        assert!(said.contains(answer) && said.lines().count() == 1, "{words}: {said}");
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
