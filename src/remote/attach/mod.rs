//! `cordon attach`: the terminal interface, or standard input and output, on a server's session.

mod follow;
mod http;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context as _, bail};
use cordon_files::Lines;
use cordon_frontend::terminal;
use cordon_protocol::frontend::LONGEST_INPUT;
use cordon_protocol::remote::Attach;
use cordon_text::{json_line, printable};
use hyper::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::lines::{items, kind, text};
use crate::on_one_thread;
use follow::{Arrival, follow};
use http::Server;

const FAILURE: u8 = 125;
/// How many of the user's lines may wait for a connection.
const WAITING: usize = 256;

pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::from(FAILURE)
        }
    }
}

fn run() -> anyhow::Result<()> {
    cordon_sys::process::forbid_inspection()?;
    let options: Attach = serde_json::from_str(&std::env::args().nth(2).unwrap_or_default())
        .context("`cordon` and `cordon-agent` are of different versions: install them together")?;
    let (server, named) = Server::new(&options)?;
    if options.list {
        return list(&server, options.json);
    }
    let id = on_one_thread(choose(&server, named, &options))?;
    match options.json || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        true => pass_through(&server, &id),
        false => draw(server, id),
    }
}

fn list(server: &Server, as_json: bool) -> anyhow::Result<()> {
    let listed = on_one_thread(server.call(Method::GET, "/sessions", &Value::Null))?;
    for session in items(&listed["sessions"]) {
        let line = match as_json {
            true => json_line(session),
            false => {
                let url = server.url_of(text(&session["id"]));
                let (status, title) = (text(&session["status"]), text(&session["title"]));
                printable(format!("{url}  {status:<8} {title}")) + "\n"
            }
        };
        io::stdout().write_all(line.as_bytes())?;
    }
    Ok(())
}

/// The session that the address names, or the latest, or a new one.
async fn choose(
    server: &Server,
    named: Option<String>,
    options: &Attach,
) -> anyhow::Result<String> {
    let found = match named {
        _ if options.new => Value::Null,
        Some(id) => {
            server
                .call(Method::GET, &format!("/sessions/{id}"), &Value::Null)
                .await?
        }
        None => server.call(Method::GET, "/sessions", &Value::Null).await?["sessions"][0].clone(),
    };
    let session = match found {
        Value::Null if server.only_views() => bail!("the server has no session to watch"),
        Value::Null => {
            let wish = json!({"workspace": options.workspace, "draft": options.draft});
            server.call(Method::POST, "/sessions", &wish).await?
        }
        found => found,
    };
    let id = uuid::Uuid::try_parse(text(&session["id"]));
    Ok(id
        .context("the server's answer names no session")?
        .to_string())
}

/// Ends once the input has, and all its prompts have had their turn. A viewer goes on.
fn pass_through(server: &Server, id: &str) -> anyhow::Result<()> {
    let (sender, input) = mpsc::channel(WAITING);
    let _kept_open = server.only_views().then(|| sender.clone());
    if !server.only_views() {
        thread::spawn(move || {
            let mut lines = Lines::new(io::stdin().lock(), LONGEST_INPUT as usize);
            while let Ok(Some(line)) = lines.read() {
                let line = String::from_utf8_lossy(&line.bytes);
                let line = line.trim_start_matches('\u{feff}').trim();
                match serde_json::from_str::<Value>(line) {
                    Ok(line) if line.is_object() => drop(sender.blocking_send(line)),
                    _ if line.is_empty() => {}
                    _ => say("a line of the input is no JSON object, and is passed over"),
                }
            }
        });
    }
    on_one_thread(follow(server, id, input, |arrival| match arrival {
        Arrival::Line(line) | Arrival::Settled(line) => {
            io::stdout().write_all(json_line(line).as_bytes())
        }
        Arrival::Notice(notice) => {
            say(notice);
            Ok(())
        }
    }))
}

fn draw(server: Server, id: String) -> anyhow::Result<()> {
    let link = terminal::Link::new()?;
    let options = terminal::Options {
        view_only: server.only_views(),
        ..Default::default()
    };
    let (feed, url) = (link.feed(), server.url_of(&id));
    let (sender, input) = mpsc::channel(WAITING);
    let following = thread::spawn(move || {
        // The terminal opens with the response to `initialize`, which comes after the backlog.
        let mut backlog = Some(Vec::new());
        let followed = on_one_thread(follow(&server, &id, input, |arrival| {
            match arrival {
                Arrival::Line(line)
                    if matches!(kind(&line), ("cordon_server", "failed" | "refused")) =>
                {
                    feed.notice(text(&line["error"]).to_owned())
                }
                Arrival::Line(line) => match &mut backlog {
                    Some(held) if line["type"] != "control_response" => held.push(line),
                    _ => {
                        feed.line(line);
                        backlog
                            .take()
                            .into_iter()
                            .flatten()
                            .for_each(|line| feed.line(line));
                    }
                },
                Arrival::Settled(_) => {}
                Arrival::Notice(notice) => feed.notice(notice.to_owned()),
            }
            Ok(())
        }));
        feed.end(None);
        followed
    });
    let mut send = |line: &Value| sender.try_send(line.clone()).map_err(io::Error::other);
    let drawn = terminal::run(link, &mut send, options);
    // What was typed last may still be on its way.
    let _ = sender.try_send(Value::Null);
    drop(sender);
    following
        .join()
        .ok()
        .context("the connection's thread has failed")??;
    say(&format!("the session goes on: cordon attach {url}"));
    drawn
}

fn say(text: &str) {
    let _ = writeln!(io::stderr(), "cordon: {}", printable(text));
}
