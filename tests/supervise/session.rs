//! A running `cordon serve`, and clients that speak to it as the world's user.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Cmd, Output, Running, World, wait_until};

pub struct Session<'a> {
    pub world: &'a World,
    pub server: Running,
    pub socket: PathBuf,
}

pub struct Client {
    socat: Running,
    last_id: u64,
    taken: usize,
    unclaimed: Vec<Value>,
}

impl<'a> Session<'a> {
    pub fn start(world: &'a World, flags: &[&str]) -> Self {
        Self::of(world, world.cordon(["serve"]).args(flags))
    }

    /// `serve` is `cordon serve`, without its socket.
    pub fn of(world: &'a World, serve: Cmd) -> Self {
        let socket = world.root.join("control");
        let server = serve.arg("--socket").arg(&socket).spawn();
        wait_until("the socket is there", || {
            socket.exists() || server.has_exited()
        });
        assert!(!server.has_exited(), "{server}");
        Self {
            world,
            server,
            socket,
        }
    }

    /// One that has not called `initialize`.
    pub fn raw_client(&self) -> Client {
        let address = format!(
            "UNIX-CONNECT:{},retry=50,interval=0.1",
            self.socket.display()
        );
        let socat = self
            .world
            .command("socat")
            .args(["-t0", "-", &address])
            .spawn();
        Client {
            socat,
            last_id: 0,
            taken: 0,
            unclaimed: Vec::new(),
        }
    }

    pub fn client(&self) -> Client {
        let mut client = self.raw_client();
        client.call("initialize", json!({"version": 1}));
        client
    }

    /// A Python script that has the example's class, and `connect()`.
    pub fn python(&self, script: &str) -> Cmd {
        self.world.write(self.world.root.join("client.py"), EXAMPLE);
        let start = "import os, sys, client\nconnect = lambda: client.Cordon(sys.argv[1])\n";
        let python = self
            .world
            .command("/usr/bin/python3")
            .env("PYTHONPATH", &self.world.root);
        python
            .args(["-B", "-c", &format!("{start}{script}")])
            .arg(&self.socket)
    }

    pub fn stop(self) -> Output {
        self.server.signal(Signal::TERM);
        self.server.wait().ok()
    }
}

pub const EXAMPLE: &str = include_str!("../../examples/client.py");

impl Client {
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.socat.send(bytes);
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.send_raw(format!("{request}\n"));
        self.last_id
    }

    /// The first message that fits and has not been taken.
    #[track_caller]
    pub fn take(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unclaimed.iter().position(&fits) {
                return self.unclaimed.remove(at);
            }
            let all = self.socat.wait_for_after(self.taken, "\n");
            let line = all[self.taken..].lines().next().unwrap();
            self.taken += line.len() + 1;
            self.unclaimed.push(serde_json::from_str(line).unwrap());
        }
    }

    #[track_caller]
    pub fn notification(&mut self, method: &str) -> Value {
        self.take(|message| message["method"] == method)["params"].take()
    }

    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let mut answer = self.take(|message| message["id"] == id);
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    #[track_caller]
    pub fn error(&mut self, id: u64) -> Value {
        let mut answer = self.take(|message| message["id"] == id);
        assert!(answer["result"].is_null(), "{answer}");
        answer["error"].take()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    #[track_caller]
    pub fn fail(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.error(id)
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Value {
        self.call("command.run", json!({"command": command}))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn output(&mut self, command: &str) -> String {
        let ran = self.run(command);
        assert_eq!(ran["status"], 0, "{command}: {ran}");
        ran["stdout"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn refused(&mut self, command: &str) -> Value {
        let ran = self.run(command);
        assert_ne!(ran["status"], 0, "{command}: {ran}");
        ran
    }
}

#[track_caller]
pub fn assert_has(value: &Value, text: &str) {
    let whole = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    assert!(whole.contains(text), "{text:?} is not in {whole}");
}

/// Answers each request to `HOST:80` with `served`, and keeps `/hold` open.
pub fn serve_host(world: &World, host: &str) {
    use std::io::{BufRead, BufReader, Read, Write};
    world.managed(
        "/etc/hosts",
        format!("127.0.0.1 localhost\n198.51.100.7 {host}\n"),
    );
    let listener = world.listen_elsewhere("198.51.100.7", 80);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut reader = BufReader::new(&stream);
                let lines = (&mut reader).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ =
                    (&stream).write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nserved\n");
                if head.first().is_some_and(|line| line.contains("/hold")) {
                    let _ = reader.read(&mut [0]);
                }
            });
        }
    });
}
