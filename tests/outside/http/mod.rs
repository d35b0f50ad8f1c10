//! The HTTP routes, on raw sockets.

mod browsers;
mod devices;
mod following;
mod framing;
mod items;
mod queue;
mod streams;

use crate::support::{Response, Server};

#[track_caller]
fn get(server: &Server, target: &str) -> Response {
    server.http("GET", target, "")
}

#[track_caller]
fn post(server: &Server, target: &str, body: impl AsRef<[u8]>) -> Response {
    let response = server.http("POST", target, body);
    assert_eq!(response.status, 200, "{}", response.text());
    response
}

/// Sends the bytes as they are on a new connection, which stays open, and gives the first reply.
#[track_caller]
fn raw(server: &Server, request: impl AsRef<[u8]>) -> Response {
    server.connect().send(request).response()
}

/// Pops all that a queue holds.
#[track_caller]
fn drain(server: &Server, queue: &str) -> Vec<String> {
    let batch = get(server, &format!("/queue/{queue}?wait=0&format=json&max=1000")).json();
    let bodies =
        batch["messages"].as_array().unwrap().iter().map(|message| message["body"].as_str().unwrap());
    bodies.map(str::to_owned).collect()
}

#[track_caller]
fn assert_refused(response: &Response, status: u16, cause: &str) {
    assert_eq!(response.status, status, "{}", response.text());
    assert!(response.json()["message"].as_str().unwrap().contains(cause), "{}", response.text());
}

/// What `printf hello | sha256sum` prints.
const HASH_OF_HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";
