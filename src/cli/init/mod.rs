//! `cordon init`: find what the project needs, show it, and write and trust `.cordon.toml`.

mod registries;
mod toolchains;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;

use anyhow::bail;
use cordon_policy::network::{Host, NetworkPolicy};
use cordon_policy::presets;
use cordon_settings::Places;
use cordon_settings::amend::{Addition, Entry};
use cordon_settings::keys::{ALLOWED_DOMAINS, LOCAL_PORTS, PRESETS_KEY};
use cordon_text::{json_line, printable};
use serde::Serialize;
use serde_json::json;

use crate::policy::print;
use crate::project_file::Amendment;
use crate::terminal;
use registries::Registry;
use toolchains::Toolchain;

/// More hosts than this would scroll the first ones out of sight.
const MOST_OF_A_PROJECTS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Write and trust without asking
    #[arg(long, short)]
    yes: bool,
    /// Print one JSON object. Without --yes, nothing is changed
    #[arg(long)]
    json: bool,
}

/// What was found, and what becomes of it.
#[derive(Default)]
struct Findings {
    additions: Vec<Addition>,
    withheld: Vec<Withheld>,
    /// How many were not even listed.
    surplus: usize,
}

#[derive(Serialize)]
struct Withheld {
    host: String,
    found_in: String,
    reason: &'static str,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let places = crate::places()?;
    if places.home.starts_with(&places.workspace.root) {
        bail!("this is no project, since it is or holds the home folder: run it in a project");
    }
    let findings = examine(&places);
    let amendment = Amendment::prepare(&findings.additions, &places)?;
    if !args.json {
        print(&(findings.in_words()? + &amendment.describe()?))?;
    }
    let asks = !args.yes && !args.json;
    if asks && (amendment.changes_the_file() || amendment.has_unseen_grants) {
        if !terminal::can_ask() {
            bail!("there is no terminal to ask on: review the list, then use `cordon init --yes`");
        }
        terminal::confirm("Write .cordon.toml, and trust it?")?;
    }
    let applies = args.yes || asks;
    let is_trusted = applies && amendment.apply(asks, &places)?;
    if args.json {
        let found = findings.additions.iter();
        let found =
            found.map(|it| json!({"key": it.key, "value": it.value.to_json(), "found_in": it.why}));
        print(&json_line(json!({
            "v": 1,
            "file": amendment.path.to_string_lossy(),
            "found": found.collect::<Vec<_>>(),
            "withheld": findings.withheld,
            "grants": amendment.grants(),
            "written": applies && amendment.changes_the_file(),
            "trusted": is_trusted,
        })))?;
    }
    Ok(ExitCode::from(u8::from(applies && !is_trusted)))
}

fn examine(places: &Places) -> Findings {
    let files = toolchains::project_files(&places.workspace.root);
    let found = toolchains::detect(&files);
    let mut findings = Findings::default();
    for Toolchain { preset, marker } in &found {
        findings.add(PRESETS_KEY, Entry::Text((*preset).to_owned()), marker);
    }
    let names: Vec<_> = found.iter().map(|toolchain| toolchain.preset).collect();
    let is_covered = |it: &Registry| {
        names
            .iter()
            .any(|name| presets::allows(name, &it.host, it.port))
    };
    let mut seen = BTreeSet::new();
    let mut is_new = |it: &Registry| !is_covered(it) && seen.insert(it.host.authority(it.port));

    let mut users = registries::of_user(places, &files);
    users.retain(&mut is_new);
    let mut projects = registries::of_project(&places.workspace.root, &files);
    projects.retain(&mut is_new);
    findings.surplus = projects.len().saturating_sub(MOST_OF_A_PROJECTS);
    projects.truncate(MOST_OF_A_PROJECTS);
    users.iter().for_each(|it| findings.weigh(it, true));
    projects.iter().for_each(|it| findings.weigh(it, false));
    findings
}

impl Findings {
    fn add(&mut self, key: &'static str, value: Entry, why: &str) {
        let why = why.to_owned();
        self.additions.push(Addition { key, value, why });
    }

    /// A repository's word does not open this machine's own services.
    fn weigh(&mut self, registry: &Registry, is_users: bool) {
        let Registry { host, port, origin } = registry;
        let is_local = match host {
            Host::Name(name) => name.as_str() == "localhost",
            Host::Ip(ip) => [
                IpAddr::from(Ipv4Addr::LOCALHOST),
                Ipv6Addr::LOCALHOST.into(),
            ]
            .contains(ip),
        };
        if is_users && is_local {
            self.add(LOCAL_PORTS, Entry::Port(*port), origin);
        } else if is_users || !NetworkPolicy::default().is_closed(host, Some(*port)) {
            self.add(ALLOWED_DOMAINS, Entry::Text(host.authority(*port)), origin);
        } else {
            self.withheld.push(Withheld {
                host: host.authority(*port),
                found_in: origin.clone(),
                reason: "it is this machine's, or another guarded address",
            });
        }
    }

    fn in_words(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::from(match self.additions.is_empty() {
            true => "No toolchain was found. `cordon run --ask` asks for what a command needs.\n",
            false => "Found:\n",
        });
        for Addition { value, why, .. } in &self.additions {
            let what = match value {
                Entry::Text(text) | Entry::Literal(text) => text.clone(),
                Entry::Port(port) => format!("localhost:{port}"),
            };
            writeln!(text, "  {what:<32} {}", printable(why))?;
        }
        for it in &self.withheld {
            let (host, origin, reason) = (&it.host, printable(&it.found_in), it.reason);
            writeln!(text, "Not granted: {host} ({origin}), since {reason}.")?;
        }
        if self.surplus > 0 {
            let more = self.surplus;
            writeln!(
                text,
                "Not granted: {more} more hosts that the project names."
            )?;
        }
        Ok(text)
    }
}
