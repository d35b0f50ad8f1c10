//! How each server is asked to do each kind of work, and what it must answer.

use std::time::Duration;

use crate::servers::Kind::{self, *};
use crate::template::{MOST_KEYS, Reply, Request, written_bytes};

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Ping,
    Push,
    Pop,
    WaitingPop,
    PushThenPop,
    /// Push then pop, spread over this many queues.
    Spread(u64),
    /// One message for each of this many queues.
    PushToEach(u64),
    Delay(Duration),
    /// A push to wherever `LeaseThenDone` takes from.
    PushJob,
    Lease,
    LeaseThenDone,
    HttpPush,
    HttpPushAndClose,
    HttpPop,
    HttpWaitingPop,
    HttpLeaseThenDone,
    /// Items with this many distinct keys.
    PriorityPost(u64),
    PriorityPop,
    StreamPost,
    /// Posts to this many streams in turn.
    StreamPostToEach(u64),
    /// Reads the newest message that a stream has kept.
    StreamLatest,
    StreamRead,
    BloomAdd,
    HttpBloomAdd,
    /// Checks the first so many items that `BloomAdd` added.
    BloomCheck(u64),
    HttpBloomCheck(u64),
    Call,
    HttpCall,
    Serve,
}

pub struct Exchange {
    pub request: Request,
    pub reply: Reply,
}

/// What one connection says and hears.
pub struct Script {
    body_bytes: usize,
    /// Said once, before the clock starts.
    pub greeting: Option<Exchange>,
    /// One operation. Each step is sent when the one before it has been answered.
    pub steps: Vec<Exchange>,
    /// What the server may send unasked (`reply`), and the answer to it (`request`).
    pub unasked: Vec<Exchange>,
    pub keys: u64,
}

impl Script {
    fn exchange(&self, request: &str, reply: &str) -> Exchange {
        let sized = |template: &str| template.replace("<length>", &self.body_bytes.to_string());
        Exchange {
            request: Request::new(&sized(request), self.body_bytes),
            reply: Reply::new(&sized(reply), self.body_bytes),
        }
    }

    fn greet(mut self, request: &str, reply: &str) -> Self {
        self.greeting = Some(self.exchange(request, reply));
        self
    }

    fn ask(mut self, request: &str, reply: &str) -> Self {
        self.steps.push(self.exchange(request, reply));
        self
    }

    fn on(mut self, heard: &str, answer: &str) -> Self {
        self.unasked.push(self.exchange(answer, heard));
        self
    }

    fn keys(self, keys: u64) -> Self {
        Self { keys, ..self }
    }

    fn redis(self, command: &str, reply: &str) -> Self {
        let request = redis_command(command, self.body_bytes);
        self.ask(&request, reply)
    }

    fn get(self, path: &str, content: &str) -> Self {
        self.ask(&format!("GET {path} HTTP/1.1\r\n{HOST}\r\n"), &format!("{OK}{content}"))
    }

    fn post(self, path: &str, headers: &str, content: &str, reply: &str) -> Self {
        let length = written_bytes(content, self.body_bytes);
        let head = format!("POST {path} HTTP/1.1\r\n{HOST}{headers}Content-Length: {length}\r\n\r\n");
        self.ask(&(head + content), reply)
    }

    fn nats(self, subscription: &str) -> Self {
        let hello = format!("CONNECT {{\"verbose\":false}}\r\nSUB {subscription} 1\r\nPING\r\n");
        self.greet(&hello, "INFO <any>\r\nPONG\r\n").on("PING\r\n", "PONG\r\n")
    }
}

pub fn redis_command(command: &str, body_bytes: usize) -> String {
    let bulk = |word| match word {
        "<token>" => "$<token_length>\r\n<token>\r\n".to_owned(),
        _ => format!("${}\r\n{word}\r\n", written_bytes(word, body_bytes)),
    };
    format!("*{}\r\n{}", command.split(' ').count(), command.split(' ').map(bulk).collect::<String>())
}

const HOST: &str = "Host: localhost\r\n";
const CLOSE: &str = "Connection: close\r\n";
const OK: &str = "HTTP/1.1 200 <any>\r\n\r\n";
const SUCCESS: &str = r#"{"message":"success"}"#;
const MESSAGE: &str = "MSG <number> <length> receipt=<token> <any>\n<taken>\n";
const STREAM_VALUES: &str = r#"{"a":["<new>"]}"#;
const STREAM_POSTED: &str = r#"{"status":"success"<any>["<echo>"]}}}"#;
const AS_JSON: &str = "Accept: text/json\r\n";
const PUBLISHED: &str = "HTTP/1.1 20<any>\r\n\r\n{\"messages\": <any>}";
const STREAM_ENTRY: &str =
    "*1\r\n*2\r\n$1\r\ns\r\n*1\r\n*2\r\n$<number>\r\n<token>\r\n*2\r\n$1\r\nb\r\n$<length>\r\n<taken>\r\n";

pub fn script(kind: Kind, work: Work, body_bytes: usize) -> Script {
    use Work::*;
    let script = Script { body_bytes, greeting: None, steps: vec![], unasked: vec![], keys: MOST_KEYS };
    let ok = |content: &str| format!("{OK}{content}");
    match (kind, work) {
        (Hopperq, Ping) => script.ask("PING\n", "PONG\n"),
        (Hopperq | Bare | BareFresh, Push | PushJob) => script.ask("PUSH <new>\n", "ACK\n"),
        (Hopperq | Bare, Pop) => script.ask("POP\n", "<taken>\n"),
        (Hopperq, WaitingPop) => script.ask("POP 600\n", "<taken>\n"),
        (Hopperq, PushThenPop) => script.ask("PUSH <new>\n", "ACK\n").ask("POP\n", "<taken>\n"),
        (Hopperq, PushToEach(queues)) => script.keys(queues).ask("USE q<key>\nPUSH <new>\n", "ACK\nACK\n"),
        (Hopperq, Spread(queues)) => {
            self::script(kind, PushToEach(queues), body_bytes).ask("USE q<key>\nPOP\n", "ACK\n<taken>\n")
        }
        (Hopperq, Delay(delay)) => {
            script.ask(&format!("SEND <length> delay={}ms\n<new>\n", delay.as_millis()), "ACK <number>\n")
        }
        (Hopperq, Lease) => script.ask("TAKE lease=600\n", MESSAGE),
        (Hopperq, LeaseThenDone) => script.ask("TAKE\n", MESSAGE).ask("DONE <token>\n", "ACK\n"),
        (Hopperq, HttpPush) => script.post("/queue/default", "", "<new>", &ok("Posted")),
        (Hopperq, HttpPushAndClose) => script.post("/queue/default", CLOSE, "<new>", &ok("Posted")),
        (Hopperq, HttpPop) => script.get("/queue/default", "<taken>"),
        (Hopperq, HttpWaitingPop) => script.get("/queue/default?wait=600", "<taken>"),
        (Hopperq, HttpLeaseThenDone) => script
            .ask(
                &format!("GET /queue/default?lease=30 HTTP/1.1\r\n{HOST}\r\n"),
                "HTTP/1.1 200 <any>X-Receipt: <token>\r\n<any>\r\n\r\n<taken>",
            )
            .get("/queue/default/done/<token>", SUCCESS),
        (Hopperq, PriorityPost(keys)) => {
            let item = r#"{"key":<key>,"priority":<scattered>,"value":"<new>"}"#;
            script.keys(keys).post("/items", "", item, &ok(SUCCESS))
        }
        (Hopperq, PriorityPop) => {
            script.get("/items", r#"{"key":<number>,"priority":<number>,"value":"<taken>"}"#)
        }
        (Hopperq, StreamPost) => script.post("/stream/s/", "", STREAM_VALUES, &ok(STREAM_POSTED)),
        (Hopperq, StreamPostToEach(streams)) => {
            script.keys(streams).post("/stream/s<key>/", "", STREAM_VALUES, &ok(STREAM_POSTED))
        }
        (Hopperq, StreamLatest) => script.get("/stream/s/?latest=1", r#"{"messages":[<any>["<body>"]}}]}"#),
        (Hopperq | Nchan, StreamRead) => script
            .greet(
                &format!("GET /stream/s/?streaming=1 HTTP/1.1\r\n{HOST}Accept: text/event-stream\r\n\r\n"),
                OK,
            )
            .on(r#"<any>"a":["<next>"]"#, ""),
        (Hopperq, BloomAdd) => script.ask("BLOOM_ADD item:<key>\n", "<bit>\n"),
        (Hopperq, HttpBloomAdd) => script.post("/bloom/default/item:<key>", "", "", &ok("<bit>")),
        (Hopperq, BloomCheck(items)) => script.keys(items).ask("BLOOM_CHECK item:<key>\n", "1\n"),
        (Hopperq, HttpBloomCheck(items)) => script.keys(items).get("/bloom/default/item:<key>", "1"),
        (Hopperq, Call) => script.ask("CALL work <new>\n", "<echo>\n"),
        (Hopperq, HttpCall) => script.post("/call/work", "", "<new>", &ok("<echo>")),
        (Hopperq, Serve) => script
            .greet("SUBSCRIBE work window=64\n", "ACK\n")
            .on("JOB <token> <length> <any>\n<body>\n", "REPLY <token> <body>\n")
            .on("ACK\n", ""),

        // It knows only lines, and any but POP gets ACK.
        (Bare, HttpPush) => self::script(kind, Push, body_bytes),
        (Bare, HttpPop) => self::script(kind, Pop, body_bytes),
        (Bare, LeaseThenDone) => script.ask("POP\n", "<taken>\n").ask("DONE <key>\n", "ACK\n"),
        (Bare, BloomAdd) => script.ask("BLOOM_ADD item:<key>\n", "ACK\n"),

        (Redis | Valkey, Ping) => script.redis("PING", "+PONG\r\n"),
        (Redis | Valkey, Push) => script.redis("RPUSH q <new>", ":<number>\r\n"),
        (Redis | Valkey, Pop) => script.redis("LPOP q", "$<length>\r\n<taken>\r\n"),
        (Redis | Valkey, PushToEach(queues)) => {
            script.keys(queues).redis("RPUSH q<key> <new>", ":<number>\r\n")
        }
        (Redis | Valkey, Spread(queues)) => self::script(kind, PushToEach(queues), body_bytes)
            .redis("LPOP q<key>", "$<length>\r\n<taken>\r\n"),
        (Redis | Valkey, WaitingPop) => {
            script.redis("BLPOP q 600", "*2\r\n$1\r\nq\r\n$<length>\r\n<taken>\r\n")
        }
        (Redis | Valkey, PushJob) => script.redis("XADD s * b <new>", "$<number>\r\n<number>-<number>\r\n"),
        (Redis | Valkey, LeaseThenDone) => script
            // Only the first connection creates the group. The others are told that it exists.
            .greet("XGROUP CREATE s g 0\r\n", "<any>\r\n")
            .redis("XREADGROUP GROUP g c<client> COUNT 1 STREAMS s >", STREAM_ENTRY)
            .redis("XACK s g <token>", ":1\r\n"),
        (Redis | Valkey, BloomAdd) => script.redis("SADD f item:<key>", ":1\r\n"),
        (Redis | Valkey, BloomCheck(items)) => script.keys(items).redis("SISMEMBER f item:<key>", ":1\r\n"),

        (Beanstalkd, Push | PushJob) => {
            script.ask("put 0 0 600 <length>\r\n<new>\r\n", "INSERTED <number>\r\n")
        }
        (Beanstalkd, Pop | WaitingPop | LeaseThenDone) => script
            .ask("reserve\r\n", "RESERVED <token> <length>\r\n<taken>\r\n")
            .ask("delete <token>\r\n", "DELETED\r\n"),

        (Nchan, Push | HttpPush) => script.post("/publish/queue", AS_JSON, "<new>", PUBLISHED),
        (Nchan, HttpPushAndClose) => {
            script.post("/publish/queue", &[AS_JSON, CLOSE].concat(), "<new>", PUBLISHED)
        }
        // nchan has no pop: this reads the oldest message and leaves it there.
        (Nchan, HttpPop | HttpWaitingPop) => script.get("/queue", "<body>"),
        (Nchan, StreamPost) => script.post("/publish/stream", AS_JSON, STREAM_VALUES, PUBLISHED),

        (Nats, Push) => script.nats("inbox.<client>").ask(
            "PUB q inbox.<client> <length>\r\n<new>\r\n",
            "MSG inbox.<number> 1 <any>\r\n{\"stream\":\"q\",<any>\"seq\":<number>}\r\n",
        ),
        (Nats, Call) => script.nats("inbox.<client>").ask(
            "PUB work inbox.<client> <length>\r\n<new>\r\n",
            "MSG inbox.<number> 1 <length>\r\n<echo>\r\n",
        ),
        (Nats, Serve) => script
            .nats("work workers")
            .on("MSG work 1 <token> <length>\r\n<body>\r\n", "PUB <token> <length>\r\n<body>\r\n"),

        _ => panic!("{kind:?} has no script for {work:?}"),
    }
}
