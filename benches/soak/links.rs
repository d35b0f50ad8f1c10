//! Connections on which the server's death is an error, not a panic.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use hopperq_client::{Config, Connection, Tls};

use crate::support::{Authority, PATIENCE, Server, eventually, hopperq};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TOKEN: &str = "soak-token-0123456789";

pub fn prepare_server() -> Server {
    let guarded = || {
        let mut command = hopperq();
        command.env("HOPPERQ_TOKEN", TOKEN);
        command
    };
    // A small disk has small segments, so that even a short run sees many snapshots.
    let mut server =
        Server::prepare(guarded, &["--max-disk", "128MiB", "--stream-ttl", "5s", "--tls-port", "0"]);
    Authority::named("soak").issue(server.scratch.path(), &["localhost"]);
    for (flag, file) in [("--tls-cert", "cert.pem"), ("--tls-key", "key.pem")] {
        server.arguments.extend([flag.into(), server.scratch.path().join(file).display().to_string()]);
    }
    server
}

pub struct Links {
    pub plain: Connection,
    pub secure: Connection,
    port: u16,
}

impl Links {
    pub fn open(server: &Server) -> Links {
        let tls_port = || {
            server.log().lines().find(|it| it.contains("TLS: listening"))?.rsplit(':').next()?.parse().ok()
        };
        eventually("the TLS port is logged", || tls_port().is_some());
        let plain = Config { port: server.port, ..Config::default() };
        let tls = Some(Tls::ca_file(server.scratch.path().join("ca.pem")).unwrap());
        let secure = Config { hosts: "localhost".into(), port: tls_port().unwrap(), tls, ..plain.clone() };
        let [plain, secure] = [plain, secure].map(|config| {
            let mut connection = Connection::open(&config).unwrap();
            ask(&mut connection, &format!("AUTH {TOKEN}")).unwrap();
            connection
        });
        Links { plain, secure, port: server.port }
    }

    /// Makes a request on a connection of its own, and gives that once a successful response has begun.
    pub fn begin_http(&self, request: &str, body: &str) -> Result<BufReader<TcpStream>> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let headers =
            format!("Authorization: Bearer {TOKEN}\r\nConnection: close\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let (mut reader, mut status) = (BufReader::new(stream), String::new());
        reader.read_line(&mut status)?;
        if status.starts_with("HTTP/1.1 2") {
            Ok(reader)
        } else {
            Err(format!("{request}: {status:?}").into())
        }
    }

    pub fn http(&self, request: &str, body: &str) -> Result<String> {
        let mut response = String::new();
        self.begin_http(request, body)?.read_to_string(&mut response)?;
        Ok(response.split_once("\r\n\r\n").ok_or("the response is cut short")?.1.into())
    }
}

pub fn line(connection: &mut Connection) -> Result<String> {
    let line = String::from_utf8(connection.read_line()?.into())?;
    // On a busy machine a lease can run out.
    assert!(!line.starts_with("ERR") || line.starts_with("ERR STALE_RECEIPT"), "{line}");
    Ok(line)
}

pub fn ask(connection: &mut Connection, statement: &str) -> Result<String> {
    connection.send(statement)?;
    line(connection)
}
