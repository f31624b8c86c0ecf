//! The flags that choose MCP servers.

use std::ffi::OsString;

use cordon_protocol::agent::Options;
use cordon_supervisor::builtin::servers::Choice;

#[derive(Default, clap::Args)]
pub struct ServerFlags {
    /// Add the MCP servers of a file such as .mcp.json, or of inline JSON
    #[arg(long, value_name = "FILE|JSON", num_args = 1..)]
    pub mcp_config: Vec<OsString>,
    /// Use no MCP servers but those of --mcp-config and the administrator's
    #[arg(long)]
    pub strict_mcp_config: bool,
}

impl ServerFlags {
    pub fn into_choice(self, options: &Options) -> Choice {
        Choice {
            configs: self.mcp_config,
            is_strict: self.strict_mcp_config,
            sources: options.setting_sources.clone(),
        }
    }
}
