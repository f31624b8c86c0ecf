//! The user's word on the servers that a repository ships in `.mcp.json`.

use anyhow::{bail, ensure};
use cordon_settings::{Flags, Places};
use cordon_supervisor::Context;
use cordon_supervisor::builtin::servers::saved::{Saved, hash};
use cordon_supervisor::builtin::servers::{Declaration, read_file};
use cordon_text::printable;

use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Only these servers
    names: Vec<String>,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

/// Those of `names`, or all.
fn shipped(names: &[String], places: &Places) -> anyhow::Result<Vec<Declaration>> {
    let mut all = read_file(&places.workspace.root.join(".mcp.json"))?;
    if places.cwd != places.workspace.root {
        let nearer = read_file(&places.cwd.join(".mcp.json"))?;
        all.retain(|server| nearer.iter().all(|other| other.name != server.name));
        all.extend(nearer);
    }
    if let Some(name) = names
        .iter()
        .find(|name| all.iter().all(|it| it.name != **name))
    {
        bail!(".mcp.json has no server named {}", printable(name));
    }
    ensure!(!all.is_empty(), "this project has no servers in .mcp.json");
    all.retain(|server| names.is_empty() || names.contains(&server.name));
    Ok(all)
}

pub fn approve(args: Args) -> anyhow::Result<()> {
    let places = crate::places()?;
    let servers = shipped(&args.names, &places)?;
    terminal::print(|out| {
        servers.iter().try_for_each(|it| {
            writeln!(
                out,
                "{}",
                printable(format!("{}: {}: {}", it.origin, it.name, it.written))
            )
        })
    })?;
    if !args.yes {
        ensure!(
            terminal::can_ask(),
            "there is no terminal to ask at: add --yes"
        );
        terminal::confirm("let these start with the agent, confined as its commands are?")?;
    }
    Saved::update(&places.state_dir, |saved| {
        let project = saved.project(&places.workspace.root);
        for server in &servers {
            project.rejected.remove(&server.name);
            project
                .approved
                .insert(server.name.clone(), hash(&server.written));
        }
        Ok(())
    })?;
    say!("approved, for as long as the entries stay as they are");
    Ok(())
}

pub fn reject(names: Vec<String>) -> anyhow::Result<()> {
    let places = crate::places()?;
    shipped(&names, &places)?;
    Saved::update(&places.state_dir, |saved| {
        let project = saved.project(&places.workspace.root);
        project.approved.retain(|name, _| !names.contains(name));
        project.rejected.extend(names);
        Ok(())
    })
}

pub fn reset() -> anyhow::Result<()> {
    let places = crate::places()?;
    Saved::update(&places.state_dir, |saved| {
        let project = saved.project(&places.workspace.root);
        (project.approved, project.rejected) = Default::default();
        Ok(())
    })?;
    say!("your choices for this project's servers are forgotten");
    let context = Context::load(&Flags::default(), places)?;
    let merged = &context.settings.merged;
    let lists = ["enabledMcpjsonServers", "disabledMcpjsonServers"].map(|key| merged.list(key));
    for setting in lists
        .into_iter()
        .flatten()
        .chain(merged.switched_on("enableAllProjectMcpServers"))
    {
        let rule = setting.rule();
        say!(
            "{}",
            printable(format!("{}: this still holds: {rule}", rule.origin))
        );
    }
    Ok(())
}
