//! Turns the merged settings into a [`Policy`], by calling each reader in turn.

use std::path::Path;
use std::time::Duration;

use cordon_policy::network::wildcard;
use cordon_policy::{Effect, Layer, Limit, Limitations, Limits, Policy, Reads};

use super::document::Value;
use super::files::Files;
use super::finding::{Error, Findings, Kind};
use super::keys::{ALLOW_READ, ALLOW_WRITE};
use super::merge::{Merged, report_overridden};
use super::places::Places;
use super::setting::Setting;
use super::source::Source;
use super::{credentials, managed, network, permissions};

/// For each of `dropEnv` and `passEnv`, whose entries are compared with one another.
const MAX_VARIABLE_RULES: usize = 1000;

pub fn policy<'a>(
    merged: &Merged,
    sources: impl Iterator<Item = &'a Source>,
    places: &Places,
    findings: &mut Findings,
) -> Result<Policy, Error> {
    // Loading has used the pins already, but not those of a file under review.
    super::signed::Pins::read(merged)?;
    let lock = |key| merged.locks.binding(Layer::Flag, key).cloned();
    let fails = merged.value("sandbox.failIfUnavailable");
    let mut policy = Policy {
        reads: match merged.value("cordon.reads").map(Setting::text) {
            Some("walls") => Reads::Walls,
            Some("masks") => Reads::Masks,
            Some("exact") => Reads::Exact,
            _ => Reads::Logged,
        },
        may_run_bare: fails.filter(|s| !s.is_true()).map(Setting::rule),
        limitations: Limitations {
            on_reads: lock(ALLOW_READ).or_else(|| lock(super::keys::DENY_READ)),
            on_writes: lock(ALLOW_WRITE),
        },
        limits: limits(merged),
        home: places.home.clone(),
        caches: super::caches::read(merged, places)?,
        audit: super::audit::read(merged)?,
        hooks: super::hooks::read(merged, places, findings),
        approval_timeout: approval_timeout(merged),
        platform: super::platform::read(merged)?,
        ..Policy::default()
    };
    let draft = merged.value("cordon.draft");
    policy.draft.required = draft.filter(|s| s.text() == "required").map(Setting::rule);
    for setting in merged.list("sandbox.ignoreViolations") {
        let command = setting.member.clone().unwrap_or_default();
        let targets = policy.ignored_violations.entry(command).or_default();
        targets.push(setting.text().to_owned());
    }

    let mut files = Files::new(merged, places);
    files.read_keys(findings)?;
    super::ci::read(merged, places, &mut files);
    permissions::Reader {
        merged,
        places,
        files: &mut files,
        policy: &mut policy,
        findings,
    }
    .read()?;
    network::read(merged, places, &mut files, &mut policy, findings)?;
    credentials::read(merged, &mut files, &mut policy, findings)?;
    environment(merged, &mut policy, findings)?;
    protect_cordon(&mut files, sources, places);
    super::audit::protect(&policy.audit, &mut files);
    policy.files = files.finish(findings);
    network::settle(&mut policy);
    credentials::settle(merged, places, &mut policy, findings)?;
    policy.tools.working_directories = permissions::working_directories(&policy, places);
    Ok(policy)
}

fn approval_timeout(merged: &Merged) -> Duration {
    let given = merged.value("cordon.approvalTimeoutSeconds");
    let seconds = given.and_then(|setting| setting.node.integer());
    Duration::from_secs(seconds.map_or(120, i64::unsigned_abs))
}

fn limits(merged: &Merged) -> Limits {
    let limit = |key| {
        let setting = merged.value(key)?;
        let Value::Integer(value) = setting.node.value else {
            return None;
        };
        let (value, rule) = (value.unsigned_abs(), setting.rule());
        Some(Limit { value, rule })
    };
    Limits {
        wall_seconds: limit("cordon.limits.wallSeconds"),
        memory_mib: limit("cordon.limits.memoryMiB"),
        processes: limit("cordon.limits.processes"),
        tmp_mib: limit("cordon.limits.tmpMiB"),
    }
}

fn environment(merged: &Merged, policy: &mut Policy, findings: &mut Findings) -> Result<(), Error> {
    for key in ["cordon.dropEnv", "cordon.passEnv"] {
        if let Some(setting) = merged.list(key).nth(MAX_VARIABLE_RULES) {
            let message =
                format!("all layers together may have at most {MAX_VARIABLE_RULES} entries");
            return Err(setting.error(&setting.node, message));
        }
    }
    let env = &mut policy.env;
    for setting in merged.list("cordon.dropEnv") {
        if setting.layer() == Layer::Default {
            env.drop(setting.text(), setting.rule());
            continue;
        }
        let names = super::slips::of_variable(setting.text());
        if names != [setting.text().trim()] {
            let message = format!(
                "\"{}\" is applied as {}",
                setting.text(),
                names.join(" and ")
            );
            findings.add(Kind::Malformed, setting.place(), message);
            env.drop(setting.text().trim(), setting.rule());
        }
        names.iter().for_each(|name| env.drop(name, setting.rule()));
    }
    for setting in merged.list("cordon.passEnv") {
        let name = setting.text().trim();
        match dropped_by_another(merged, setting, name) {
            Some(drop) => report_overridden(setting, &drop.rule(), findings),
            None => env.pass(name, setting.rule()),
        }
    }
    for setting in merged.list("cordon.passEnv") {
        if dropped_by_another(merged, setting, setting.text().trim()).is_some() {
            continue;
        }
        if let Some(drop) = env.written_drop(setting.text().trim()) {
            report_overridden(setting, drop, findings);
        } else if setting.text().contains('=') {
            let message = "cordon.passEnv takes a name; `env` sets a value";
            findings.add(Kind::Malformed, setting.place(), message);
        }
    }
    for setting in merged.list("cordon.cacheEnv").chain(merged.list("env")) {
        let name = setting.member.as_deref().unwrap_or_default();
        if name.is_empty() || name.contains(['=', '\0']) {
            let message = format!("\"{name}\" cannot be a variable's name");
            return Err(setting.error(&setting.node, message));
        }
        if let Some(drop) = dropped_by_another(merged, setting, name) {
            report_overridden(setting, &drop.rule(), findings);
            continue;
        }
        let drop = env
            .written_drop(name)
            .filter(|drop| drop.origin.layer == Layer::Managed);
        match drop.filter(|_| setting.layer() != Layer::Managed) {
            Some(drop) => report_overridden(setting, drop, findings),
            None if setting.key.name == "env" => env.set(name, &setting.node.to_string()),
            None => env.set_for_cache(name, setting.text()),
        }
    }
    Ok(())
}

/// For a `grant` in a file with a scope, another managed file's drop of the variable `name`.
fn dropped_by_another<'a>(merged: &'a Merged, grant: &Setting, name: &str) -> Option<&'a Setting> {
    if !grant.source.reach.is_scoped {
        return None;
    }
    let name = name.to_ascii_uppercase();
    merged.list("cordon.dropEnv").find(|drop| {
        let mut patterns = super::slips::of_variable(drop.text()).into_iter();
        drop.layer() == Layer::Managed
            && drop.source.number != grant.source.number
            && patterns.any(|pattern| wildcard(&pattern.to_ascii_uppercase(), &name))
    })
}

/// Every place that a layer is read from, whether or not a file is there now, and Cordon's state.
fn protect_cordon<'a>(
    files: &mut Files,
    sources: impl Iterator<Item = &'a Source>,
    places: &Places,
) {
    let managed = managed::DIRECTORIES.map(|[dir, ..]| dir.into());
    let project = places.project_files().into_iter().map(|(.., path)| path);
    let named = sources.filter(|source| source.layer == Layer::Flag);
    let named = named.filter_map(|source| source.path.clone());
    // A pipe has no name to protect.
    let is_pipe = |path: &Path| {
        ["/dev/fd", "/dev/stdin", "/proc"]
            .iter()
            .any(|p| path.starts_with(p))
    };
    let layers = managed
        .into_iter()
        .chain(places.user_files())
        .chain(project)
        .chain(named);
    for path in layers.filter(|path| !is_pipe(path)) {
        files.protect(Effect::DenyWrite, &path, "a settings layer");
    }
    files.protect(Effect::DenyRead, &places.state_dir, "Cordon's state");
}
