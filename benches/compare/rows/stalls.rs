//! The rows on how long one large request keeps another client waiting.

use super::*;

const FEW_MILLISECONDS: f64 = 0.005;

pub fn stalls() -> Vec<Row> {
    let about = |event: &str| format!("slowest PING during {event}");
    let during = |name, event, (supply, count): (Work, u64), request: fn() -> String, reply| {
        Row::new(name, about(event), &[], move |server| {
            fill(server, supply, count)?;
            request_stall(server, request(), reply)
        })
    };
    let nothing = (Push, 0);
    let once = [
        Row::new("stall-purge", about("PURGE; UNLINK, of 3 million"), &[Redis], |server| {
            purge_stall(server, 3 * MILLION)
        }),
        Row::new("stall-delays", about("a million delays coming due together"), &[], |server| {
            due_together_stall(server, MILLION)
        }),
        during("stall-snapshot", "SAVE of 10 million", (Push, 10 * MILLION), || "SAVE\n".into(), "ACK"),
        during("stall-move", "MOVE of 3 million", (Push, 3 * MILLION), || "MOVE b\n".into(), "ACK 3000000"),
        during(
            "stall-names",
            "QUEUES, of a million",
            (PushToEach(MILLION), MILLION),
            || "QUEUES\n".into(),
            "[\"q",
        ),
    ];
    let repeated = [
        during("stall-peek", "the largest LIST", (Push, 2000), || "LIST max=1000\n".into(), "{\"messages\""),
        during(
            "stall-filter",
            "a filter growing from 1,000 items to 500,000",
            nothing,
            growing_filter,
            "ACK\n1\n",
        ),
        during("stall-items", "a post of 70,000 items", nothing, many_items, OK),
        during("stall-copies", "a post of 1 MiB to 60 queues", nothing, many_copies, OK),
        during("stall-json", "a post of one item whose value is 500,000 numbers", nothing, dense_value, OK),
        Row::new("stall-readers", about("a post to 10,000 live readers"), &[], |server| {
            readers_stall(server, 10_000, http_post("/stream/s", "a=1"))
        }),
    ];
    let rows = once.map(Row::once).into_iter().chain(repeated);
    rows.map(|row| row.unit(Seconds).under(FEW_MILLISECONDS)).collect()
}

fn http_post(path: &str, body: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn growing_filter() -> String {
    let adds = (0..500_000).map(|number| format!("BLOOM_ADD {number}\n"));
    std::iter::once("BLOOM_USE f capacity=1000\n".into()).chain(adds).collect()
}

fn many_items() -> String {
    let items: Vec<_> = (0..70_000).map(|key| format!(r#"{{"key":{key}}}"#)).collect();
    http_post("/items", &format!("[{}]", items.join(",")))
}

fn many_copies() -> String {
    http_post(&(0..60).map(|name| format!("/queue/{name}")).collect::<String>(), &"x".repeat(1 << 20))
}

fn dense_value() -> String {
    http_post("/items", &format!(r#"{{"key":1,"value":[{}1]}}"#, "1,".repeat(499_999)))
}
