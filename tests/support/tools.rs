//! Running the commands that work on a data directory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use super::hopperq;

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub output: String,
    pub errors: String,
}

/// Runs `hopperq WORDS --data-dir DIRECTORY`.
pub fn tool(words: &str, directory: &Path, input: impl AsRef<[u8]>) -> Ran {
    let mut command = hopperq();
    command.args(words.split(' ')).arg("--data-dir").arg(directory);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A refusal may come before all of it is read.
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let ran = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: ran.status.code().unwrap(), output: text(ran.stdout), errors: text(ran.stderr) }
}

impl Ran {
    /// Its output. It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.status, self.errors.as_str()), (0, ""), "{}", self.output);
        self.output
    }

    /// It must have failed with status 2, saying this.
    #[track_caller]
    pub fn refused(self, words: &str) {
        assert!(self.status == 2 && self.errors.contains(words), "wanted {words:?} from {self:?}");
    }
}

/// The contents of a directory's plain files, by name.
pub fn files(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = directory.read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap()))
        .collect()
}

/// The text bodies in a dump, in order.
pub fn bodies(dump: &str) -> Vec<String> {
    let lines = dump.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    lines.filter_map(|line| Some(line["body"].as_str()?.to_owned())).collect()
}
