//! The built-in agent's loop, which runs in the agent sandbox.
//!
//! It has no key and no terminal, and does no tool's work itself. The supervisor sends it prompts
//! (`desk`), and serves all else on the control socket (`supervisor`).
//! `session` takes the orders, `turn` talks to the model through `api`, and
//! `calls` takes each tool call through hooks and rules to `tools`.

mod api;
mod calls;
mod cancel;
mod compact;
mod context;
mod conversation;
mod desk;
mod files;
mod hooks;
mod http;
mod mcp;
mod session;
mod supervisor;
mod tools;
mod transcript;
mod turn;

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

pub use files::main as files;
pub use session::main;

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

fn text_block(text: impl AsRef<str>) -> Value {
    json!({"type": "text", "text": text.as_ref()})
}

/// Words for the model that are Cordon's or a hook's, and not the user's.
fn note_block(note: impl AsRef<str>) -> Value {
    text_block(format!("<cordon-note>\n{}\n</cordon-note>", note.as_ref()))
}

/// The text blocks, joined.
fn text_of(blocks: &[Value], joint: &str) -> String {
    let texts = blocks.iter().filter_map(|block| block["text"].as_str());
    texts.collect::<Vec<_>>().join(joint)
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

/// Does `work` for all of `jobs` at once, and keeps their order.
fn in_parallel<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    if let [only] = jobs {
        return vec![work(only)];
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.iter().map(|job| scope.spawn(|| work(job))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
