//! TLS: the server, the client crate and `cmd`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use hopperq_client::{Client, Config, Tls};
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::Signal;
use rustls::{ClientConnection, StreamOwned};

use crate::client::{LONG, NOW};
use crate::cmd::run;
use crate::support::{Authority, Server, Wire, eventually, hopperq, refusal};

type Secured = BufReader<StreamOwned<ClientConnection, TcpStream>>;

fn file(server: &Server, name: &str) -> String {
    server.scratch.path().join(name).display().to_string()
}

fn prepare(arguments: &[&str]) -> Server {
    let mut server = Server::prepare(hopperq, arguments);
    Authority::named("first").issue(server.scratch.path(), &["localhost"]);
    let files =
        ["--tls-cert".into(), file(&server, "cert.pem"), "--tls-key".into(), file(&server, "key.pem")];
    server.arguments.extend(files);
    server
}

/// A server with a plain port, and its TLS port.
fn start(arguments: &[&str]) -> (Server, u16) {
    let mut server = prepare(&[arguments, &["--tls-port", "0"]].concat());
    server.restart();
    eventually("the TLS port is logged", || server.log().contains("TLS: listening on"));
    let log = server.log();
    let line = log.lines().find(|line| line.contains("TLS: listening on")).unwrap();
    (server, line.rsplit(':').next().unwrap().parse().unwrap())
}

fn trust(server: &Server) -> Tls {
    Tls::ca_file(file(server, "ca.pem")).unwrap()
}

fn secure(wire: Wire, trust: &Tls) -> Secured {
    let session = ClientConnection::new(trust.0.clone(), "localhost".try_into().unwrap()).unwrap();
    BufReader::new(StreamOwned::new(session, wire.0.into_inner()))
}

fn send(stream: &mut Secured, bytes: impl AsRef<[u8]>) {
    stream.get_mut().write_all(bytes.as_ref()).and_then(|()| stream.get_mut().flush()).unwrap();
}

fn ask(stream: &mut Secured, statement: &str) -> String {
    send(stream, format!("{statement}\n"));
    stream.lines().next().unwrap().unwrap()
}

/// Fails unless the server ends with its closing alert.
fn rest(stream: &mut Secured) -> String {
    std::io::read_to_string(stream).unwrap()
}

fn client(port: u16, trust: Tls) -> hopperq_client::Result<Client> {
    Client::open(Config { hosts: "localhost".into(), port, tls: Some(trust), ..Config::default() })
}

#[test]
fn lines_and_http_share_the_queues_with_the_plain_port() {
    let (server, port) = start(&[]);
    let mut lines = secure(Wire::connect(port), &trust(&server));
    assert_eq!(ask(&mut lines, "PING\nPOP 60"), "PONG");
    assert_eq!(server.exchange("PUSH plain\n"), "ACK\n");
    assert_eq!(ask(&mut lines, "PUSH secret"), "plain");
    send(&mut lines, "QUIT\n");
    assert_eq!(rest(&mut lines), "ACK\n");

    let mut http = secure(Wire::connect(port), &trust(&server));
    send(&mut http, "GET /queue/default HTTP/1.0\r\n\r\n");
    let reply = rest(&mut http);
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\nsecret"), "{reply}");
}

#[test]
fn a_certificate_alone_leaves_no_plain_port_and_plain_text_is_told_so() {
    let mut server = prepare(&[]);
    server.restart();
    assert!(server.connect().send("PUSH a\n").rest().starts_with("ERR TLS_REQUIRED this port speaks TLS"));
    let reply = server.http("POST", "/queue/default", "a");
    assert!(reply.status == 400 && reply.json()["message"].as_str().unwrap().contains("https://"));
    assert_eq!(client(server.port, trust(&server)).unwrap().ready_count().unwrap(), 0);
    server.stop();
    assert!(server.log().lines().all(|line| line.contains("TLS: listening on")), "{}", server.log());
}

#[test]
fn a_closing_alert_ends_a_wait_even_behind_the_request_and_with_no_tcp_close() {
    let (server, port) = start(&[]);
    let mut stream = secure(Wire::connect(port), &trust(&server));
    assert_eq!(ask(&mut stream, "PING"), "PONG");
    let StreamOwned { conn: session, sock: socket } = stream.get_mut();
    session.writer().write_all(b"POP 600\nPUSH last\n").unwrap();
    session.send_close_notify();
    session.write_tls(socket).unwrap();
    assert_eq!(rest(&mut stream), "\nACK\n");
}

#[test]
fn records_may_be_split_at_any_byte_or_arrive_all_at_once() {
    let (server, port) = start(&[]);
    let mut stream = secure(Wire::connect(port), &trust(&server));
    assert_eq!(ask(&mut stream, "PING"), "PONG");
    // Around the sizes of a record and of the server's reads.
    for (length, piece) in [(9, 1), (16_378, 99), (16_379, 9_999), (131_066, 1 << 20), (131_067, 1 << 20)] {
        let (body, mut records) = ("x".repeat(length), Vec::new());
        let StreamOwned { conn: session, sock: socket } = stream.get_mut();
        session.set_buffer_limit(None);
        session.writer().write_all(format!("PUSH {body}\n").as_bytes()).unwrap();
        while session.write_tls(&mut records).unwrap() > 0 {}
        records.chunks(piece).for_each(|piece| socket.write_all(piece).unwrap());
        assert_eq!(stream.by_ref().lines().next().unwrap().unwrap(), "ACK");
        assert_eq!(ask(&mut stream, "POP"), body);
    }
}

#[test]
fn the_client_moves_more_than_every_buffer_holds_in_both_directions() {
    let (server, port) = start(&[]);
    let mut client = client(port, trust(&server)).unwrap();
    let bodies: Vec<Vec<u8>> = (0..12).map(|number| vec![number; (1 << 20) - usize::from(number)]).collect();
    bodies.iter().for_each(|body| _ = client.push(body).unwrap());
    let mut connection = hopperq_client::Connection::open(&Config {
        hosts: format!("localhost:{port}"),
        tls: Some(trust(&server)),
        ..Config::default()
    })
    .unwrap();
    for body in &bodies {
        connection.send("TAKE").unwrap();
        connection.send_with_body(format!("SEND {}", body.len()), body).unwrap();
    }
    for body in &bodies {
        assert!(connection.read_line().unwrap().starts_with(b"MSG "));
        assert!(connection.read_body(body.len()).unwrap() == body);
        assert!(connection.read_line().unwrap().starts_with(b"ACK "));
    }
    assert!(client.take(NOW, LONG).unwrap().unwrap().body == bodies[0]);
}

#[test]
fn what_a_peer_could_not_decrypt_goes_back_to_the_queue() {
    const MESSAGES: usize = 3000;
    let (server, port) = start(&["--peer-timeout", "1s"]);
    let body = |number: usize| format!("{number:0200}");
    server.exchange((0..MESSAGES).map(|number| format!("PUSH {}\n", body(number))).collect::<String>());

    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    sockopt::set_socket_recv_buffer_size(&socket, 20_000).unwrap();
    rustix::net::connect(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
    let mut stream = secure(Wire::over(socket.into()), &trust(&server));
    assert_eq!(ask(&mut stream, "PING"), "PONG");
    let mut observer = server.connect();
    let mut length = || observer.ask("LEN").parse::<usize>().unwrap();
    assert_eq!(length(), MESSAGES);
    let sockets = || {
        let links = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        links
            .filter(|it| it.path().read_link().is_ok_and(|it| it.to_string_lossy().starts_with("socket")))
            .count()
    };
    let before = sockets();
    send(&mut stream, "POP\n".repeat(MESSAGES));
    eventually("the server gives up on the peer", || sockets() < before);

    let StreamOwned { conn: mut session, sock: socket } = stream.into_inner();
    let (mut records, mut received) = (vec![0; 1 << 20], Vec::new());
    let count = socket.peek(&mut records).unwrap();
    let mut records = &records[..count];
    while !records.is_empty() {
        session.read_tls(&mut records).unwrap();
        session.process_new_packets().unwrap();
        _ = session.reader().read_to_end(&mut received);
    }

    let whole = received.len() / (body(0).len() + 1);
    assert!(whole > 0);
    assert_eq!(length(), MESSAGES - whole);
}

#[test]
fn a_handshake_left_half_done_times_out_and_an_idle_session_does_not() {
    let (server, port) = start(&["--request-timeout", "1s"]);
    let mut idle = secure(Wire::connect(port), &trust(&server));
    assert_eq!(ask(&mut idle, "PING"), "PONG");
    let (mut silent, mut halfway) = (Wire::connect(port), Wire::connect(port));
    halfway.send([22, 3, 1, 2, 0, 1]);
    assert_eq!((silent.rest(), halfway.rest()), (String::new(), String::new()));
    assert_eq!(ask(&mut idle, "PING"), "PONG");
}

#[test]
fn a_damaged_record_closes_only_its_connection_and_a_stop_answers_waiters() {
    let (mut server, port) = start(&[]);
    let [mut damaged, mut waiter] = [(); 2].map(|()| secure(Wire::connect(port), &trust(&server)));
    assert_eq!([ask(&mut damaged, "PING"), ask(&mut waiter, "PING\nPOP 600")], ["PONG"; 2]);
    damaged.get_mut().sock.write_all(&[&[23, 3, 3, 0, 32], &[7; 32][..]].concat()).unwrap();
    assert!(damaged.read(&mut [0]).unwrap_err().to_string().contains("BadRecordMac"));
    server.stop();
    assert_eq!(rest(&mut waiter), "\n");
}

#[test]
fn sighup_takes_a_new_certificate_and_keeps_the_old_one_if_the_new_is_bad() {
    let (server, port) = start(&[]);
    let first = trust(&server);
    let mut open = client(port, first.clone()).unwrap();
    Authority::named("second").issue(server.scratch.path(), &["localhost"]);
    server.signal(Signal::HUP);
    eventually("the reload", || server.log().contains("read the certificate again"));
    assert!(client(port, first).err().unwrap().to_string().contains("not signed by a trusted authority"));
    client(port, trust(&server)).unwrap().ping().unwrap();
    open.ping().unwrap();

    fs::write(file(&server, "key.pem"), "").unwrap();
    server.signal(Signal::HUP);
    eventually("the complaint", || server.log().contains("keeping the old certificate"));
    client(port, trust(&server)).unwrap().ping().unwrap();
}

#[test]
fn bad_files_and_options_are_named() {
    let server = prepare(&[]);
    let read = |name| fs::read_to_string(file(&server, name)).unwrap();
    let (certificate, key) = (read("cert.pem"), read("key.pem"));
    let pem = |label: &str| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    for (certificate, key, phrase) in [
        (&key, &certificate, "cert.pem holds no PEM certificate"),
        (
            &certificate,
            &pem("ENCRYPTED PRIVATE KEY"),
            "key.pem holds no PEM private key without a passphrase",
        ),
        (&certificate, &key[..90].to_owned(), "key.pem is damaged or cut short"),
        (&certificate, &pem("PRIVATE KEY"), "key.pem is not an RSA"),
        (&pem("CERTIFICATE"), &key, "cert.pem is not a usable"),
        (&read("ca.pem"), &key, "key.pem is not the key of the first certificate"),
    ] {
        fs::write(file(&server, "cert.pem"), certificate).unwrap();
        fs::write(file(&server, "key.pem"), key).unwrap();
        assert!(refusal(&mut server.command()).contains(phrase), "{phrase}");
    }
    assert!(refusal(server.command().args(["--tls-cert", "absent.pem"])).contains("cannot read absent.pem"));
    for half in [["--tls-port", "0"], ["--tls-key", "key.pem"]] {
        assert!(refusal(&mut Server::prepare(hopperq, &half).command()).contains("both --tls-cert and"));
    }
}

#[test]
fn files_saved_on_windows_are_read() {
    let mut server = prepare(&[]);
    for path in ["ca.pem", "cert.pem", "key.pem"].map(|name| file(&server, name)) {
        let text = fs::read_to_string(&path).unwrap().replace("\r\n", "\n").replace('\n', "\r\n");
        fs::write(path, format!("\u{feff}{text}")).unwrap();
    }
    server.restart();
    client(server.port, trust(&server)).unwrap().ping().unwrap();
}

#[test]
fn cmd_trusts_a_given_authority_or_the_systems() {
    let (server, port) = start(&[]);
    let (host, ca) = (format!("localhost:{port}"), file(&server, "ca.pem"));
    let script = format!("seq 3000 | cmd --ca {ca} -u - --lines && SSL_CERT_FILE={ca} cmd --tls -o");
    assert_eq!(run(&host, &script), (0, "1\n".into(), String::new()));

    let other = tempfile::tempdir().unwrap();
    Authority::named("other").issue(other.path(), &[]);
    for (host, script, phrase) in [
        (&host, format!("SSL_CERT_FILE={}/ca.pem cmd --tls -o", other.path().display()), "trusted authority"),
        (&format!("127.0.0.1:{port}"), format!("cmd --ca {ca} -o"), "not valid for name"),
        (&format!("localhost:{}", server.port), format!("cmd --ca {ca} -o"), "answered in plain text"),
        (&host, "cmd -o".into(), "--tls"),
        (&host, "cmd --ca /dev/null -o".into(), "holds no PEM certificate"),
    ] {
        let (status, _, stderr) = run(host, &script);
        assert!(status == 2 && stderr.lines().count() == 1 && stderr.contains(phrase), "{script}: {stderr}");
    }
}
