//! Starting and stopping the servers, each on a free loopback port with a directory of its own.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::Result;
use crate::bodies::{LARGEST_BYTES, Ledger};
use crate::connection::PATIENCE;
use crate::console::Console;

/// Under `target/`, because the system's temporary directory may be in memory, where a sync is free.
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
static CLUSTER_SECRET: LazyLock<String> =
    LazyLock::new(|| format!("{:032x}", RandomState::new().hash_one(0)));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Hopperq,
    Bare,
    BareFresh,
    Redis,
    Valkey,
    Beanstalkd,
    Nchan,
    Nats,
}
use Kind::*;

impl Kind {
    pub const ALL: [Self; 8] = [Hopperq, Bare, BareFresh, Redis, Valkey, Beanstalkd, Nchan, Nats];

    pub fn name(self) -> &'static str {
        match self {
            Hopperq => "hopperq",
            Bare => "bare",
            BareFresh => "bare-fresh",
            Redis => "redis",
            Valkey => "valkey",
            Beanstalkd => "beanstalkd",
            Nchan => "nchan",
            Nats => "nats",
        }
    }

    pub fn program(self) -> PathBuf {
        match self {
            Hopperq => env::var_os("COMPARE_HOPPERQ").map_or(env!("CARGO_BIN_EXE_hopperq").into(), |path| {
                std::path::absolute(path).expect("COMPARE_HOPPERQ is a path")
            }),
            Bare | BareFresh => env::current_exe().expect("this program has a path"),
            Redis => "redis-server".into(),
            Valkey => "valkey-server".into(),
            Beanstalkd => "beanstalkd".into(),
            Nchan => "nginx".into(),
            Nats => "nats-server".into(),
        }
    }

    /// The first line of what the server says about itself, or `None` if it is not installed.
    pub fn version(self) -> Option<String> {
        let flag = match self {
            Bare => return Some("reads, overwrites written blocks, syncs and answers".into()),
            BareFresh => return Some("the same on blocks that were allocated but never written".into()),
            Hopperq => "--version",
            Nchan => nchan_directory().map(|_| "-v")?,
            _ => "-v",
        };
        Some(printed(Command::new(self.program()).arg(flag))?.lines().next().unwrap_or_default().into())
    }

    fn arguments(self, port: u16) -> String {
        match self {
            Hopperq => format!("--port {port} --data-dir data"),
            Bare => format!("--bare-loop {port} written"),
            BareFresh => format!("--bare-loop {port} fresh"),
            // The doubled space is the empty value that turns off snapshots beside the log.
            Redis | Valkey => format!(
                "--bind 127.0.0.1 --port {port} --save  --appendonly yes --appendfsync always \
                 --maxclients 16384 --tcp-backlog 4096"
            ),
            Beanstalkd => format!("-l 127.0.0.1 -p {port} -b . -f 0 -z {LARGEST_BYTES}"),
            Nchan => "-p . -c nginx.conf -e stderr".into(),
            Nats => format!("--addr 127.0.0.1 --port {port}"),
        }
    }
}

fn printed(command: &mut Command) -> Option<String> {
    let output = command.output().ok()?;
    Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn nchan_directory() -> Option<String> {
    let build = printed(Command::new(Nchan.program()).arg("-V"))?;
    let directory = build.split_whitespace().find_map(|word| word.strip_prefix("--modules-path="))?;
    Path::new(directory).join("ngx_nchan_module.so").exists().then(|| directory.into())
}

pub struct Server {
    pub kind: Kind,
    pub address: SocketAddr,
    pub ledger: Ledger,
    /// How long a timed measurement lasts.
    pub duration: Duration,
    /// How to connect, if the server speaks TLS.
    pub tls: Option<Arc<ClientConfig>>,
    /// Arguments beyond the usual ones.
    options: String,
    process: Child,
    directory: TempDir,
}

impl Server {
    pub fn start(kind: Kind, duration: Duration) -> Result<Self> {
        Self::start_with(kind, duration, String::new())
    }

    pub fn start_with(kind: Kind, duration: Duration, options: String) -> Result<Self> {
        fs::create_dir_all(SCRATCH)?;
        // The last server's files were just deleted, and this one must not pay for that.
        rustix::fs::syncfs(File::open(SCRATCH)?)?;
        let directory = TempDir::with_prefix_in("compare-", SCRATCH)?;
        let address = free_address()?;
        if kind == Nchan {
            let configuration = include_str!("nginx.conf")
                .replace("MODULES", &nchan_directory().ok_or("nchan is not installed")?)
                .replace("PORT", &address.port().to_string());
            fs::write(directory.path().join("nginx.conf"), configuration)?;
        }
        let process = spawn(kind, address, &options, directory.path())?;
        let ledger = Ledger::default();
        let mut server = Self { kind, address, ledger, duration, tls: None, options, process, directory };
        server.await_listening()?;
        Ok(server)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Ends the server as `kill -9` does.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Starts a killed server on its old directory.
    pub fn revive(&mut self) -> Result<()> {
        self.process = spawn(self.kind, self.address, &self.options, self.directory.path())?;
        self.await_listening()
    }

    /// Restarts hopperq with a new certificate, which the generator trusts.
    pub fn switch_to_tls(&mut self) -> Result<()> {
        let identity = rcgen::generate_simple_self_signed([self.address.ip().to_string()])?;
        fs::write(self.directory().join("cert.pem"), identity.cert.pem())?;
        fs::write(self.directory().join("key.pem"), identity.signing_key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone())?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        self.tls = Some(config.with_root_certificates(roots).with_no_client_auth().into());
        self.options = "--tls-cert cert.pem --tls-key key.pem".into();
        self.kill()?;
        self.revive()
    }

    fn await_listening(&mut self) -> Result<()> {
        wait_until("the server listens", || match self.process.try_wait()? {
            None => Ok(TcpStream::connect(self.address).is_ok()),
            Some(status) => {
                Err(format!("{status}: {}", fs::read_to_string(self.directory.path().join("output"))?).into())
            }
        })
    }

    /// A size from the process's status: `VmRSS` is its resident memory, and `VmHWM` the peak of that.
    pub fn memory_bytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let kibibytes =
            line.and_then(|line| line.split_whitespace().nth(1)).ok_or("the server has exited")?;
        Ok(kibibytes.parse::<f64>()? * 1024.0)
    }

    pub fn connect(&self) -> Result<TcpStream> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    }

    pub fn console(&self) -> Result<Console> {
        Ok(Console::new(self.kind, self.connect()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Redis must be asked, or a child that is rewriting its log would run on into the next measurement.
        let signal = if matches!(self.kind, Redis | Valkey) { Signal::TERM } else { Signal::KILL };
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), signal);
            let _ = self.process.wait();
        }
    }
}

/// For servers that cannot be given port 0. It lies below the ports that the kernel gives to outgoing
/// connections, one of which could take it first.
pub fn free_address() -> Result<SocketAddr> {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let next = |_| TcpListener::bind(("127.0.0.1", 20_000 + TRIED.fetch_add(1, Relaxed) % 10_000)).ok();
    Ok((0..10_000).find_map(next).ok_or("no port is free")?.local_addr()?)
}

fn spawn(kind: Kind, address: SocketAddr, options: &str, directory: &Path) -> Result<Child> {
    let output = File::create(directory.join("output"))?;
    let mut command = Command::new(kind.program());
    command.args(kind.arguments(address.port()).split(' ')).args(options.split_whitespace());
    command.current_dir(directory).env("HOPPERQ_CLUSTER_SECRET", &*CLUSTER_SECRET);
    Ok(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?)
}

pub fn wait_until(event: &str, mut has_happened: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !has_happened()? {
        if started.elapsed() > 8 * PATIENCE {
            return Err(format!("gave up waiting until {event}").into());
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
