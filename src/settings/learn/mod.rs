//! Turns refusals into the smallest settings that would allow them.
//!
//! A confined command chooses what it is refused, so the log is a stranger's wish list. Only what
//! merely lacks a grant is proposed, never what a rule denies. Then the proposal is merged with the
//! real layers, and whatever that does not allow, as under a lock, is taken out again.

mod folders;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_policy::network::Host;
use cordon_policy::{
    Decision, Effect, FileRules, Layer, Policy, Rule, Verdict, presets, variable_remedy,
};
use cordon_text::printable;
pub use folders::Folders;

use super::amend::Entry as Value;
use super::document::Syntax;
use super::keys::{ALLOW_READ, ALLOW_WRITE, ALLOWED_DOMAINS, DENY_READ, LOCAL_PORTS, PRESETS_KEY};
use super::{Document, Error, Places, Settings, Status, build};

/// What was refused.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Read(PathBuf),
    Write(PathBuf),
    /// A refused lookup has no port.
    Host(String, Option<u16>),
    Socket(PathBuf),
    /// A variable that the command did not inherit.
    Variable(String),
}

/// How often, and by whom.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub count: u64,
    pub processes: BTreeSet<String>,
}

/// A list, and one entry of it.
type Entry = (&'static str, Value);

/// Whoever reaches these ports of Docker, Chrome and Node's inspector can run anything.
const COMMANDING_PORTS: [u16; 4] = [2375, 2376, 9222, 9229];

#[derive(Debug, Default)]
pub struct Proposal {
    refusals: BTreeMap<Target, Seen>,
    /// With what each is for.
    entries: BTreeMap<Entry, Vec<Target>>,
    /// With the reason for each.
    withheld: BTreeMap<Target, String>,
}

/// The policy in force, and the layers that it was made of.
pub struct Learner<'a> {
    pub policy: &'a Policy,
    pub settings: &'a Settings,
    pub documents: &'a [Document],
    pub places: &'a Places,
    /// The user's `PATH`.
    pub search_path: Vec<PathBuf>,
}

/// What one refusal calls for.
enum Cure {
    /// The policy allows it by now.
    Nothing,
    Add(Entry),
    Read,
    Write,
    Withheld(String),
}

impl Learner<'_> {
    pub fn propose(&self, refusals: BTreeMap<Target, Seen>) -> Result<Proposal, Error> {
        let secrets = self.secrets()?;
        let folders = Folders::new(&self.policy.files, self.places, &self.search_path);
        let mut proposal = Proposal::default();
        let (mut reads, mut writes) = (BTreeMap::new(), BTreeMap::new());
        for target in refusals.keys().cloned() {
            let cure = match &target {
                Target::Read(path) => self.cure_path(path, false, &secrets, &folders),
                Target::Write(path) => self.cure_path(path, true, &secrets, &folders),
                Target::Host(host, port) => self.cure_host(host, *port, &refusals),
                Target::Socket(path) => self.cure_socket(path),
                Target::Variable(name) => self.cure_variable(name),
            };
            match (cure, &target) {
                (Cure::Withheld(why), _) => drop(proposal.withheld.insert(target, why)),
                (Cure::Add(entry), _) => proposal.add(entry, target),
                (Cure::Read, Target::Read(path)) => drop(reads.insert(path.clone(), target)),
                (Cure::Write, Target::Write(path)) => drop(writes.insert(path.clone(), target)),
                _ => {}
            }
        }
        for (folder, targets) in folders.cover(writes, Effect::AllowWrite) {
            let is_hidden = !self.policy.files.read(&folder).allowed;
            for target in targets {
                if is_hidden {
                    proposal.add(self.path_entry(ALLOW_READ, &folder), target.clone());
                }
                proposal.add(self.path_entry(ALLOW_WRITE, &folder), target);
            }
        }
        for (folder, targets) in folders.cover(reads, Effect::AllowRead) {
            for target in targets {
                proposal.add(self.path_entry(ALLOW_READ, &folder), target);
            }
        }
        proposal.refusals = refusals;
        self.try_out(&mut proposal)?;
        Ok(proposal)
    }

    /// The credential stores, even if some layer shows them, and every read deny but one that hides
    /// the whole home directory so that its parts can be listed.
    fn secrets(&self) -> Result<FileRules, Error> {
        let (default, _) = build(Vec::new(), self.places)?;
        let mut secrets = FileRules::default();
        for rule in default.files.as_added().chain(self.policy.files.as_added()) {
            let is_blanket = !rule.pattern.is_glob()
                && self.places.home.starts_with(rule.pattern.base())
                && rule.rule.origin.layer != Layer::Managed;
            if rule.effect == Effect::DenyRead && !rule.is_exception && !is_blanket {
                secrets.add(rule.clone());
            }
        }
        Ok(secrets)
    }

    fn cure_path(&self, path: &Path, writes: bool, secrets: &FileRules, folders: &Folders) -> Cure {
        let files = &self.policy.files;
        let verdict = if writes {
            files.write(path)
        } else {
            files.read(path)
        };
        let secret = secrets.read(path);
        let withheld = |why: &str| Cure::Withheld(why.to_owned());
        if verdict.allowed {
            Cure::Nothing
        } else if (&*secret.rule.key, secret.rule.origin.layer) == (DENY_READ, Layer::Default) {
            withheld("it is a credential store")
        } else if !secret.allowed {
            Cure::Withheld(denied_by(secret.rule))
        } else if !verdict.by_default && files.read(path).allowed {
            Cure::Withheld(denied_by(verdict.rule))
        } else if let Some(name) = presets::for_cache(&self.places.home, path).filter(|_| writes) {
            self.cure_by_preset(name)
        } else if writes && folders.holds_programs(path) {
            withheld("programs outside the sandbox run, or are set up by, what lies there")
        } else if folders.is_wide(path) {
            withheld("it would grant too much (if the folder is only missing, make it)")
        } else if path.to_str() != Some(&printable(path)) {
            withheld("its name cannot be shown faithfully")
        } else if writes && self.policy.path_to_grant(path).is_none() {
            withheld("its name changes each time, and its folder would be too much")
        } else if writes {
            Cure::Write
        } else {
            Cure::Read
        }
    }

    fn cure_host(&self, name: &str, port: Option<u16>, all: &BTreeMap<Target, Seen>) -> Cure {
        let Ok(host) = name.parse::<Host>() else {
            return Cure::Withheld("it is no valid host".to_owned());
        };
        let network = &self.policy.network;
        let verdict = network.decide(&host, port);
        let with_port = |port| Target::Host(name.to_owned(), Some(port));
        let port_is_known = || {
            all.range(with_port(0)..=with_port(u16::MAX))
                .next()
                .is_some()
        };
        let preset = presets::for_host(&host, port.unwrap_or(443));
        if verdict.allowed() || port.is_none() && port_is_known() {
            Cure::Nothing
        } else if let Some(port) = port.filter(|&port| network.lacks_local_port(&host, port)) {
            match COMMANDING_PORTS.contains(&port) {
                true => Cure::Withheld("the service there can run anything".to_owned()),
                false => Cure::Add((LOCAL_PORTS, Value::Port(port))),
            }
        } else if network.is_closed(&host, port) {
            Cure::Withheld("it is this machine's, or another guarded address".to_owned())
        } else if !verdict.is_unlisted() {
            Cure::Withheld(denied_by(verdict.rule))
        } else if let Some(name) = preset.filter(|name| presets::has_cache(name)) {
            self.cure_by_preset(name)
        } else {
            let entry = port.map_or(host.to_string(), |port| host.authority(port));
            Cure::Add((ALLOWED_DOMAINS, Value::Text(entry)))
        }
    }

    /// The log cannot tell whether the command wanted a variable, and it may well be a secret.
    fn cure_variable(&self, name: &str) -> Cure {
        // A URL with a password is dropped whatever its variable's name.
        match self.policy.env.decide(name.as_ref(), "a://b:c@d".as_ref()) {
            (Decision::Deny, rule) => Cure::Withheld(format!(
                "it may be a secret; if it is needed, {}",
                variable_remedy(name, rule)
            )),
            _ => Cure::Nothing,
        }
    }

    fn cure_socket(&self, path: &Path) -> Cure {
        match self.policy.network.options.socket_grant(path) {
            Some(_) => Cure::Nothing,
            None => Cure::Withheld("the service behind it is not confined".to_owned()),
        }
    }

    fn path_entry(&self, key: &'static str, path: &Path) -> Entry {
        let text = match path.strip_prefix(&self.places.home) {
            Ok(rest) => format!("~/{}", rest.display()),
            Err(_) => path.display().to_string(),
        };
        match text.contains(['*', '?', '[', '\\']) || text.trim() != text {
            true => (key, Value::Literal(text)),
            false => (key, Value::Text(text)),
        }
    }

    /// A toolchain gets its preset, which keeps it out of the user's own cache and knows the hosts
    /// that it would ask for next.
    fn cure_by_preset(&self, name: &'static str) -> Cure {
        let built_in = format!("built-in {name}.toml");
        let mut named = self.settings.merged.list(PRESETS_KEY);
        match named.any(|entry| entry.text() == name)
            || self.settings.sources.iter().any(|it| it.name == built_in)
        {
            true => Cure::Withheld(format!(
                "the preset {name} is in force, and stands in for it"
            )),
            false => Cure::Add((PRESETS_KEY, Value::Text(name.to_owned()))),
        }
    }

    /// Merges the proposal with the real layers, and withholds what is refused all the same.
    fn try_out(&self, proposal: &mut Proposal) -> Result<(), Error> {
        let locks = &self.settings.merged.locks;
        let layer = match locks.binding(Layer::Flag, "") {
            Some(_) => Layer::User,
            None => Layer::Flag,
        };
        let text = proposal.settings().to_string();
        let name = "the proposal";
        let mut documents = self.documents.to_vec();
        documents.push(Document::from_text(
            layer,
            name,
            text.as_bytes(),
            Syntax::Json,
            self.places,
        )?);
        let (policy, settings) = build(documents, self.places)?;

        let mut locked = BTreeMap::new();
        for setting in settings.merged.all().filter(|s| s.source.name == name) {
            if let Status::Locked(lock) = &setting.status {
                locked.insert(setting.key.name, lock);
            }
        }
        let withheld = &mut proposal.withheld;
        for (&(key, _), targets) in &proposal.entries {
            for target in targets {
                // A preset is of no use without its hosts.
                let keys = match key {
                    PRESETS_KEY => [key, ALLOWED_DOMAINS],
                    _ => [key, key],
                };
                let lock = keys.iter().find_map(|key| {
                    let lock = locked.get(key)?;
                    Some(format!("{lock} ({}) locks {key}", lock.origin))
                });
                let why = lock.or_else(|| match target {
                    Target::Read(path) => refusal(policy.files.read(path)),
                    Target::Write(path) if key != PRESETS_KEY => refusal(policy.files.write(path)),
                    Target::Host(host, port) => {
                        let verdict = policy.network.decide(&host.parse().ok()?, *port);
                        (!verdict.allowed()).then(|| denied_by(verdict.rule))
                    }
                    _ => None,
                });
                withheld.extend(why.map(|why| (target.clone(), why)));
            }
        }
        proposal.entries.retain(|_, targets| {
            targets.retain(|target| !withheld.contains_key(target));
            !targets.is_empty()
        });
        Ok(())
    }
}

impl Proposal {
    fn add(&mut self, entry: Entry, target: Target) {
        self.entries.entry(entry).or_default().push(target);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

fn refusal(verdict: Verdict) -> Option<String> {
    (!verdict.allowed).then(|| denied_by(verdict.rule))
}

fn denied_by(rule: &Rule) -> String {
    format!("{rule} ({}) stands against it", rule.origin)
}
