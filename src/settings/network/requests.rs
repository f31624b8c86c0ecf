//! Rules that may name methods and paths. An entry is `"host[/glob]"`, sandbox-runtime's
//! `{path}` with the same in it, or Claude Code's `{domain, access, path}`.

use cordon_policy::Decision::{self, Allow, Ask, Deny};
use cordon_policy::network::{HostError, HostPattern, Methods, NetworkPolicy, Requests};

use super::{TERMINATE, member, needs_termination, texts};
use crate::{Error, Findings, Kind, Merged, Node, Setting};

const LISTS: [(&str, Decision, Methods); 9] = [
    ("sandbox.network.allow", Allow, Methods::All),
    ("sandbox.network.allowRead", Allow, Methods::Read),
    ("sandbox.network.allowWrite", Allow, Methods::All),
    ("sandbox.network.ask", Ask, Methods::All),
    ("sandbox.network.askRead", Ask, Methods::All),
    ("sandbox.network.askWrite", Ask, Methods::Write),
    ("sandbox.network.deny", Deny, Methods::All),
    ("sandbox.network.denyRead", Deny, Methods::All),
    ("sandbox.network.denyWrite", Deny, Methods::Write),
];

pub fn read(
    merged: &Merged,
    network: &mut NetworkPolicy,
    findings: &mut Findings,
) -> Result<(), Error> {
    let terminates = merged
        .value(TERMINATE)
        .is_some_and(|s| s.node.flag() != Some(false));
    for (key, decision, methods) in LISTS {
        for setting in merged.list(key) {
            let entries = entries(setting, decision, methods, findings)?;
            if !terminates && entries.iter().any(|(_, requests)| !requests.is_all()) {
                needs_termination(setting, findings);
            }
            for (hosts, requests) in entries {
                network.add_for_requests(decision, hosts, requests, setting.rule());
            }
            if let Some(reason) = member(setting, "reason", "a string", Node::text)? {
                network
                    .options
                    .reasons
                    .push((setting.rule().text, reason.to_owned()));
            }
        }
    }
    Ok(())
}

fn entries(
    setting: &Setting,
    decision: Decision,
    methods: Methods,
    findings: &mut Findings,
) -> Result<Vec<(HostPattern, Requests)>, Error> {
    setting.expect_members(&[
        "access", "domain", "path", "reason", "unless", "when", "yesLasts",
    ])?;
    if ["when", "unless"]
        .iter()
        .any(|name| setting.node.get(name).is_some())
    {
        let effect = if decision == Allow {
            "allows nothing"
        } else {
            "always applies"
        };
        let message = format!("\"when\" and \"unless\" are not evaluated, so this rule {effect}");
        findings.add(Kind::Ignored, setting.place(), message);
        if decision == Allow {
            return Ok(Vec::new());
        }
    }
    let word = |node: &'_ Node| {
        ["read", "write"]
            .into_iter()
            .find(|&word| node.text() == Some(word))
    };
    let methods = match (
        member(setting, "access", "\"read\" or \"write\"", word)?,
        decision,
    ) {
        (Some("read"), Allow) => Methods::Read,
        (Some("write"), Ask | Deny) => Methods::Write,
        _ => methods,
    };
    let mut entries = Vec::new();
    for place in places(setting)? {
        let wrong = |why: &dyn std::fmt::Display| {
            setting.error(&setting.node, format!("\"{place}\": {why}"))
        };
        let (hosts, path) = split(&place).map_err(|error| wrong(&error))?;
        if path.is_some_and(|path| path.contains(['?', '#', '[', '{'])) {
            return Err(wrong(&"a path takes * and ** as wildcards, and no query"));
        }
        // A refused path covers what lies beneath it.
        let path = path.map(|path| {
            if decision == Allow {
                path.to_owned()
            } else {
                format!("{path}/**")
            }
        });
        entries.push((hosts, Requests::new(methods, path.as_deref())));
    }
    Ok(entries)
}

/// The entry as a list of `host[/glob]`.
fn places(setting: &Setting) -> Result<Vec<String>, Error> {
    let list = |name| member(setting, name, "a string or a list of strings", texts);
    Ok(
        match (setting.node.text(), list("domain")?, list("path")?) {
            (Some(text), ..) => vec![text.to_owned()],
            (_, Some(domains), Some(paths)) => {
                let join = |domain| paths.iter().map(move |path| format!("{domain}//{path}"));
                domains.into_iter().flat_map(join).collect()
            }
            (_, Some(places), None) | (_, None, Some(places)) => {
                places.into_iter().map(str::to_owned).collect()
            }
            (_, None, None) => {
                return Err(
                    setting.error(&setting.node, "this entry needs a \"domain\" or a \"path\"")
                );
            }
        },
    )
}

/// A slash starts a path, unless it is that of a CIDR range.
fn split(place: &str) -> Result<(HostPattern, Option<&str>), HostError> {
    match (place.parse(), place.trim().split_once('/')) {
        (Err(error), Some((host, _))) if host.ends_with(':') => Err(error),
        (Err(_), Some((host, path))) => Ok((host.parse()?, Some(path))),
        (whole, _) => Ok((whole?, None)),
    }
}
