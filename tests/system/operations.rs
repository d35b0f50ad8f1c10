//! The operations page against the programs that it names: nginx, promtool, openssl and curl.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::support::{Authority, Server, eventually, hopperq, succeed};

const PAGE: &str = include_str!("../../docs/operations.md");

/// The first fenced block of this language that holds `text`.
fn block(language: &str, text: &str) -> &'static str {
    let mut blocks = PAGE.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.find(|block| block.contains(text)).unwrap()
}

/// nginx with the page's recipe, in front of a server. It listens on a file, so no port can be in use.
struct Proxy(Child, Server);

impl Proxy {
    fn start(server: Server) -> Proxy {
        let directory = server.scratch.path().display();
        Authority::named("proxy").issue(server.scratch.path(), &["queue.test"]);
        let recipe = block("nginx", "")
            .replace("listen 443", &format!("listen unix:{directory}/socket"))
            .replace("3443", &server.port.to_string())
            .replace("/etc/ssl/hopperq", &directory.to_string());
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {} {recipe} }}",
            paths.concat()
        );
        fs::write(format!("{directory}/nginx.conf"), config).unwrap();
        let nginx = Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(server.scratch.path())
            .spawn();
        let proxy = Proxy(nginx.unwrap(), server);
        eventually("nginx answers", || proxy.ask("/health", &[]).ends_with(" 200"));
        proxy
    }

    fn curl(&self, path: &str, options: &[&str]) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "-sN",
            "--noproxy",
            "*",
            "-m",
            "60",
            "--unix-socket",
            "socket",
            "--cacert",
            "ca.pem",
            "-w",
            " %{http_code}",
        ]);
        curl.args(options).arg(format!("https://queue.test{path}"));
        curl.current_dir(self.1.scratch.path()).stdout(Stdio::piped());
        curl
    }

    /// The body, a space and the status.
    fn ask(&self, path: &str, options: &[&str]) -> String {
        String::from_utf8(self.curl(path, options).output().unwrap().stdout).unwrap()
    }

    fn await_waiters(&self, count: u64) {
        let waiters =
            || self.1.http("GET", "/stats?token=t", "").json()["server"]["waiting_connections"].clone();
        eventually("the waiters are counted", || waiters() == count);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn with_token() -> Server {
    let command = || {
        let mut command = hopperq();
        command.env("HOPPERQ_TOKEN", "t");
        command
    };
    let mut server = Server::prepare(command, &[]);
    server.restart();
    server
}

#[test]
fn the_proxy_recipe_exposes_nothing_without_a_token() {
    assert!(Proxy::start(Server::start()).ask("/queues", &["-H", "Host: localhost"]).ends_with(" 403"));
    let proxy = Proxy::start(with_token());
    assert!(proxy.ask("/queues", &[]).ends_with(" 401"));
    assert!(proxy.ask("/", &[]).contains("Welcome to hopperq"));
    assert_eq!(proxy.ask("/queues", &["-u", ":t", "-H", "Origin: https://queue.test"]), "[] 200");
}

#[test]
fn the_proxy_recipe_carries_long_polls_and_the_largest_body() {
    let proxy = Proxy::start(with_token());
    let path = "/queue/a%20%3F%25?token=t";
    let mut leaver = proxy.curl(path, &[]).spawn().unwrap();
    proxy.await_waiters(1);
    leaver.kill().and_then(|()| leaver.wait()).unwrap();
    proxy.await_waiters(0);

    let waiter = proxy.curl(&format!("{path}&lease=60"), &[]).spawn().unwrap();
    proxy.await_waiters(1);
    let body = "a".repeat(1 << 20);
    fs::write(proxy.1.scratch.path().join("body"), &body).unwrap();
    assert_eq!(proxy.ask(path, &["--data-binary", "@body"]), "Posted 200");
    assert!(waiter.wait_with_output().unwrap().stdout == format!("{body} 200").as_bytes());
    assert_eq!(proxy.ask(&format!("{path}&wait=0.05"), &[]), " 404");
    assert_eq!(proxy.ask("/queues?token=t", &[]), r#"["a ?%"] 200"#);
}

#[test]
fn the_proxy_recipe_passes_on_each_message_of_a_stream_at_once() {
    let proxy = Proxy::start(with_token());
    for accept in ["Accept: */*", "Accept: text/event-stream"] {
        let mut follower = proxy.curl("/stream/k/?streaming=1&token=t", &["-H", accept]).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
        proxy.await_waiters(1);
        for value in ["first", "second"] {
            assert!(proxy.ask("/stream/k/?token=t", &["-d", &format!("a={value}")]).ends_with(" 200"));
            assert!(lines.any(|line| line.unwrap().contains(value)));
        }
        follower.kill().and_then(|()| follower.wait()).unwrap();
        proxy.await_waiters(0);
    }
}

#[test]
fn promtool_accepts_the_metrics_and_the_page_names_them_all() {
    let server = Server::start();
    server.exchange("PUSH a\nUSE \"} 1 #\\n\\\nPUSH a\nUSE 温\u{2028}度\nPUSH a\n");
    let metrics = server.http("GET", "/metrics", "");
    assert_eq!(metrics.text().matches("hopperq_queue_ready_messages{").count(), 3);
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(&metrics.body).unwrap();
    assert!(promtool.wait().unwrap().success());

    for family in
        metrics.text().lines().filter_map(|line| line.strip_prefix("# TYPE hopperq_")?.split(' ').next())
    {
        assert!(
            PAGE.contains(&format!("`{}`", family.trim_start_matches("queue_"))),
            "{family} is undocumented"
        );
    }
}

#[test]
fn the_pages_tokens_and_certificate_work_with_curl_and_cmd() {
    let mut server = Server::prepare(hopperq, &[]);
    let directory = server.scratch.path().to_owned();
    let shell = |script: &str| succeed(Command::new("sh").args(["-ec", script]).current_dir(&directory));
    shell(block("sh", "openssl req").split("\nhopperq").next().unwrap());
    fs::write(directory.join("tokens"), block("text", "anonymous")).unwrap();
    for (option, file) in [("--tls-cert", "cert.pem"), ("--tls-key", "key.pem"), ("--tokens", "tokens")] {
        server.arguments.extend([option.into(), directory.join(file).display().to_string()]);
    }
    server.restart();
    let (cmd, host) = (env!("CARGO_BIN_EXE_cmd"), format!("localhost:{}", server.port));
    for version in ["--tlsv1.3", "--tls-max 1.2"] {
        shell(&format!(
            "{cmd} -h {host} --ca cert.pem --token 4f1c9e0b7a52d3c8 -q sensors-a -u hello
             body=$(curl -sS --noproxy '*' {version} --cacert cert.pem -u :9b27e6d04c81a5f3 https://{host}/queue/sensors-a)
             test $body = hello"
        ));
    }
}
