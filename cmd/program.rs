//! Running `--exec PROGRAM` on one message.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::arguments::Arguments;
use crate::failure::Result;
use crate::input::LARGEST_BYTES;
use crate::{stop, terminal};

pub struct Program {
    script: OsString,
    keeps_output: bool,
}

pub struct Finished {
    pub status: ExitStatus,
    pub output: Vec<u8>,
}

impl Program {
    /// Unless it `keeps_output`, the program prints where cmd does.
    pub fn new(arguments: &Arguments, keeps_output: bool) -> Result<Self> {
        // An empty script succeeds, which would complete every message unhandled.
        match arguments.os_string("exec") {
            Some(script) if !script.as_encoded_bytes().trim_ascii().is_empty() => {
                Ok(Self { script, keeps_output })
            }
            _ => Err("give a program to run, as in --exec 'tr a-z A-Z'".into()),
        }
    }

    /// Runs the program to its end.
    pub fn run(&self, input: &[u8], variables: &[(&str, String)]) -> Result<Finished> {
        let finished = self.start(input, variables).and_then(supervise);
        Ok(finished.map_err(|cause| format!("cannot run the program with sh: {cause}"))?)
    }

    fn start(&self, input: &[u8], variables: &[(&str, String)]) -> io::Result<Child> {
        // Through a pipe, a program that outlived cmd would take half a message for all of it.
        let stdin = File::from(memfd_create("message", MemfdFlags::CLOEXEC)?);
        stdin.write_all_at(input, 0)?;
        Command::new("/bin/sh")
            .arg("-c")
            .arg(&self.script)
            .envs(variables.iter().map(|(name, value)| (name, value)))
            .stdin(stdin)
            .stdout(if self.keeps_output { Stdio::piped() } else { Stdio::inherit() })
            // Out of reach of the terminal's Ctrl-C, so that it can finish.
            .process_group(0)
            .spawn()
    }
}

fn supervise(child: Child) -> io::Result<Finished> {
    static ANNOUNCE_STOP: Once = Once::new();
    let group = Pid::from_child(&child);
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || sender.send(finish(child)))?;
    loop {
        match receiver.recv_timeout(stop::TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            finished => return finished.expect("the thread answers before it ends"),
        }
        match stop::signal_count() {
            0 => {}
            1 => ANNOUNCE_STOP
                .call_once(|| terminal::note("finishing what is running; interrupt again to end it")),
            // These fail only if it has just ended.
            2 => _ = kill_process_group(group, Signal::TERM),
            _ => _ = kill_process_group(group, Signal::KILL),
        }
    }
}

fn finish(mut child: Child) -> io::Result<Finished> {
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(LARGEST_BYTES as u64 + 1).read_to_end(&mut output)?;
    }
    Ok(Finished { status: child.wait()?, output })
}
