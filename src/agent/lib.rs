//! The built-in agent's loop, which runs in the agent sandbox.
//!
//! It has no key and no terminal, and does no tool's work itself. The `frontend` sends it prompts,
//! and the `supervisor` serves all else on the control socket. From the top: `orders` takes each
//! prompt, `turn` talks to the model through `api`, and `calls` takes each tool call through `hooks`
//! and rules to `tools`. They all act for an `agent`, which belongs to a `session`.
//!
//! Only the entry points in this file use the process's environment and standard streams.

mod agent;
mod api;
mod attachments;
mod calls;
mod cancel;
mod classifier;
mod client;
mod client_state;
mod commands;
mod compact;
mod context;
mod control;
mod conversation;
mod diagnostics;
mod files;
mod frontend;
mod halt;
mod history;
mod hooks;
mod html;
mod http;
mod mcp;
mod mentions;
mod message;
mod observer;
mod orders;
mod serve;
mod session;
mod situation;
mod slash;
mod start;
mod state;
mod structured;
mod supervisor;
mod team;
mod tool;
mod tools;
mod transcript;
mod turn;
mod watch;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context as _;
use cordon_parser::Served;
use cordon_protocol::control::SOCKET_VARIABLE;
use serde_json::Value;

/// The loop's process.
pub fn main() -> ExitCode {
    supervised(orders::run)
}

/// The process of `cordon mcp serve`, whose client is at standard input and output.
pub fn serve_tools() -> ExitCode {
    let input = io::stdin().as_fd().try_clone_to_owned();
    let output = io::stdout().as_fd().try_clone_to_owned();
    supervised(|supervisor| serve::run(supervisor, input?.into(), output?.into()))
}

/// The process that tries the servers for `cordon mcp list`.
pub fn check_servers() -> ExitCode {
    supervised(serve::check)
}

fn supervised(work: impl FnOnce(supervisor::Supervisor) -> anyhow::Result<()>) -> ExitCode {
    let run = || {
        leave_terminal()?;
        let socket = std::env::var_os(SOCKET_VARIABLE).context("there is no supervisor")?;
        work(supervisor::Supervisor::new(
            socket.into(),
            std::env::current_exe()?,
        ))
    };
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A file tool's process. Its standard input is a socket.
pub fn files() -> ExitCode {
    let socket = io::stdin().as_fd().try_clone_to_owned();
    let served = socket.and_then(|socket| files::serve(&socket.into()));
    served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The process behind `cordon agents`.
pub fn list() -> ExitCode {
    let run = || {
        let setup = serde_json::from_reader(io::stdin().lock())?;
        let notices = Mutex::new(Vec::new());
        let kinds = context::subagents::load(&setup, &|notice| lock(&notices).push(notice));
        let listing = cordon_protocol::agent::Listing {
            agents: kinds
                .iter()
                .map(|(name, kind)| kind.describe(name))
                .collect(),
            notices: lock(&notices).clone(),
        };
        io::Write::write_all(
            &mut io::stdout(),
            format!("{}\n", serde_json::json!(listing)).as_bytes(),
        )
    };
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The parser helper's process, if this was started as that.
pub fn serve_parsers() -> Option<ExitCode> {
    cordon_parser::serve(&[
        Served::of::<html::Html>(),
        Served::of::<attachments::Scaling>(),
    ])
}

/// Before anything untrusted is read. From here on only the front end can draw, and read keys.
fn leave_terminal() -> anyhow::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    rustix::process::setsid()?;
    Ok(())
}

/// The data stays usable after a panic elsewhere: each change under a lock is a single step.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The items of an array. Anything else has none.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text. Anything else is empty.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `text` in about `most` bytes, with its middle left out.
fn clip(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(most / 2);
    let tail = text.ceil_char_boundary(text.len() - most / 2);
    format!(
        "{}\n[{} bytes left out]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
}

/// Does `work` for all of `items` at once, and keeps their order.
fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    if let [only] = items {
        return vec![work(only)];
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
