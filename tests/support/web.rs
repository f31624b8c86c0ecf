//! A small HTTP server on loopback, with a thread for each connection.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    /// Null unless it is JSON.
    pub body: Value,
    pub bytes: Vec<u8>,
}

impl Request {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn read(stream: impl Read) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let first = line(&mut reader)?;
        let mut words = first.split(' ').map(str::to_owned);
        let (method, path) = (words.next()?, words.next()?);
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = line(&mut reader)?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let mut body = Vec::new();
        if let Some(length) = headers.get("content-length") {
            let length = length.parse().ok()?;
            reader.take(length).read_to_end(&mut body).ok()?;
        } else if headers.contains_key("transfer-encoding") {
            while let size @ 1.. = u64::from_str_radix(&line(&mut reader)?, 16).ok()? {
                (&mut reader).take(size).read_to_end(&mut body).ok()?;
                line(&mut reader)?;
            }
            line(&mut reader)?;
        }
        Some(Self {
            method,
            path,
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
        })
    }
}

fn line(reader: &mut impl BufRead) -> Option<String> {
    reader.lines().next()?.ok()
}

/// Stops listening when dropped.
pub struct Server {
    pub port: u16,
    socket: TcpListener,
}

impl Server {
    /// Each connection carries one request, and closes when `answer` returns.
    pub fn start(answer: impl Fn(Request, &mut dyn Write) + Send + Sync + 'static) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), answer)
    }

    /// As [`Self::start`], on a socket that may be in a world's private network.
    pub fn on(
        listener: TcpListener,
        answer: impl Fn(Request, &mut dyn Write) + Send + Sync + 'static,
    ) -> Self {
        let socket = listener.try_clone().unwrap();
        let port = listener.local_addr().unwrap().port();
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for mut stream in listener.incoming().map_while(Result::ok) {
                let answer = Arc::clone(&answer);
                let _ = stream.set_nodelay(true);
                thread::spawn(move || Request::read(&stream).map(|r| answer(r, &mut stream)));
            }
        });
        Self { port, socket }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails the `accept`, which ends its thread.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

pub fn respond(out: &mut dyn Write, status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) {
    let length = body.as_ref().len();
    let mut head = format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\n");
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    head += "connection: close\r\n\r\n";
    let _ = out.write_all(&[head.as_bytes(), body.as_ref()].concat());
}

/// Takes a body of any size with each request, and answers "ok".
pub fn upload_server(listener: TcpListener) {
    let serve = |mut stream: &TcpStream| {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head).ok()? > 2 {}
        let head = head.to_lowercase();
        let length = head.split_once("content-length: ").map_or("0", |it| it.1);
        let length = length.lines().next()?.parse().ok()?;
        std::io::copy(&mut reader.take(length), &mut std::io::sink()).ok()?;
        respond(&mut stream, 200, &[], "ok");
        Some(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = serve(&it)));
}
