//! Reading a reply in either protocol.

pub struct Reply {
    pub bytes: usize,
    pub is_success: bool,
    pub id: Option<u64>,
    pub receipt: Option<String>,
    pub body: String,
}

impl Reply {
    /// The reply at the front of `output`, if it is all there.
    pub fn parse(output: &[u8]) -> Option<Reply> {
        let output = String::from_utf8_lossy(output);
        if output.starts_with("HTTP/") { Reply::of_http(&output) } else { Reply::of_lines(&output) }
    }

    fn of_http(output: &str) -> Option<Reply> {
        let (head, rest) = output.split_once("\r\n\r\n")?;
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let body = rest.get(..header("Content-Length: ").map_or(0, |length| length.parse().unwrap()))?;
        Some(Reply {
            bytes: head.len() + 4 + body.len(),
            is_success: head.starts_with("HTTP/1.1 2"),
            id: header("X-Message-Id: ").and_then(|id| id.parse().ok()),
            receipt: header("X-Receipt: ").map(String::from),
            body: body.into(),
        })
    }

    fn of_lines(output: &str) -> Option<Reply> {
        let (line, rest) = output.split_once('\n')?;
        let is_success = !line.starts_with("ERR ");
        let reply = Reply { bytes: line.len() + 1, is_success, id: None, receipt: None, body: line.into() };
        Some(match line.split(' ').collect::<Vec<_>>()[..] {
            ["ACK", id] => Reply { id: id.parse().ok(), ..reply },
            ["MSG", id, length, receipt, ..] => {
                let body = rest.get(..=length.parse().unwrap())?;
                Reply {
                    bytes: reply.bytes + body.len(),
                    id: id.parse().ok(),
                    receipt: receipt.strip_prefix("receipt=").map(String::from),
                    body: body.strip_suffix('\n').unwrap().into(),
                    ..reply
                }
            }
            _ => reply,
        })
    }
}
