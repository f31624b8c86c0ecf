//! The `cordon-agent` binary. `cordon agent` starts it once for each of its parts.
//!
//! It holds no key and makes no sandbox: whatever confines it is `cordon`.

use std::process::ExitCode;

use cordon_protocol::agent::{FILES_ARGUMENT, LIST_ARGUMENT, LOOP_ARGUMENT};
use cordon_protocol::frontend::{ARGUMENT, VERSION_LINE};
use cordon_protocol::mcp::{CHECK_ARGUMENT, SERVE_ARGUMENT};
use cordon_protocol::remote;

fn main() -> ExitCode {
    if let Some(status) = cordon_agent::serve_parsers() {
        return status;
    }
    let first = std::env::args_os().nth(1).unwrap_or_default();
    match first.to_str() {
        Some(ARGUMENT) => cordon_frontend::main(),
        Some(LOOP_ARGUMENT) => cordon_agent::main(),
        Some(SERVE_ARGUMENT) => cordon_agent::serve_tools(),
        Some(CHECK_ARGUMENT) => cordon_agent::check_servers(),
        Some(LIST_ARGUMENT) => cordon_agent::list(),
        Some(FILES_ARGUMENT) => cordon_agent::files(),
        Some(remote::ARGUMENT) => cordon_remote::main(),
        Some(remote::ATTACH_ARGUMENT) => cordon_remote::attach::main(),
        Some("--version" | "-V") => {
            print!("{VERSION_LINE}");
            ExitCode::SUCCESS
        }
        _ => {
            eprintln!("cordon-agent is a part of Cordon: run `cordon agent`");
            ExitCode::from(125)
        }
    }
}
