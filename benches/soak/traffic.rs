//! One round of every feature, and the books that show whether anything was lost.

use std::collections::{BTreeMap, VecDeque};

use hopperq_client::Connection;

use crate::links::{Links, Result, ask, line};

const BATCH: usize = 50;
/// How many messages wait in the busy queue and in the one that pins old segments, and items in the filter.
const BACKLOG: usize = 5000;
const OLD_MESSAGES: usize = 400;
const FILTER_ITEMS: usize = 300;

#[derive(Default)]
pub struct Traffic {
    /// The messages whose removal no reply has confirmed.
    outstanding: BTreeMap<u64, Stage>,
    last_number: u64,
    rounds: u64,
    in_filter: VecDeque<u64>,
    last_post: Option<u64>,
    pub acknowledged: u64,
    pub repeated: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Sent,
    Acknowledged,
    Delivered,
}

fn body(number: u64) -> String {
    let repeats = if number.is_multiple_of(500) { 5000 } else { number as usize % 60 + 1 };
    format!("{number:09}.").repeat(repeats)
}

impl Traffic {
    pub fn round(&mut self, links: &mut Links) -> Result<()> {
        self.rounds += 1;
        self.push(&mut links.plain, "busy", "", BATCH)?;
        self.pop_down_to(&mut links.secure, "busy", BACKLOG)?;
        self.push(&mut links.secure, "old", "", 1)?;
        self.pop_down_to(&mut links.plain, "old", OLD_MESSAGES)?;
        self.work(&mut links.plain)?;
        self.filter(&mut links.secure)?;
        self.stream(links)?;
        hand_off(links, self.rounds)?;
        self.pass_through(links)
    }

    /// Takes out every message, and finds that none is missing.
    pub fn drain(&mut self, links: &mut Links) -> Result<()> {
        for queue in ["busy", "old", "jobs", "jobs.dead"] {
            ask(&mut links.plain, &format!("USE {queue}"))?;
            let is_idle =
                |stats: String| ["leased", "delayed"].iter().all(|it| stats.contains(&format!("\"{it}\":0")));
            while !is_idle(ask(&mut links.plain, "STATS")?) {
                std::thread::sleep(crate::ROUND);
            }
            self.pop_down_to(&mut links.plain, queue, 0)?;
        }
        self.outstanding.retain(|_, stage| *stage == Stage::Acknowledged);
        assert!(self.outstanding.is_empty(), "lost: {:?}", self.outstanding.keys());
        Ok(())
    }

    fn push(&mut self, connection: &mut Connection, queue: &str, options: &str, count: usize) -> Result<()> {
        ask(connection, &format!("USE {queue}"))?;
        let numbers = self.last_number + 1..=self.last_number + count as u64;
        self.last_number = *numbers.end();
        for number in numbers.clone() {
            let body = body(number);
            self.outstanding.insert(number, Stage::Sent);
            connection.send_with_body(format_args!("SEND {} {options}", body.len()), body.as_bytes())?;
        }
        for number in numbers {
            line(connection)?;
            self.outstanding.insert(number, Stage::Acknowledged);
            self.acknowledged += 1;
        }
        Ok(())
    }

    fn identify(&self, received: &str) -> u64 {
        let number = received[..9].parse().unwrap();
        assert!(received == body(number), "message {number} is garbled");
        assert!(self.outstanding.contains_key(&number), "message {number} is back after its removal");
        number
    }

    fn deliver(&mut self, received: &str) -> u64 {
        let number = self.identify(received);
        self.repeated +=
            u64::from(self.outstanding.insert(number, Stage::Delivered) == Some(Stage::Delivered));
        number
    }

    fn pop_down_to(&mut self, connection: &mut Connection, queue: &str, length: usize) -> Result<()> {
        ask(connection, &format!("USE {queue}"))?;
        let count = ask(connection, "LEN")?.parse::<usize>()?.saturating_sub(length);
        (0..count).try_for_each(|_| connection.send("POP"))?;
        let numbers = (0..count).map(|_| Ok(self.deliver(&line(connection)?))).collect::<Result<Vec<_>>>()?;
        assert!(queue.starts_with("jobs") || numbers.is_sorted(), "out of order: {numbers:?}");
        ask(connection, "PING")?;
        numbers.iter().for_each(|number| _ = self.outstanding.remove(number));
        Ok(())
    }

    /// Jobs with priorities and delays, which are done, retried or left until their lease runs out.
    fn work(&mut self, connection: &mut Connection) -> Result<()> {
        self.push(
            connection,
            "jobs",
            &format!("priority={} delay={}ms", self.rounds % 3, self.rounds % 200),
            2,
        )?;
        ask(connection, "SETTINGS max_attempts=2")?;
        for _ in 0..4 {
            let head = ask(connection, "TAKE lease=2")?;
            let Some(receipt) = head.split(' ').find_map(|word| word.strip_prefix("receipt=")) else { break };
            let received = line(connection)?;
            match self.identify(&received) % 8 {
                0 => {}
                1 | 2 => _ = ask(connection, &format!("RETRY {receipt} delay=50ms"))?,
                _ => {
                    let number = self.deliver(&received);
                    if ask(connection, &format!("DONE {receipt}"))? == "ACK" {
                        self.outstanding.remove(&number);
                    }
                }
            }
        }
        self.pop_down_to(connection, "jobs.dead", 0)
    }

    fn filter(&mut self, connection: &mut Connection) -> Result<()> {
        ask(connection, "BLOOM_USE seen capacity=10000")?;
        ask(connection, &format!("BLOOM_ADD {}", self.rounds))?;
        self.in_filter.push_back(self.rounds);
        if self.in_filter.len() > FILTER_ITEMS {
            let oldest = self.in_filter.pop_front().unwrap();
            assert_eq!(ask(connection, &format!("BLOOM_DELETE {oldest}"))?, "1", "the filter lost {oldest}");
        }
        Ok(())
    }

    fn stream(&mut self, links: &Links) -> Result<()> {
        let _reader = links.begin_http("GET /stream/readings?streaming=1", "")?;
        let latest = links.http("GET /stream/readings?latest=2", "")?;
        let has = |round| latest.contains(&format!("\"round\":[\"{round}\"]"));
        assert!(self.last_post.take().is_none_or(has), "the stream lost a post: {latest}");
        links.http("POST /stream/readings", &format!("round={}", self.rounds))?;
        self.last_post = Some(self.rounds);
        links.http(&format!("POST /stream/{}", self.rounds), "soon=expired").map(drop)
    }

    /// Names that are used once, and what an operator does.
    fn pass_through(&self, links: &mut Links) -> Result<()> {
        let round = self.rounds;
        links.http(
            "POST /items",
            &format!(r#"[{{"key":{round},"value":"v"}},{{"key":"hot","priority":1}}]"#),
        )?;
        links.http("GET /queue/items?format=json&max=10", "")?;
        links.http(&format!("POST /queue/q{round}/queue/fleeting?ttl=1&dedup={}", round % 50), "x")?;
        links.http(&format!("DELETE /queue/q{round}"), "")?;
        if round.is_multiple_of(50) {
            links.http("GET /metrics", "")?;
        }
        if round.is_multiple_of(2000) {
            ask(&mut links.plain, "SAVE")?;
        }
        Ok(())
    }
}

fn hand_off(Links { plain, secure, .. }: &mut Links, round: u64) -> Result<()> {
    ask(plain, "SUBSCRIBE echo")?;
    secure.send(format_args!("CALL echo {round}"))?;
    secure.flush();
    let (job, body) = (line(plain)?, line(plain)?);
    ask(plain, &format!("REPLY {} {body}", job.split(' ').nth(1).unwrap()))?;
    assert_eq!(line(secure)?, round.to_string());
    Ok(())
}
