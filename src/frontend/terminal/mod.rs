//! The terminal. It is a client of the `stream-json` lines and of nothing else, so it looks the
//! same whether the session runs in this process or on another machine.
//!
//! `chat` follows the session and draws nothing. `rich` shows it with `draw` and `device`, and
//! `plain` as lines for a dumb terminal or a screen reader.

mod chat;
mod device;
mod draw;
mod json;
mod keymap;
mod link;
pub(crate) mod local;
mod plain;
mod rich;

use std::io;
use std::path::PathBuf;

use cordon_protocol::Channel;
pub use draw::diff::split_warning;
pub use link::{Feed, Link};
use serde_json::Value;

/// Takes each line for the session.
pub type Outlet<'a> = &'a mut dyn FnMut(&Value) -> io::Result<()>;

#[derive(Default)]
pub struct Options {
    /// Nothing is sent but `initialize`.
    pub view_only: bool,
    /// The first thing to say.
    pub prompt: Option<String>,
    /// Asks for the conversation so far, and shows it.
    pub show_history: bool,
    /// The file that keeps earlier prompts.
    pub history: Option<PathBuf>,
    /// By default, that of the user's environment.
    pub keybindings: Option<PathBuf>,
    pub has_vi_keys: bool,
    /// To show until the session has said where it is.
    pub workspace: Option<PathBuf>,
    pub home: Option<PathBuf>,
    /// The line on which a supervisor of this machine serves `protocol::input`.
    pub supervisor: Option<Channel>,
}

/// Returns when the user leaves, or the [`Feed`] ends.
pub fn run(link: Link, send: Outlet, mut options: Options) -> anyhow::Result<()> {
    options.home = options.home.or_else(std::env::home_dir);
    options.keybindings = options.keybindings.or_else(|| {
        let folder = std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from);
        let folder = folder.or(options.home.as_ref().map(|home| home.join(".claude")));
        Some(folder?.join("keybindings.json"))
    });
    let chat = chat::Chat::open(send, &options);
    match link.is_plain {
        true => plain::run(link, chat, options),
        false => rich::run(link, chat, options),
    }
}
