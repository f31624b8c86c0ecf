//! `cordon mcp list` and `get`. A server is tried as the agent would start it: confined, and only
//! if it may be used.

use std::io::{self, Write};

use cordon_protocol::mcp::CHECK_ARGUMENT;
use cordon_supervisor::builtin::servers::Server;
use cordon_text::{json_line, printable};
use serde_json::{Map, Value, json};

use super::session::Session;
use crate::agent::servers::ServerFlags;
use crate::flags::PolicyFlags;
use crate::terminal;

const HIDDEN: &str = "(hidden)";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    servers: ServerFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// With a `name`, only that server, and in full.
pub fn run(args: Args, name: Option<&str>) -> anyhow::Result<()> {
    let flags = args.policy.into_flags();
    let choice = args.servers.into_choice(&Default::default());
    let rows = Session::with(flags, Some(&choice), Some(CHECK_ARGUMENT), |session| {
        let servers = session.live.servers()?;
        let mut notices = servers.take_notices();
        let chosen = match name {
            Some(name) => vec![servers.find(name)?],
            None => servers.all(),
        };
        let (answer, more) = session.run_loop(|it| name.is_none_or(|name| name == it.name))?;
        let rows: Vec<_> = chosen
            .iter()
            .map(|it| row(it, &answer["mcpServers"]))
            .collect();
        // A row says the same.
        let errors = rows.iter().filter_map(|row| row["error"].as_str());
        let errors: Vec<_> = errors.map(printable).collect();
        notices.extend(more);
        notices.retain(|notice| !errors.iter().any(|error| notice.ends_with(error)));
        notices.iter().for_each(|notice| say!("{notice}"));
        Ok(rows)
    })?;
    if rows.is_empty() && !args.json {
        say!("there are no MCP servers: add one with `cordon mcp add`");
    }
    terminal::print(|out| match (args.json, name) {
        (true, None) => write!(out, "{}", json_line(json!(rows))),
        (true, Some(_)) => write!(out, "{}", json_line(&rows[0])),
        (false, _) => rows
            .iter()
            .try_for_each(|row| print(out, row, name.is_some())),
    })
}

fn row(server: &Server, statuses: &Value) -> Value {
    let mut statuses = statuses.as_array().into_iter().flatten();
    let status = statuses.find(|status| status["name"] == server.name());
    let status = status.unwrap_or(&Value::Null);
    let tools = status["tools"].as_array().into_iter().flatten();
    let declaration = &server.declaration;
    json!({
        "name": server.name(), "scope": declaration.scope.name(), "source": declaration.origin.to_string(),
        "status": status["status"], "error": status["error"], "entry": without_secrets(&declaration.written),
        "server": status["serverInfo"], "revision": status["cordon"]["revision"],
        "tools": tools.map(|tool| tool["name"].clone()).collect::<Value>(),
        "prompts": status["cordon"]["prompts"].as_array().cloned().unwrap_or_default(),
    })
}

fn without_secrets(entry: &Value) -> Value {
    let mut entry: Map<_, _> = entry.as_object().cloned().unwrap_or_default();
    for (member, value) in &mut entry {
        match (member.as_str(), value) {
            ("env" | "headers", Value::Object(table)) => {
                table.values_mut().for_each(|value| *value = HIDDEN.into())
            }
            ("url", Value::String(url)) => {
                if let Some(start) = url.find('?') {
                    url.replace_range(start + 1.., HIDDEN);
                }
            }
            _ => {}
        }
    }
    entry.into()
}

fn print(out: &mut dyn Write, row: &Value, in_full: bool) -> io::Result<()> {
    let text = |value: &Value| printable(value.as_str().unwrap_or_default());
    let words =
        |list: &Value| -> Vec<_> { list.as_array().into_iter().flatten().map(text).collect() };
    let entry = &row["entry"];
    let target = [
        vec![text(entry.get("command").unwrap_or(&entry["url"]))],
        words(&entry["args"]),
    ];
    let (name, scope, status) = (
        text(&row["name"]),
        text(&row["scope"]),
        text(&row["status"]),
    );
    writeln!(
        out,
        "{name} ({scope}): {status}: {}",
        target.concat().join(" ")
    )?;
    let mut lines = vec![("why", text(&row["error"]))];
    if in_full {
        let server = [&row["server"]["name"], &row["server"]["version"]].map(text);
        lines.extend([
            ("from", text(&row["source"])),
            ("entry", printable(entry.to_string())),
            ("server", server.join(" ").trim().to_owned()),
            ("revision", text(&row["revision"])),
            ("tools", words(&row["tools"]).join(", ")),
            ("prompts", words(&row["prompts"]).join(", ")),
        ]);
    }
    lines.retain(|(_, value)| !value.is_empty());
    lines
        .iter()
        .try_for_each(|(label, value)| writeln!(out, "  {label}: {value}"))
}
