//! What a running server uses, as the kernel reports it.

use std::fs;
use std::time::Duration;

use super::Server;

impl Server {
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Resident memory, without the pages of the program itself. A process that has died has none.
    pub fn memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        field.map_or(0, |kibibytes| kibibytes.trim().parse::<u64>().unwrap() << 10)
    }

    pub fn cpu_time(&self) -> Duration {
        let on_cpu = |thread: std::io::Result<fs::DirEntry>| {
            let stats = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            Duration::from_nanos(stats.split(' ').next().unwrap().parse().unwrap())
        };
        fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().map(on_cpu).sum()
    }
}
