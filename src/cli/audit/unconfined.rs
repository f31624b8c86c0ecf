//! The collector's search for known agents that run outside every sandbox.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use cordon_audit::forward::spool;
use cordon_audit::{Account, Event, Kind, Record, Store, Writer, new_session_name};
use cordon_policy::{AuditPolicy, Decision, Rule};

const INTERVAL: Duration = Duration::from_secs(10);
/// One user's agent is logged once in this time, so that nobody can fill the disk with sightings.
const QUIET: Duration = Duration::from_secs(60 * 60);
const DEEPEST: usize = 64;

/// Each agent's program, and its package where an interpreter runs it.
const AGENTS: [(&str, &str); 7] = [
    ("claude", "/@anthropic-ai/claude-code/"),
    ("codex", "/@openai/codex/"),
    ("gemini", "/@google/gemini-cli/"),
    ("copilot", "/@github/copilot/"),
    ("opencode", "/opencode-ai/"),
    ("cursor-agent", "/cursor-agent/"),
    ("aider", "/aider/"),
];
const INTERPRETERS: [&str; 4] = ["node", "bun", "deno", "python"];

/// What `/proc/PID/status` tells anybody of a process.
struct Status {
    name: String,
    parent: u32,
    uid: u32,
    is_filtered: bool,
}

impl Status {
    fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name| {
            let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
            rest.split_whitespace().next()
        };
        Some(Self {
            name: field("Name:").unwrap_or_default().to_owned(),
            parent: field("PPid:")?.parse().ok()?,
            uid: field("Uid:")?.parse().ok()?,
            is_filtered: field("Seccomp:") == Some("2") && field("NoNewPrivs:") == Some("1"),
        })
    }

    /// A container has a filter too, but no supervisor above it.
    fn is_confined(&self) -> bool {
        let ancestors = std::iter::successors(Self::of(self.parent), |it| Self::of(it.parent));
        self.is_filtered && ancestors.take(DEEPEST).any(|it| it.name == "cordon")
    }
}

/// Looks through the machine's processes, for ever.
pub fn watch(store: &Store, policy: &AuditPolicy) {
    let mut logged: HashMap<(u32, &str), Instant> = HashMap::new();
    loop {
        logged.retain(|_, when| when.elapsed() < QUIET);
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let Some((status, agent)) = agent_at(pid) else {
                continue;
            };
            if logged.contains_key(&(status.uid, agent)) || status.is_confined() {
                continue;
            }
            logged.insert((status.uid, agent), Instant::now());
            if let Err(why) = log(store, policy, (pid, status.uid), agent) {
                say!("cannot log an unconfined {agent}: {why:#}");
            }
        }
        thread::sleep(INTERVAL);
    }
}

fn agent_at(pid: u32) -> Option<(Status, &'static str)> {
    let status = Status::of(pid)?;
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    file.take(4096).read_to_end(&mut line).ok()?;
    let line = String::from_utf8_lossy(&line);
    let mut words = line.split('\0');
    let program = file_name(words.next()?);
    let is_interpreter = INTERPRETERS.iter().any(|it| program.starts_with(it));
    let script = words.find(|word| !word.starts_with('-'));
    let script = script.filter(|_| is_interpreter).unwrap_or_default();
    let (agent, _) = AGENTS.into_iter().find(|(name, package)| {
        [status.name.as_str(), program, file_name(script)].contains(name)
            || script.contains(package)
    })?;
    Some((status, agent))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The arguments stay out of the log, since they may hold a prompt.
fn log(
    store: &Store,
    policy: &AuditPolicy,
    (pid, uid): (u32, u32),
    agent: &str,
) -> anyhow::Result<()> {
    let session = new_session_name()?;
    let mut writer = Writer::create(store, &session, policy)?.owned_by(&Account::of(uid));
    spool::enqueue(store, &session, &policy.forwarding)?;
    let rule = Rule::built_in("audit", "a known agent runs outside Cordon");
    writer.append(&mut Record::new(Event {
        process: Some(agent.to_owned()),
        pid: Some(pid),
        ..Event::new(Kind::Unconfined, Decision::Allow, rule)
    }))?;
    Ok(writer.seal(&mut Record::seal())?)
}
