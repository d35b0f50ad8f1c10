//! Reaching the server, at first and again after an outage.

use std::num::NonZeroU16;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hopperq_client::{BloomOptions, Client, Config, Tls};

use crate::arguments::{Arguments, COUNT};
use crate::failure::Result;
use crate::{stop, terminal};

fn config(arguments: &Arguments) -> Result<Config> {
    let defaults = Config::default();
    let timeout = arguments.duration("timeout")?.unwrap_or(defaults.timeout);
    if timeout.is_zero() {
        return Err("--timeout must be above 0".into());
    }
    Ok(Config {
        hosts: arguments.text("host")?.unwrap_or(defaults.hosts),
        port: arguments.number("port", "a port from 1 to 65535")?.map_or(defaults.port, NonZeroU16::get),
        // A token read from a file often brings its line ending along.
        token: arguments.read("token", |token| Ok(token.trim().to_owned()))?,
        tls: match arguments.os_string("ca") {
            Some(path) => Some(Tls::ca_file(path)?),
            None => arguments.has("tls").then(Tls::system_roots).transpose()?,
        },
        connect_timeout: timeout.min(defaults.connect_timeout),
        timeout,
    })
}

pub fn connect(arguments: &Arguments) -> Result<Client> {
    Ok(Client::open(config(arguments)?)?)
}

/// A node that is cut off from its cluster still takes connections, so of several hosts, one that is not is sought.
fn connect_to_stored_data(arguments: &Arguments) -> Result<Client> {
    let config = config(arguments)?;
    let other_hosts = config.hosts.matches(',').count();
    let mut client = Client::open(config)?;
    for _ in 0..other_hosts {
        // After an outage, the client's next call goes to the next host.
        if !client.ready_count().is_err_and(|error| error.is_outage()) {
            break;
        }
    }
    Ok(client)
}

/// Connects and selects the queue.
pub fn queue(arguments: &Arguments) -> Result<Client> {
    let name = arguments.text("queue")?;
    let mut client = connect_to_stored_data(arguments)?;
    if let Some(name) = name {
        client.use_queue(&name)?;
    }
    Ok(client)
}

/// Connects and selects the bloom filter.
pub fn filter(arguments: &Arguments) -> Result<Client> {
    let name = arguments.text("filter")?;
    let options = BloomOptions {
        capacity: arguments.number("capacity", COUNT)?,
        error_rate: arguments.number("error", "a rate such as 0.001")?,
    };
    let mut client = connect_to_stored_data(arguments)?;
    client.use_filter(name.as_deref().unwrap_or("default"), options)?;
    Ok(client)
}

/// Repeats `request` until the server is back or cmd is told to stop. Only for requests that do
/// no harm if they run twice: a receipt is good once, and an unseen lease runs out.
pub fn despite_outages<T>(
    mut request: impl FnMut() -> hopperq_client::Result<T>,
) -> hopperq_client::Result<T> {
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);
    // Shared by all jobs, so that an outage is reported once.
    static IS_OUT: AtomicBool = AtomicBool::new(false);
    let mut pause = Duration::from_millis(20);
    let mut has_failed = false;
    loop {
        match request() {
            Err(error) if error.is_outage() && !stop::is_requested() => {
                if !IS_OUT.swap(true, Relaxed) {
                    terminal::note(format_args!("{error}; trying again until the server is back"));
                }
                has_failed = true;
                std::thread::sleep(pause);
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            outcome => {
                if has_failed && !stop::is_requested() && IS_OUT.swap(false, Relaxed) {
                    terminal::note("the server is back");
                }
                return outcome;
            }
        }
    }
}
