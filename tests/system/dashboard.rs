//! The dashboard, in a real browser.

use serde_json::json;

use crate::browser::Browser;
use crate::support::{Server, eventually, hopperq};

/// A valid name, which a page, a URL or a shell would each take for something else.
const MARKUP: &str = "<img src=x onerror=alert(1)>'$(id)\"?#%41&amp;";

fn open(server: &Server) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{}/", server.port));
    browser
}

#[track_caller]
fn is_intact(browser: &Browser) {
    assert_eq!(browser.evaluate("document.querySelectorAll('img, script').length"), 1);
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
fn it_shows_and_manages_everything_and_users_text_stays_text() {
    let server = Server::start();
    let mut wire = server.connect();
    let long_name = "w".repeat(255);
    wire.send(format!(
        "USE {long_name}\nPUSH a\nUSE {MARKUP}\nSETTINGS max_length=9\nPUSH </pre><script>alert(2)</script>\nPUSH b\n\
         BLOOM_USE <img>\nBLOOM_ADD a\nSUBSCRIBE <img>\nUSE {MARKUP}.dead\nPUSH failed\nUSE {MARKUP}\n"
    ));
    assert!((0..12).all(|_| !wire.line().starts_with("ERR")));
    let browser = open(&server);
    browser.shows("#selected", MARKUP);
    browser.shows("#messages", "</pre><script>alert(2)</script>");
    browser.shows("#filters", "<img>\t1\t");
    browser.shows("#topics", "<img>\t1\t0");
    assert_eq!((browser.text("#health"), browser.text("#cluster, #sign-in")), ("Healthy".into(), "".into()));

    browser.enter("#body", "<b>é</b>");
    browser.click("#push button");
    browser.shows("#messages", "<b>é</b>");
    browser.shows("#replay", "Replay 1 dead letter");
    browser.click("#replay");
    browser.shows("#messages", "failed");
    browser.shows("#history", "Depth 4");
    eventually("a rate is charted", || {
        browser
            .text("#history figure:last-child .axis")
            .split(['\n', ' '])
            .nth(2)
            .is_some_and(|peak| peak != "0")
    });

    let push = browser.text("#commands code").lines().next().unwrap().replace("curl", "curl --noproxy '*'");
    crate::support::succeed(std::process::Command::new("sh").args(["-c", &push]));
    browser.click("#purge");
    browser.click("#confirm button");
    assert_eq!(wire.ask("LEN"), "5");
    browser.click("#purge");
    browser.click("#confirmed");
    browser.shows("#messages-note", "It is empty");
    assert!(wire.ask("LEN") == "0" && wire.ask("SETTINGS").contains(r#""max_length":9"#));

    server.http("POST", "/stream/a%20key", r#"{"<img>":20.5,"word":"text","__proto__":1}"#);
    browser.enter("#stream-key", "a key\n");
    browser.shows("#plots", "<img> 20.5");
    server.http("POST", "/stream/a%20key", r#"{"<img>":-3}"#);
    browser.shows("#plots", "-3 to 20.5");
    assert!(!browser.text("#plots").contains("word"));

    browser.click("#queues tr:last-child button");
    browser.shows("#selected", &long_name);
    for width in [1280, 700, 360] {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.devtools("Emulation.setDeviceMetricsOverride", screen);
        assert!(
            browser.evaluate("document.documentElement.scrollWidth").as_u64().unwrap() <= width,
            "at {width}"
        );
    }

    // A browser would turn /queue/../peek into /peek, which pops from the queue of that name.
    server.exchange("USE peek\nPUSH kept\n");
    browser.enter("#match", "..\n");
    browser.shows("#messages-note", "a URL cannot hold");
    assert_eq!(server.exchange("USE peek\nLEN\n"), "ACK\n1\n");
    is_intact(&browser);
}

#[test]
fn it_asks_for_a_token_outlives_an_outage_and_shows_a_cluster() {
    let mut server = Server::prepare(hopperq, &[]);
    let tokens = server.scratch.path().join("tokens");
    std::fs::write(&tokens, "all admin\nreader read my-\n").unwrap();
    server.arguments = vec!["--tokens".into(), tokens.display().to_string()];
    server.restart();
    server.exchange("AUTH all\nUSE my-a\nPUSH mine\nUSE their-a\nPUSH theirs\n");
    let browser = open(&server);
    browser.shows("#health", "Locked");
    browser.enter("#token", "wrong\n");
    browser.shows("#sign-in-reason", "not known");
    browser.enter("#token", " reader \n");
    browser.shows("#messages", "mine");
    assert!(!browser.text("body").contains("their") && !browser.text("body").contains("reader"));
    browser.enter("#body", "a");
    browser.click("#push button");
    browser.shows("#outcome", "lacks the push right");

    let cluster = json!({"id": 2, "leader": 9_007_199_254_740_991_u64, "members": [
        {"id": 9_007_199_254_740_991_u64, "address": "a:1", "voter": true, "connected": true, "lag": 0},
        {"id": 2, "address": "<img>:1", "voter": false, "connected": false, "lag": null},
    ]});
    let source = format!(
        "{{ const real = fetch; fetch = (path, how) => path == 'cluster' ? Response.json({cluster}) : real(path, how) }}"
    );
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({ "source": source }));
    browser.enter("#token", "all\n");
    browser
        .shows("#members", "a:1 · 9007199254740991\tleader\tup\t0\n<img>:1 · 2 · this node\tlearner\tdown");
    browser.shows("#queues", "their-a");

    server.kill();
    browser.shows("#trouble", "does not answer");
    server.restart();
    browser.shows("#health", "Healthy");
    browser.click("#sign-out");
    browser.shows("#health", "Locked");
    assert!(!browser.text("body").contains("my-a"));
    is_intact(&browser);
}
