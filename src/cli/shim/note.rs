//! The hook that passes a prompt, or the use of a file tool, on to the log.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cordon_files::read_limited;
use cordon_protocol::control::Client;
use cordon_text::without_lone_surrogates;
use serde_json::{Value, json};

/// The input holds what the tool read or wrote.
const LARGEST_INPUT: u64 = 64 << 20;

pub fn send(socket: &Path) -> anyhow::Result<()> {
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    let input = read_limited(stdin.into(), LARGEST_INPUT)?;
    let input = without_lone_surrogates(&String::from_utf8_lossy(&input));
    let input: Value = serde_json::from_str(&input)?;
    let note = match input["prompt"].as_str() {
        // More than the log keeps, and less than a line of the protocol holds.
        Some(prompt) => json!({"prompt": &prompt[..prompt.floor_char_boundary(1 << 18)]}),
        None => {
            let mut names = ["file_path", "notebook_path", "path"].into_iter();
            let path = names.find_map(|name| input["tool_input"][name].as_str());
            let cwd = Path::new(input["cwd"].as_str().unwrap_or_default());
            json!({"tool": input["tool_name"], "path": path.map(|path| cwd.join(path))})
        }
    };
    Client::connect(socket)?.call("agent.note", note)?;
    Ok(())
}
