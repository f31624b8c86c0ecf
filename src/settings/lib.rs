//! Finds, parses and validates the settings layers, and makes one [`Policy`] of them.
//!
//! The steps: `source` reads each layer into a [`Document`]; `older` rewrites older spellings;
//! `validate` takes documents apart into [`Setting`]s by the declared [`Key`]s; `scope` leaves out
//! the files that are for others; `merge` applies locks and trust; and `compile` has
//! each reader turn what is in force into rules.

pub mod amend;
mod audience;
mod audit;
mod caches;
mod ci;
mod compile;
mod credentials;
pub mod document;
pub mod embedded;
pub mod extension;
mod files;
mod finding;
mod hooks;
pub mod key;
pub mod keys;
pub mod learn;
mod links;
mod lint;
mod locks;
mod managed;
mod merge;
mod network;
mod older;
mod paths;
mod permission_rule;
mod permissions;
mod places;
mod platform;
mod presets;
mod schema;
mod scope;
mod setting;
mod shadows;
pub mod signed;
mod slips;
mod source;
mod ssh;
mod tool_files;
mod trial;
pub mod trust;
mod unknown;
mod validate;
mod wide;
mod wildcards;

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;

pub use audience::{Audience, Which};
pub use document::{Node, Value};
pub use finding::{Error, Finding, Findings, Kind, Place, Severity};
pub use key::Key;
pub use keys::platform::BACKENDS;
pub use lint::findings as lint;
pub use managed::folders as managed_folders;
pub use managed::local_documents as managed_files;
pub use managed::servers as managed_servers;
pub use merge::Merged;
pub use paths::without_dots;
pub use places::{Places, home, state_dir};
pub use schema::schema;
pub use scope::moment;
pub use setting::{Setting, Status};
pub use source::{Document, MAX_SIZE, Reach, Source, flags as flag_layer, read_if_present};
pub use ssh::SshConfig;
pub use wide::guard as guard_wide_workspace;

use cordon_policy::{AuditPolicy, Effect, Layer, Policy, Standing};
use trust::Trust;

/// The flag layer, as the command line gives it.
#[derive(Debug, Clone, Default)]
pub struct Flags {
    /// Embedded policies' names, or files.
    pub policies: Vec<OsString>,
    /// Files, or inline JSON.
    pub settings: Vec<OsString>,
    pub given: Vec<Given>,
    /// The draft that takes the changes. No file may choose it, so it is no key.
    pub draft: Option<String>,
    /// The layers that `--setting-sources` does not name.
    pub left_out: Vec<Layer>,
}

/// A flag that stands for one key.
#[derive(Debug, Clone)]
pub struct Given {
    pub flag: &'static str,
    pub key: &'static str,
    pub value: Value,
}

/// The layers, and how they were merged.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Lowest first.
    pub sources: Vec<Arc<Source>>,
    pub merged: Merged,
    /// The same with the report-only files, if any counts.
    pub trial: Option<Merged>,
    pub findings: Findings,
}

/// Reads every layer, and marks the project's files that the user has approved.
pub fn gather(flags: &Flags, places: &Places) -> Result<Vec<Document>, Error> {
    let mut documents = source::user(places)?;
    let mut project = source::project(places)?;
    if !project.is_empty() {
        let trust = Trust::load(places)?;
        for document in project.iter_mut().filter(|d| trust.covers(d, places)) {
            document.source.standing = Standing::Ordinary;
        }
    }
    documents.append(&mut project);
    // Cordon's own policy files still restrict. A project's then grant nothing.
    let is_left_out = |source: &Source| flags.left_out.contains(&source.layer);
    documents.retain(|document| !(is_left_out(&document.source) && document.source.is_shared));
    for Document { source, .. } in &mut documents {
        if is_left_out(source) && source.is_project() {
            source.standing = Standing::Untrusted;
        }
    }
    documents.extend(source::flags(flags, places)?);
    documents.extend(managed_layer(places, signed::Age::Counts)?);
    Ok(documents)
}

/// The machine's own files, and then the signed policy if they pin a key.
fn managed_layer(places: &Places, age: signed::Age) -> Result<Vec<Document>, Error> {
    let mut documents = managed::local_documents(places)?;
    if let Some(pins) = signed::Pins::among(&documents)? {
        documents.push(pins.load(places, age)?);
    }
    Ok(documents)
}

/// What the managed layer alone asks of the log, for work that belongs to no project.
pub fn managed_audit() -> Result<AuditPolicy, Error> {
    audit_for(Audience::default())
}

/// Likewise for the collector, which serves every user.
pub fn machine_audit() -> Result<AuditPolicy, Error> {
    audit_for(Audience::this_machine())
}

/// A signed policy that is too old stops work, and not the keeping and shipping of its logs.
fn audit_for(audience: Audience) -> Result<AuditPolicy, Error> {
    let places = &Places {
        audience,
        ..Places::nowhere()
    };
    let documents = managed_layer(places, signed::Age::Ignored)?;
    Ok(build(documents, places)?.0.audit)
}

/// Merges `documents` over the default layer. The findings may hold errors, with which no command
/// may start: see [`Settings::first_error`].
pub fn build(mut documents: Vec<Document>, places: &Places) -> Result<(Policy, Settings), Error> {
    documents.insert(0, source::default(places)?);
    documents.sort_by_key(|document| document.source.layer);
    let mut findings = Findings::default();
    let mut sources = Vec::new();
    let mut settings = Vec::new();
    for (number, Document { source, mut root }) in (0..).zip(documents) {
        let mut source = Arc::new(Source { number, ..source });
        older::modernise(&mut root, &source.name, &mut findings);
        let mut own = validate::settings(&source, root, &mut findings)?;
        if let Some(reach) = scope::judge(&own, &places.audience, &mut findings)? {
            Arc::make_mut(&mut source).reach = reach;
            own.iter_mut()
                .for_each(|it| it.source = Arc::clone(&source));
        }
        if let Some(warning) = &source.warning {
            findings.add(Kind::Expiring, Place::whole(&source.name), warning);
        }
        if source.reach.left_out.is_none() {
            settings.append(&mut own);
        }
        sources.push(source);
    }
    let has_trial = sources.iter().any(|source| source.reach.is_on_trial());
    let on_trial = has_trial.then(|| settings.clone());
    settings.retain(|setting| setting.source.reach.is_enforced());
    let (mut policy, merged) = combine(settings, &mut sources, places, &mut findings)?;
    let trial =
        on_trial.map(|all| trial::attach(&mut policy, all, &sources, places, &mut findings));
    let trial = trial.transpose()?;
    let mut settings = Settings {
        sources,
        merged,
        trial,
        findings,
    };
    settings.note_distrust(&policy);
    Ok((policy, settings))
}

fn combine(
    settings: Vec<Setting>,
    sources: &mut [Arc<Source>],
    places: &Places,
    findings: &mut Findings,
) -> Result<(Policy, Merged), Error> {
    let mut settings = presets::expand(settings, findings)?;
    withdraw_trust(sources, &mut settings);
    let merged = Merged::new(settings, findings)?;
    let all = sources.iter().map(Arc::as_ref);
    Ok((compile::policy(&merged, all, places, findings)?, merged))
}

/// `cordon.allowTrust = false` comes from above the project, so it is applied before the merge.
fn withdraw_trust(sources: &mut [Arc<Source>], settings: &mut [Setting]) {
    if !settings
        .iter()
        .any(|s| s.key.name == "cordon.allowTrust" && !s.is_true())
    {
        return;
    }
    for source in sources.iter_mut().filter(|source| source.is_project()) {
        Arc::make_mut(source).standing = Standing::Untrusted;
    }
    for setting in settings {
        setting.source = Arc::clone(&sources[setting.source.number as usize]);
    }
}

impl Settings {
    pub fn first_error(&self) -> Option<Error> {
        let mut findings = self.findings.iter();
        let error = findings.find(|finding| finding.kind.severity() == Severity::Error)?;
        Some(Error::new(error.place.clone(), error.message.clone()))
    }

    /// One finding for each file whose grants wait for trust. It is only a remark where none of
    /// them bears on a confined command.
    fn note_distrust(&mut self, policy: &Policy) {
        let may_trust = self.merged.list("cordon.allowTrust").all(Setting::is_true);
        let untrusted = self
            .sources
            .iter()
            .filter(|s| s.standing == Standing::Untrusted);
        // An untrusted `allowRead` is in force, but only against the project's own denies.
        let reopenings = policy
            .files
            .rules()
            .filter(|rule| rule.effect == Effect::AllowRead);
        let stopped = reopenings.filter(|rule| {
            let verdict = policy.files.read(rule.base);
            !verdict.allowed && verdict.rule.origin.layer < Layer::Project
        });
        let stopped: HashSet<_> = stopped.map(|rule| rule.rule).collect();
        for source in untrusted {
            let is_stopped = |setting: &Setting| {
                setting.key.name == keys::ALLOW_READ && stopped.contains(&setting.rule())
            };
            let own = self
                .merged
                .all()
                .filter(|s| s.source.number == source.number && s.key.name != keys::PRESETS_KEY);
            let waiting: Vec<_> = own
                .filter(|s| s.status == Status::Untrusted || is_stopped(s))
                .collect();
            let kind = match waiting.iter().any(|setting| bears_on_commands(setting)) {
                true => Kind::Untrusted,
                false => Kind::Remark,
            };
            let grants = match waiting.len() {
                0 => continue,
                1 => "1 grant is".to_owned(),
                count => format!("{count} grants are"),
            };
            let next = match may_trust {
                true => "review with `cordon trust`",
                false => "cordon.allowTrust is false",
            };
            let message = format!("not trusted, so {grants} ignored: {next}");
            self.findings.add(kind, Place::whole(&source.name), message);
        }
    }
}

fn bears_on_commands(setting: &Setting) -> bool {
    match setting.key.name {
        "permissions.allow" => {
            permission_rule::feeds(setting.text()).is_some() && !setting.text().starts_with("Read")
        }
        "sandbox.excludedCommands"
        | "sandbox.allowUnsandboxedCommands"
        | "sandbox.autoAllowBashIfSandboxed" => false,
        "env" | "permissions.additionalDirectories" => true,
        name => name.starts_with("sandbox.") || name.starts_with("cordon."),
    }
}
