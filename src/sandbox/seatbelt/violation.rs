//! Turns the kernel's reports in the system log into the events that the broker would have made.

use std::path::Path;

use cordon_audit::{Event, Kind};
use cordon_policy::{Access, Decision, Rule, View};

/// The event for one line of `log stream --style ndjson`, if it is a refusal in the sandbox `tag`
/// that a user would want to hear of. Programs ask for optional services and sysctls all the time.
pub fn event(line: &str, tag: &str, view: &View) -> Option<Event> {
    let entry: serde_json::Value = serde_json::from_str(line).ok()?;
    // Any program can write to the log, but only the kernel as process 0.
    let message = entry["eventMessage"]
        .as_str()
        .filter(|_| entry["processID"] == 0)?;
    // `[N duplicate reports for ]Sandbox: NAME(PID) deny(1) OPERATION[ TARGET]`, then the tag.
    let (repeats, report) = message
        .strip_suffix(tag)?
        .strip_suffix('\n')?
        .split_once("Sandbox: ")?;
    let (who, what) = report.split_once(") deny(")?;
    let (process, pid) = who.rsplit_once('(')?;
    let what = what.split_once(") ")?.1;
    let (operation, target) = what.split_once(' ').unwrap_or((what, ""));
    let count = repeats
        .split(' ')
        .next()
        .and_then(|count| count.parse().ok());
    Some(Event {
        process: Some(process.to_owned()),
        pid: pid.parse().ok(),
        operation: Some(operation.to_owned()),
        count: count.unwrap_or(1),
        ..refusal(operation, target, view)?
    })
}

fn refusal(operation: &str, target: &str, view: &View) -> Option<Event> {
    let by_default = |kind, text, remedy: &str| Event {
        remedy: Some(remedy.to_owned()),
        ..Event::new(kind, Decision::Deny, Rule::built_in("default", text))
    };
    let port = target
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse().ok());
    let path = Some(Path::new(target)).filter(|path| path.is_absolute());
    match (operation, path) {
        ("mach-lookup", _) if target == "com.apple.trustd.agent" => Some(by_default(
            Kind::Permission,
            "the system's certificate checks are out of reach, so Go programs report `x509: OSStatus -26276`",
            "set sandbox.enableWeakerNetworkIsolation; that service can fetch URLs for the command",
        )),
        ("appleevent-send" | "lsopen", _) => Some(by_default(
            Kind::Permission,
            "an application would run outside the sandbox",
            "add the command to sandbox.excludedCommands",
        )),
        ("network-outbound", Some(path)) if !path.ends_with("mDNSResponder") => Some(Event {
            path: Some(path.into()),
            ..by_default(
                Kind::Network,
                "the host's Unix sockets are unreachable",
                "add the path to sandbox.network.allowUnixSockets",
            )
        }),
        // The kernel names the port, and never the host.
        ("network-outbound", None) => Some(Event {
            port,
            ..by_default(
                Kind::Network,
                "the proxy is the only way out",
                "have the program use HTTPS_PROXY, or add a loopback port to sandbox.network.allowLocalPorts",
            )
        }),
        ("network-bind" | "network-inbound", None) => Some(Event {
            port,
            ..by_default(
                Kind::Network,
                "a server would be on the host's network",
                "--publish the port",
            )
        }),
        ("file-read-metadata", Some(path)) if view.read(path).allowed => None,
        (_, Some(path)) if operation.starts_with("file-write") || operation == "file-link" => {
            Some(file(Access::Write, path, view))
        }
        (_, Some(path))
            if operation.starts_with("file-") || operation.starts_with("process-exec") =>
        {
            Some(file(Access::Read, path, view))
        }
        _ => None,
    }
}

fn file(access: Access, path: &Path, view: &View) -> Event {
    let verdict = Some(view.decide(access, path)).filter(|verdict| !verdict.allowed);
    let verdict = verdict.or_else(|| {
        view.guards_beneath(path)
            .filter(|_| access == Access::Write)
    });
    let stricter = || {
        Rule::built_in(
            "default",
            "the seatbelt backend is stricter here than the rules",
        )
    };
    let rule = verdict.map_or_else(stricter, |verdict| verdict.rule.clone());
    let kind = match access {
        Access::Read => Kind::FsRead,
        Access::Write => Kind::FsWrite,
    };
    Event {
        path: Some(path.into()),
        ..Event::new(kind, Decision::Deny, rule)
    }
}
