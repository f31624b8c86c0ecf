//! A server under test, and plain clients of it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use super::support::{Cmd, Running};
use super::*;

pub const PATIENCE: Duration = Duration::from_secs(240);

pub struct Served {
    pub running: Running,
    pub port: u16,
    pub token: String,
    pub view_token: String,
    pub token_file: PathBuf,
    /// What it said at the start.
    pub said: String,
}

pub struct Socket {
    pub stream: WebSocket<TcpStream>,
    /// All that has come.
    pub lines: Vec<Value>,
}

/// Starts a command, with its standard error on its standard output.
pub fn spawn_merged(world: &World, model: &Model, words: &[&str]) -> Running {
    let shell = world.command("sh").args(["-c", r#"exec "$@" 2>&1"#, "sh"]);
    model.point(shell.args(words)).deadline(PATIENCE).spawn()
}

/// Starts a command that has `socket` as its standard input and output.
pub fn spawn_on(command: Cmd, socket: OwnedFd) -> Running {
    command.deadline(PATIENCE).spawn_with(|command| {
        command
            .stdin(socket.try_clone().unwrap())
            .stdout(socket)
            .process_group(0);
    })
}

impl Served {
    pub fn start(world: &World, model: &Model, flags: &[&str]) -> Self {
        Self::at("0", world, model, flags)
    }

    pub fn at(address: &str, world: &World, model: &Model, flags: &[&str]) -> Self {
        let words = [&["cordon", "agent", "--server", "--listen", address], flags].concat();
        let running = spawn_merged(world, model, &words);
        let said = running.wait_for("listening on");
        let after = |start: &str| {
            said.split_once(start)
                .unwrap()
                .1
                .lines()
                .next()
                .unwrap()
                .to_owned()
        };
        let token_file = PathBuf::from(after("the token is in "));
        Self {
            port: after("listening on")
                .rsplit(':')
                .next()
                .unwrap()
                .parse()
                .unwrap(),
            token: world.read(&token_file).trim().to_owned(),
            view_token: world.read(after("only watches is in ")).trim().to_owned(),
            token_file,
            running,
            said,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Kills `cordon` alone, and waits for the rest to end by themselves.
    pub fn kill(self) {
        self.running.signal(Signal::KILL);
        self.running.wait();
    }

    pub fn stop(self) {
        self.running.signal(Signal::TERM);
        self.running.wait().ok();
    }

    /// It has no time-out, with which any signal would fail a read. The server is never silent for long.
    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).unwrap()
    }

    /// Sends a request with exactly these header lines. Gives the status, and the whole response.
    pub fn raw(&self, route: &str, headers: &[&str], body: &str) -> (u16, String) {
        let (mut stream, mut response) = (self.connect(), Vec::new());
        let (headers, length) = (headers.join("\r\n"), body.len());
        let head = format!(
            "{route} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {length}"
        );
        // A server that refuses early may hang up on the rest.
        let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
        let _ = stream.read_to_end(&mut response);
        let response = String::from_utf8(response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    pub fn call_with(&self, token: &str, route: &str, body: Value) -> (u16, Value) {
        let bearer = format!("Authorization: Bearer {token}");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let (status, response) = self.raw(route, &["Host: localhost", &bearer], &body);
        let body = response.split_once("\r\n\r\n").unwrap().1;
        (status, serde_json::from_str(body).unwrap())
    }

    pub fn call(&self, route: &str, body: Value) -> (u16, Value) {
        self.call_with(&self.token, route, body)
    }

    /// Makes a session, and gives its id.
    #[track_caller]
    pub fn begin(&self, wish: Value) -> String {
        let (status, session) = self.call("POST /sessions", wish);
        assert_eq!(status, 201, "{session}");
        session["id"].as_str().unwrap().to_owned()
    }

    pub fn join(&self, id: &str, after: u64) -> Socket {
        self.join_with(&self.token, id, after)
    }

    pub fn join_with(&self, token: &str, id: &str, after: u64) -> Socket {
        let url = format!(
            "ws://127.0.0.1:{}/sessions/{id}/ws?after={after}",
            self.port
        );
        let mut request = url.into_client_request().unwrap();
        let bearer = format!("Bearer {token}").parse().unwrap();
        request.headers_mut().insert("authorization", bearer);
        Socket {
            stream: tungstenite::client(request, self.connect()).unwrap().0,
            lines: Vec::new(),
        }
    }
}

impl Socket {
    pub fn send(&mut self, line: Value) {
        self.stream.send(Message::text(line.to_string())).unwrap();
    }

    pub fn say(&mut self, text: &str) {
        self.send(json!({"type": "user", "message": {"role": "user", "content": text}}));
    }

    pub fn answer(&mut self, question: &Value, response: Value) {
        let response = json!({"subtype": "success", "request_id": question["request_id"], "response": response});
        self.send(json!({"type": "control_response", "response": response}));
    }

    /// Gives the response.
    pub fn request(&mut self, request: Value) -> Value {
        self.send(json!({"type": "control_request", "request_id": "r", "request": request}));
        self.until("control_response")["response"].clone()
    }

    /// Reads up to the next line of this type or subtype.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        let deadline = std::time::Instant::now() + PATIENCE / 2;
        loop {
            let line = match self.stream.read() {
                Ok(Message::Text(text)) if std::time::Instant::now() < deadline => {
                    serde_json::from_str(&text).unwrap()
                }
                other => panic!(
                    "no {kind} came, but {other:?} after {:.6000}",
                    Value::from(self.lines.clone()).to_string()
                ),
            };
            self.lines.push(line);
            if let Some(line) = self.lines.last().filter(|line| is(line, kind)) {
                return line.clone();
            }
        }
    }

    /// Reads until the turn is over and the session is idle. Gives the result.
    #[track_caller]
    pub fn finish_turn(&mut self) -> Value {
        let result = self.until("result");
        while self.until("cordon_state")["busy"] == true {}
        result
    }

    /// Reads until the server hangs up, and gives its close code.
    pub fn closed(&mut self) -> Option<u16> {
        let deadline = std::time::Instant::now() + PATIENCE / 2;
        loop {
            assert!(
                std::time::Instant::now() < deadline,
                "the server did not hang up"
            );
            if let Message::Close(frame) = self.stream.read().ok()? {
                return Some(frame?.code.into());
            }
        }
    }

    pub fn last(&self) -> u64 {
        numbers(&self.lines).pop().unwrap_or(0)
    }
}
