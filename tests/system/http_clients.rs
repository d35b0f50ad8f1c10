//! Real HTTP clients, with their own defaults.

use std::io::Read;
use std::process::Command;

use serde_json::json;

use crate::browser::Browser;
use crate::support::{PATIENCE, Server};

/// Runs a script that finds the server in `$PORT` and `$URL`, and gives its output.
#[track_caller]
fn run(server: &Server, interpreter: [&str; 2], script: &str) -> String {
    let output = Command::new("timeout")
        .arg(PATIENCE.as_secs().to_string())
        .args(interpreter)
        .arg(script)
        .env("PORT", server.port.to_string())
        .env("URL", format!("http://127.0.0.1:{}", server.port))
        .env("no_proxy", "127.0.0.1")
        .current_dir(server.scratch.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const SHELL: [&str; 2] = ["sh", "-ec"];

#[test]
fn curl() {
    let script = r#"
        curl -fsS -d 'a=1 & b+c 50%' $URL/queue/a; curl -fsS --http2 $URL/queue/a; echo
        head -c 1048576 /dev/urandom >sent
        curl -fsS -T - $URL/queue/a <sent; curl -fsS -0 $URL/queue/a | cmp - sent; echo
        echo >>sent; curl -sS -o /dev/null -w '%{http_code} %{size_upload}\n' --data-binary @sent $URL/queue/a
        curl -fsS -X POST -H 'Content-Type: application/json' -d '{"key":"item2","prority":50}' $URL/queueName
        curl -fsS -X GET $URL/queueName; echo
        curl -fsSg -X POST "$URL/stream/k/?t=21°C&j={\"a\":1}&p=50%" | grep -o '"values.*'
    "#;
    let expected = r#"Posteda=1 & b+c 50%
Posted
413 0
{"message":"success"}{"key":"item2","priority":50}
"values":{"j":["{\"a\":1}"],"p":["50%"],"t":["21°C"]}}}
"#;
    assert_eq!(run(&Server::start(), SHELL, script), expected);
}

#[test]
fn busybox_wget() {
    let script = r#"
        busybox wget -qO- "$URL/queue/a/push?body=door open"
        busybox wget -qO- --post-data 't=21 & 50%' $URL/queue/a
        for _ in 1 2; do echo; busybox wget -qO- "$URL/queue/a?wait=4"; done; echo
        busybox wget -qO- "$URL/queue/a?wait=0" 2>&1 | grep -o 404
        busybox wget -qO- --post-data t=21 $URL/stream/k/ | grep -o '"values.*'
    "#;
    let expected = "PostedPosted\ndoor open\nt=21 & 50%\n404\n\"values\":{\"t\":[\"21\"]}}}\n";
    assert_eq!(run(&Server::start(), SHELL, script), expected);
}

#[test]
fn netcat() {
    let script = r#"
        printf 'POST /queue/a HTTP/1.1\nContent-Length:2\n\n21\n' | nc -N 127.0.0.1 $PORT | tail -n 1
        printf 'GET /queue/a HTTP/1.0\r\n\r\n' | nc 127.0.0.1 $PORT | tail -n 1
        printf 'GET /queue/a HTTP/1.1\r\n\r\n' | busybox nc 127.0.0.1 $PORT | grep -o 404
    "#;
    assert_eq!(run(&Server::start(), SHELL, script), "Posted21404\n");
}

#[test]
fn python() {
    let script = r#"
import http.client, json, os
from urllib.request import urlopen
url = os.environ["URL"]
print(urlopen(url + "/queue/a", b"\xff\0").read(), urlopen(url + "/queue/a").read())
kept = http.client.HTTPConnection("127.0.0.1", int(os.environ["PORT"]))
for request in [("POST", "/a", iter([b'{"key"', b":1}"])), ("GET", "/a"), ("DELETE", "/a"), ("PUT", "/queue/a", bytes(2 << 20))]:
    kept.request(*request)
    response = kept.getresponse()
    print(response.status, response.read()[:12])
reader = urlopen(url + "/stream/k/?streaming=1")
urlopen(url + "/stream/k/", b"t=21")
print(json.loads(reader.readline())["values"])
"#;
    let expected = r#"b'Posted' b'\xff\x00'
200 b'{"message":"'
200 b'{"key":1,"pr'
204 b''
413 b'{"message":"'
{'t': ['21']}
"#;
    assert_eq!(run(&Server::start(), ["python3", "-c"], script), expected);
}

#[test]
fn node() {
    let script = r#"
        const http = require("node:http"), { once } = require("node:events"), url = process.env.URL;
        (async () => {
            const waiting = fetch(url + "/queue/a");
            const upload = http.request(url + "/queue/a", { method: "POST" }, (reply) => reply.resume());
            upload.write("in ");
            upload.end("chunks");
            console.log(await (await waiting).text());
            const [reader] = await once(http.get(url + "/stream/k/?streaming=1"), "response");
            await fetch(url + "/stream/k/", { method: "POST", body: JSON.stringify({ t: 21 }) });
            console.log(JSON.parse(await once(reader, "data")).values.t[0]);
            process.exit();
        })();
    "#;
    assert_eq!(run(&Server::start(), ["node", "-e"], script), "in chunks\n21\n");
}

/// The calls that SEMQ's gem makes for pop, push, clear and its list of queues.
#[test]
fn ruby_as_the_semq_client() {
    let script = r#"
        require "net/http"
        port, path = ENV["PORT"].to_i, "/queue/queuename"
        ask = ->(request) { Net::HTTP.start("127.0.0.1", port) { |http| http.request(request) } }
        waiting = Thread.new { ask.(Net::HTTP::Get.new(path)) }
        Net::HTTP.new("127.0.0.1", port).post(path, "Hello World!")
        replies = [waiting.value, ask.(Net::HTTP::Get.new("/queues")), ask.(Net::HTTP::Delete.new(path))]
        puts replies.grep(Net::HTTPSuccess).map(&:body)
    "#;
    assert_eq!(run(&Server::start(), ["ruby", "-e"], script), "Hello World!\n[\"queuename\"]\ndeleted\n");
}

/// Serves one page from another origin, for as long as the tests run.
fn serve_page(listener: std::net::TcpListener, page: String) {
    for mut stream in listener.incoming().flatten() {
        let reply = format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
        std::thread::spawn(move || {
            if stream.read(&mut [0; 8192]).is_ok() {
                _ = std::io::Write::write_all(&mut stream, reply.as_bytes());
            }
        });
    }
}

#[test]
fn chromium_follows_a_stream_across_a_crash_and_obeys_the_browser_rules() {
    let site = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", site.local_addr().unwrap());
    let (mut trusting, wary) = (Server::start_with(&["--allow-origin", &origin]), Server::start());
    let any = Server::start_with(&["--allow-origin", "*"]);
    wary.http("POST", "/queue/a", "kept");
    any.http("POST", "/queue/a", "by JSONP");
    let stored_page = "<script>fetch('/queue/ran/push?body=x')</script>";
    any.connect().http("POST", "/queue/page", &["Content-Type: text/html"], stored_page);

    let [to_trusting, to_wary, to_any] =
        [&trusting, &wary, &any].map(|it| format!("http://127.0.0.1:{}", it.port));
    let page = format!(
        r#"<script>
            const report = (body) => fetch("{to_trusting}/queue/report", {{ method: "PUT", body }});
        </script>
        <img src="{to_wary}/queue/a"><script src="{to_wary}/queue/a?jsonp=report"></script>
        <script src="{to_any}/queue/a?jsonp=seen.push" defer></script><iframe src="{to_any}/queue/page"></iframe>
        <script>
            const seen = [];
            onload = async () => {{
                await fetch("{to_wary}/queue/a", {{ method: "POST", mode: "no-cors", body: "forged" }});
                const events = new EventSource("{to_trusting}/stream/k/?streaming=1");
                events.addEventListener("open", () => report(seen.join()), {{ once: true }});
                events.onmessage = (event) => report(event.lastEventId + JSON.parse(event.data).values.t);
            }};
        </script>"#
    );
    std::thread::spawn(|| serve_page(site, page));
    let browser = Browser::start();
    browser.open(&origin);
    let report = |server: &Server| {
        let leased = server.http("GET", "/queue/report?wait=29&lease=1h", "");
        leased.text().to_owned()
    };

    assert_eq!(report(&trusting), "by JSONP");
    trusting.http("POST", "/stream/k", "t=live");
    assert_eq!(report(&trusting), "1live");
    trusting.restart();
    trusting.http("POST", "/stream/k", "t=missed");
    assert_eq!(report(&trusting), "2missed");

    assert_eq!(wary.exchange("USE a\nPOP\nPOP\n"), "ACK\nkept\n\n");
    assert_eq!(any.http("GET", "/queues", "").json(), json!(["a", "page"]));
    assert_eq!(any.http("GET", "/queue/page?wait=0", "").status, 404);
}
