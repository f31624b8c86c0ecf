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
use cordon_policy::{Effect, FileRules, Layer, Policy, Rule, Verdict, presets};
use cordon_text::printable;
use folders::Folders;

use super::document::Syntax;
use super::keys::{ALLOW_READ, ALLOW_WRITE, ALLOWED_DOMAINS, DENY_READ};
use super::{Document, Error, Places, Settings, Status, build, embedded};

/// What was refused.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Read(PathBuf),
    Write(PathBuf),
    /// A refused lookup has no port.
    Host(String, Option<u16>),
    Socket(PathBuf),
}

/// How often, and by whom.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub count: u64,
    pub processes: BTreeSet<String>,
}

/// One entry of a list, or one member of a map.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    key: &'static str,
    member: Option<String>,
    value: String,
    /// A path that would be read as a glob.
    is_literal: bool,
}

/// What an entry is for.
#[derive(Debug, Clone, Default)]
struct Need {
    targets: Vec<Target>,
    preset: Option<&'static str>,
}

#[derive(Debug, Default)]
pub struct Proposal {
    refusals: BTreeMap<Target, Seen>,
    entries: BTreeMap<Entry, Need>,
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
    Host(String),
    Read,
    Write,
    Preset(&'static str),
    Withheld(String),
}

impl Learner<'_> {
    pub fn propose(&self, refusals: BTreeMap<Target, Seen>) -> Result<Proposal, Error> {
        let secrets = self.secrets()?;
        let folders = Folders::new(&self.policy.files, self.places, &self.search_path);
        let mut proposal = Proposal::default();
        let (mut reads, mut writes) = (BTreeMap::new(), BTreeMap::new());
        let mut by_preset: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for target in refusals.keys().cloned() {
            let cure = match &target {
                Target::Read(path) => self.cure_path(path, false, &secrets, &folders),
                Target::Write(path) => self.cure_path(path, true, &secrets, &folders),
                Target::Host(host, port) => self.cure_host(host, *port, &refusals),
                Target::Socket(path) => self.cure_socket(path),
            };
            match (cure, &target) {
                (Cure::Withheld(why), _) => drop(proposal.withheld.insert(target, why)),
                (Cure::Preset(name), _) => by_preset.entry(name).or_default().push(target),
                (Cure::Host(host), _) => proposal.add(Entry::new(ALLOWED_DOMAINS, host), target),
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
        for (name, targets) in by_preset {
            self.add_preset(name, targets, &mut proposal)?;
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
            Cure::Preset(name)
        } else if writes && folders.holds_programs(path) {
            withheld("programs outside the sandbox run, or are set up by, what lies there")
        } else if folders.is_wide(path) {
            withheld("it would grant too much (if the folder is only missing, make it)")
        } else if path.to_str() != Some(&printable(path)) {
            withheld("its name cannot be shown faithfully")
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
        } else if network.is_closed(&host, port) {
            Cure::Withheld("it is this machine's, or another guarded address".to_owned())
        } else if !verdict.is_unlisted() {
            Cure::Withheld(denied_by(verdict.rule))
        } else if let Some(name) = preset.filter(|name| presets::has_cache(name)) {
            Cure::Preset(name)
        } else {
            Cure::Host(port.map_or(host.to_string(), |port| host.authority(port)))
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
        Entry {
            is_literal: text.contains(['*', '?', '[', '\\']) || text.trim() != text,
            ..Entry::new(key, text)
        }
    }

    /// A toolchain gets its preset, which keeps it out of the user's own cache and knows the hosts
    /// that it would ask for next.
    fn add_preset(
        &self,
        name: &'static str,
        targets: Vec<Target>,
        proposal: &mut Proposal,
    ) -> Result<(), Error> {
        let text = embedded::named(name).unwrap_or_default().as_bytes();
        let document = Document::from_text(Layer::Flag, name, text, Syntax::Toml, self.places)?;
        let (_, preset) = build(vec![document], self.places)?;
        let mut is_needed = false;
        for setting in preset.merged.all().filter(|s| s.layer() == Layer::Flag) {
            let mut in_force = self.settings.merged.list(setting.key.name);
            if !in_force.any(|s| (&s.member, s.text()) == (&setting.member, setting.text())) {
                let entry = Entry {
                    member: setting.member.clone(),
                    ..Entry::new(setting.key.name, setting.text().to_owned())
                };
                let need = proposal.entries.entry(entry).or_default();
                need.preset = Some(name);
                need.targets.extend_from_slice(&targets);
                is_needed = true;
            }
        }
        for target in targets.into_iter().filter(|_| !is_needed) {
            let why = format!("it is your own cache, which the preset {name} stands in for");
            proposal.withheld.insert(target, why);
        }
        Ok(())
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
                locked.insert((setting.key.name, setting.member.clone()), lock);
            }
        }
        let withheld = &mut proposal.withheld;
        for (entry, need) in &proposal.entries {
            let lock = locked.get(&(entry.key, entry.member.clone()));
            for target in &need.targets {
                let why = match (lock, target) {
                    (Some(lock), _) => {
                        Some(format!("{lock} ({}) locks {}", lock.origin, entry.key))
                    }
                    (_, Target::Read(path)) => refusal(policy.files.read(path)),
                    (_, Target::Write(path)) if need.preset.is_none() => {
                        refusal(policy.files.write(path))
                    }
                    _ if need.preset.is_some() && entry.key == ALLOWED_DOMAINS => {
                        let host = Host::with_port(&entry.value).ok();
                        let verdict = host.map(|(host, port)| policy.network.decide(&host, port));
                        verdict.filter(|v| !v.allowed()).map(|v| denied_by(v.rule))
                    }
                    _ => None,
                };
                withheld.extend(why.map(|why| (target.clone(), why)));
            }
        }
        proposal.entries.retain(|_, need| {
            need.targets.retain(|target| !withheld.contains_key(target));
            !need.targets.is_empty()
        });
        Ok(())
    }
}

impl Entry {
    fn new(key: &'static str, value: String) -> Self {
        Self {
            key,
            member: None,
            value,
            is_literal: false,
        }
    }
}

impl Proposal {
    fn add(&mut self, entry: Entry, target: Target) {
        self.entries.entry(entry).or_default().targets.push(target);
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
