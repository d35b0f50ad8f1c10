use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::PATIENCE;

/// A raw connection.
pub struct Wire(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers, as sent.
    pub head: String,
    pub body: Vec<u8>,
}

impl Wire {
    pub fn connect(port: u16) -> Wire {
        Wire::over(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn over(stream: TcpStream) -> Wire {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Wire(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Wire {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// The next line, without its newline.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        assert_eq!(line.pop(), Some('\n'), "the connection ended after {line:?}");
        line
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Sends a statement, and gives the first line of its reply.
    #[track_caller]
    pub fn ask(&mut self, statement: &str) -> String {
        self.send(format!("{statement}\n")).line()
    }

    /// Sends a statement that waits, and returns once the server has begun it.
    #[track_caller]
    pub fn begin(&mut self, statement: &str) -> &mut Wire {
        assert_eq!(self.ask(&format!("PING\n{statement}")), "PONG");
        self
    }

    /// All that comes until the server closes.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn half_close(&mut self) -> &mut Wire {
        self.stream().shutdown(Shutdown::Write).unwrap();
        self
    }

    pub fn reset(self) {
        rustix::net::connect_unspec(self.stream()).unwrap();
    }

    /// Dropping it is not enough while a child that another test is starting has a copy of the descriptor.
    pub fn close(self) {
        self.stream().shutdown(Shutdown::Both).unwrap();
    }

    /// Sends the bytes, half-closes, and gives all that comes back.
    pub fn exchange(mut self, input: impl AsRef<[u8]> + Sync) -> String {
        let mut sender = Wire::over(self.stream().try_clone().unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| _ = sender.send(&input).half_close());
            self.rest()
        })
    }

    #[track_caller]
    pub fn http(&mut self, method: &str, target: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Response {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head =
            format!("{method} {target} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
        self.send([head.as_bytes(), body.as_ref()].concat());
        if method == "HEAD" { self.response_head() } else { self.response() }
    }

    #[track_caller]
    pub fn response(&mut self) -> Response {
        let response = self.response_head();
        let length = response.header("Content-Length").map_or(0, |length| length.parse().unwrap());
        Response { body: self.bytes(length), ..response }
    }

    #[track_caller]
    pub fn response_head(&mut self) -> Response {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &(self.line() + "\n");
        }
        Response { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, body: Vec::new() }
    }
}

impl Response {
    /// The name must match in case too, as small clients demand.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}
