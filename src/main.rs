//! The hopperq program. This is the only place that names the built-in structures and routers.

use std::net::IpAddr;
use std::process::ExitCode;

use hopperq::router::bloom::Bloom;
use hopperq::router::door::Door;
use hopperq::router::filters::Filters;
use hopperq::router::handoff::Handoff;
use hopperq::router::http::{self, Group, Http};
use hopperq::router::lines::Lines;
use hopperq::router::mq::Mq;
use hopperq::router::queues::{self, Queues};
use hopperq::router::streams::{self, Streams};
use hopperq::router::units::parse_positive_duration;
use hopperq::{Arguments, Flag, Structures};

const FLAGS: &[Flag] = &[
    Flag { name: "max-queues", value: "N", help: "(1000000)" },
    Flag { name: "max-filters", value: "N", help: "(10000)" },
    Flag {
        name: "expire-idle",
        value: "TIME",
        help: "drop the messages of a queue unused for this long (never)",
    },
    Flag { name: "max-streams", value: "N", help: "(1000000)" },
    Flag { name: "stream-length", value: "N", help: "how many messages a stream keeps (100)" },
    Flag { name: "stream-ttl", value: "TIME", help: "how long a stream outlives its last post (5d)" },
    Flag { name: "allow-origin", value: "LIST", help: "sites whose pages may use the server; '*' is any" },
    Flag { name: "routers", value: "LIST", help: "which are on (mq,bloom,http)" },
];

const ROUTERS: [&str; 3] = ["mq", "bloom", "http"];

fn main() -> ExitCode {
    hopperq::run(FLAGS, |arguments| Ok((structures(arguments)?, handler(arguments)?)))
}

/// All of them, whichever routers are on, so that turning one off loses no data.
fn structures(arguments: &Arguments) -> Result<Structures, String> {
    let queues = queues::Config {
        max_queues: arguments.count("max-queues")?.unwrap_or(queues::Config::default().max_queues),
        expire_idle: arguments.parsed("expire-idle", parse_positive_duration)?,
    };
    let max_filters = arguments.count("max-filters")?.unwrap_or(Filters::DEFAULT_MAX_FILTERS);
    let default = streams::Config::default();
    let streams = streams::Config {
        length: arguments.count("stream-length")?.unwrap_or(default.length),
        ttl: arguments.parsed("stream-ttl", parse_positive_duration)?.unwrap_or(default.ttl),
        max_streams: arguments.count("max-streams")?.unwrap_or(default.max_streams),
    };
    Ok(Structures::default()
        .with(Queues::new(queues))
        .with(Filters::new(max_filters))
        .with(Streams::new(streams)))
}

fn handler(arguments: &Arguments) -> Result<Door, String> {
    let chosen = arguments.list("routers")?;
    if let Some(unknown) = chosen.iter().find(|name| !ROUTERS.contains(&name.as_str())) {
        return Err(format!("--routers: there is no router {unknown:?}; choose from {}", ROUTERS.join(", ")));
    }
    let is_on = |router: &str| chosen.is_empty() || chosen.iter().any(|name| name == router);
    let lines = Lines::default()
        .with_if(is_on("mq"), Mq::default())
        .with_if(is_on("mq"), Handoff::default())
        .with_if(is_on("bloom"), Bloom::default());
    let is_served = |group: &Group| match group {
        Group::Queues | Group::Calls => is_on("mq"),
        Group::Filters => is_on("bloom"),
        _ => true,
    };
    let http = http::Config {
        allowed_origins: arguments.list("allow-origin")?,
        open: arguments.switch("open")?,
        loopback_only: arguments.bind_addresses()?.iter().all(IpAddr::is_loopback),
        groups: Group::ALL.iter().copied().filter(is_served).collect(),
    };
    Ok(Door::new(lines, is_on("http").then(|| Http::new(http))))
}
