use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Response, Wire, eventually};

pub fn hopperq() -> Command {
    Command::new(env!("CARGO_BIN_EXE_hopperq"))
}

/// Runs a command that must fail with status 2, and gives its standard error.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains("listening on") {
            child.kill().unwrap();
        }
        said += &(line + "\n");
    }
    assert_eq!(child.wait().unwrap().code(), Some(2), "{said}");
    said
}

/// A server process with a data directory of its own. It is killed when dropped.
pub struct Server {
    pub port: u16,
    /// Used by the next start.
    pub arguments: Vec<String>,
    pub data_dir: PathBuf,
    /// Holds the data directory, and any other file that a test needs.
    pub scratch: TempDir,
    command: Box<dyn Fn() -> Command + Send + Sync>,
    running: Option<(Child, JoinHandle<()>)>,
    log: Arc<Mutex<String>>,
}

impl Server {
    pub fn start() -> Server {
        Server::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Server {
        let mut server = Server::prepare(hopperq, arguments);
        server.restart();
        server
    }

    pub fn with_tokens(lines: &str) -> Server {
        let mut server = Server::prepare_with_tokens(lines);
        server.restart();
        server
    }

    /// The lines go in the file `tokens` in `scratch`.
    pub fn prepare_with_tokens(lines: impl AsRef<[u8]>) -> Server {
        let mut server = Server::prepare(hopperq, &[]);
        let path = server.scratch.path().join("tokens");
        std::fs::write(&path, lines).unwrap();
        server.arguments = vec!["--tokens".into(), path.display().to_string()];
        server
    }

    /// A server that [`Server::restart`] will start. `command` may set variables, or wrap the program in another.
    pub fn prepare(command: impl Fn() -> Command + Send + Sync + 'static, arguments: &[&str]) -> Server {
        let scratch = TempDir::new().unwrap();
        Server {
            port: 0,
            arguments: arguments.iter().map(|it| it.to_string()).collect(),
            data_dir: scratch.path().join("data"),
            scratch,
            command: Box::new(command),
            running: None,
            log: Arc::default(),
        }
    }

    /// The command that would start it.
    pub fn command(&self) -> Command {
        let mut command = (self.command)();
        command.args(["--port", &self.port.to_string(), "--data-dir"]).arg(&self.data_dir);
        command.args(&self.arguments);
        command
    }

    /// Kills it if it runs, and starts it on the same directory and port.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        // While it was down, another test's socket may have borrowed the port.
        eventually("the port is free again", || {
            let has_started = self.try_start();
            assert!(has_started || self.log().contains("already in use"), "{}", self.log());
            has_started
        });
    }

    fn try_start(&mut self) -> bool {
        let mut child = self.command().stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        self.log = Arc::default();
        let log = Arc::clone(&self.log);
        let record = move |line: &String| *log.lock().unwrap() += &format!("{line}\n");
        let Some(ready) = lines.by_ref().inspect(&record).find(|line| line.contains("listening on")) else {
            child.wait().unwrap();
            return false;
        };
        self.port = ready.rsplit(':').next().unwrap().parse().unwrap();
        self.running = Some((child, std::thread::spawn(move || lines.for_each(|line| record(&line)))));
        true
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some((mut child, _)) = self.running.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// SIGTERM, after which it must exit 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success(), "{}", self.log());
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the server exits", || self.running.as_mut().unwrap().0.try_wait().unwrap().is_some());
        let (mut child, logger) = self.running.take().unwrap();
        logger.join().unwrap();
        child.wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.running.as_ref().expect("a running server").0.id()
    }

    /// Its standard error since the last start.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn disk_bytes(&self) -> u64 {
        let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
        std::fs::read_dir(&self.data_dir).unwrap().map(|entry| size(&entry.unwrap().path())).sum()
    }

    pub fn connect(&self) -> Wire {
        Wire::connect(self.port)
    }

    /// Sends the bytes on a new connection, half-closes, and gives all that comes back.
    pub fn exchange(&self, input: impl AsRef<[u8]> + Sync) -> String {
        self.connect().exchange(input)
    }

    /// Sends a GET that waits, and returns once the server has begun it.
    #[track_caller]
    pub fn begin_get(&self, target: &str) -> Wire {
        let mut wire = self.connect();
        wire.send(format!("GET /health HTTP/1.1\r\n\r\nGET {target} HTTP/1.1\r\n\r\n"));
        assert_eq!(wire.response().status, 200);
        wire
    }

    /// One HTTP request on a new connection.
    pub fn http(&self, method: &str, target: &str, body: impl AsRef<[u8]>) -> Response {
        self.connect().http(method, target, &[], body)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the log of the server on port {}:\n{}", self.port, self.log());
        }
    }
}
