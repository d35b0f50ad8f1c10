//! Turning routers off, and a server that someone else has built on the library.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::cluster::{Cluster, node};
use crate::support::tools::files;
use crate::support::{Server, eventually, hopperq, refusal};

/// `cargo test --test outside` builds no examples, so this does. After a plain `cargo test` it finds it fresh.
static COUNTER: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--example", "counter", "--message-format", "json"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Cargo sets these for a test, and a build script that watches them would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    messages.find_map(|message| Some(message.unwrap()["executable"].as_str()?.into())).unwrap()
});

fn counter(arguments: &[&str]) -> Server {
    let mut server = Server::prepare(|| Command::new(&*COUNTER), arguments);
    server.restart();
    server
}

#[test]
fn a_router_that_is_off_refuses_through_every_door_and_keeps_its_data() {
    let mut server = Server::start();
    assert_eq!(server.exchange("PUSH kept\nBLOOM_ADD kept\n"), "ACK\n1\n");
    let statements = [
        ("mq", "PEEK", "kept"),
        ("mq", "SUBSCRIBERS t", "0"),
        // Their bytes must not run, even where their verbs do not.
        ("mq", "CALL_BYTES t 10 no_wait=1\nBLOOM_DROP", "ERR NO_SUBSCRIBERS"),
        ("mq", "SEND 10 ttl=never\nBLOOM_DROP", "ERR BAD_OPTION"),
        ("bloom", "BLOOM_CHECK kept", "1"),
    ];
    let requests = [
        ("mq", "GET", "/queue/default/peek", 200),
        ("mq", "GET", "/queues", 200),
        ("mq", "DELETE", "/items", 204),
        ("mq", "POST", "/call/t?no_wait=1", 503),
        ("bloom", "GET", "/bloom/default/kept", 200),
        ("http", "GET", "/health", 200),
    ];
    for routers in ["mq", "bloom", "http", "mq,http", "bloom,http", "mq,bloom", "mq,bloom,http"] {
        server.arguments = vec!["--routers".into(), routers.into()];
        server.restart();
        for (router, statement, reply) in statements {
            let expected = if routers.contains(router) { reply } else { "ERR ROUTER_OFF" };
            let said = server.exchange(format!("{statement}\n"));
            assert!(
                said.starts_with(expected) && said.lines().count() == 1,
                "{routers}: {statement}: {said}"
            );
        }
        for (router, method, target, status) in requests {
            if routers.contains("http") {
                let response = server.http(method, target, "");
                let seen = (response.status, response.text().contains(&format!("add {router} to")));
                assert_eq!(
                    seen,
                    if routers.contains(router) { (status, false) } else { (404, true) },
                    "{routers}: {target}"
                );
            } else {
                let said = server.exchange(format!("{method} {target} HTTP/1.1\r\n\r\nPURGE\nBLOOM_DROP\n"));
                assert!(said.contains("--routers has http") && said.lines().count() == 1, "{said}");
            }
        }
        assert_eq!(server.exchange("SAVE\n"), "ACK\n");
    }
    server.kill();
    server.arguments = vec!["--routers".into(), "mq,blom".into()];
    assert!(refusal(&mut server.command()).contains("blom"));
}

#[test]
fn the_example_pipelines_and_waits() {
    let server = counter(&[]);
    let mut waiters = [10, 3].map(|target| {
        let mut wire = server.connect();
        assert_eq!(wire.ask(&format!("get hits\nawait hits {target}")), "0");
        wire
    });
    assert_eq!(server.exchange("add hits 1\nadd hits 2\r\nget other\n"), "1\n3\n0\n");
    assert_eq!(waiters[1].line(), "3");
    let replies = server.exchange("add hits 9223372036854775807\nsubtract hits 1\nadd hits 8\n");
    assert_eq!(
        replies.lines().map(|line| line.split(':').next().unwrap()).collect::<Vec<_>>(),
        ["error", "error", "11"]
    );
    assert_eq!(waiters[0].line(), "11");
}

#[test]
fn the_example_keeps_what_it_acknowledged_when_it_is_killed() {
    for arguments in [&[][..], &["--snapshot-every", "1"]] {
        let mut server = counter(arguments);
        let mut total = 0;
        for round in 1..=3 {
            let mut wire = server.connect();
            assert_eq!(wire.ask("add rounds 1"), round.to_string());
            wire.send("add hits 1\n".repeat(3000));
            (1..=700).for_each(|count| assert_eq!(wire.line(), (total + count).to_string()));
            server.restart();
            let recovered = server.connect().ask("get hits").parse().unwrap();
            assert!((total + 700..=total + 3000).contains(&recovered), "{recovered} after {total}");
            total = recovered;
        }
    }
}

#[test]
fn the_example_is_replicated_with_no_code_of_its_own() {
    let mut cluster = Cluster::default();
    (0..3).for_each(|_| cluster.add(node(|| Command::new(&*COUNTER), &[])));
    let mut waiter = cluster.connect(2);
    assert_eq!(waiter.ask("get hits\nawait hits 3"), "0");
    assert_eq!(cluster.nodes[1].exchange("add hits 1\nadd hits 2\n"), "1\n3\n");
    assert_eq!(waiter.line(), "3");
    for server in &cluster.nodes {
        let dump =
            || Command::new(&*COUNTER).args(["dump", "--data-dir"]).arg(&server.data_dir).output().unwrap();
        eventually("each node has it", || String::from_utf8_lossy(&dump().stdout).contains(r#"["hits",3]"#));
    }
}

#[test]
fn a_directory_that_holds_an_unknown_structure_is_refused_and_left_as_it_is() {
    for arguments in [&[][..], &["--snapshot-every", "1"]] {
        let mut server = counter(arguments);
        assert_eq!(server.exchange("add hits 7\n"), "7\n");
        // The first leaves the counter in the log alone, and the second finishes its snapshot.
        if arguments.is_empty() {
            server.kill()
        } else {
            server.stop()
        }
        let before = files(&server.data_dir);
        let said = refusal(hopperq().args(["--port", "0", "--data-dir"]).arg(&server.data_dir));
        assert!(said.contains(r#"the structure "counters", which this server does not know"#), "{said}");
        assert!(files(&server.data_dir) == before, "the directory changed");
        server.restart();
        assert_eq!(server.exchange("get hits\n"), "7\n");
    }
}
