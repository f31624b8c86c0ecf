//! Begins a session's journal, and logs what its scrub found.

use std::path::{Path, PathBuf};

use cordon_audit::{Changes, Event, Exit, Kind, Log};
use cordon_policy::{Backend, Decision, Effect, Rule};
use cordon_workspace::{self as workspace, Armed, Ending, Session, Start};

use super::Context;
use super::agent::OWN_STATE;
use super::keys::AGENT_WRITE;

impl Context {
    /// Logs the repositories that came with the checkout and run programs.
    pub fn log_survey(&self, log: &Log) {
        for armed in self.survey.to_report() {
            log_armed(log, armed);
        }
    }

    /// Starts recording the changes of one sandbox.
    pub fn begin_session(
        &self,
        name: &str,
        command: String,
        backend: Backend,
    ) -> Result<Session, workspace::Error> {
        let files = &self.policy.files;
        let allowed = files
            .rules()
            .filter(|rule| rule.effect == Effect::AllowWrite && rule.rule.key != OWN_STATE)
            .filter(|rule| {
                rule.rule.origin.file != AGENT_WRITE || self.workspace.root.starts_with(rule.base)
            });
        let grants: Vec<_> = allowed.map(|rule| rule.base.to_owned()).collect();
        let mut guarded = workspace::guarded(files);
        // A mount guards only what is there.
        guarded.retain(|path| backend != Backend::Walls || path.exists());
        let mut session = Session::begin(Start {
            workspace: &self.workspace,
            state_dir: &self.state_dir,
            home: &self.home,
            name,
            command,
            trees: trees_around(&grants),
            grants,
            guarded,
            nested: self.survey.nested.clone(),
        })?;
        if !backend.has_a_broker() {
            session.go_unwatched()?;
        }
        Ok(session)
    }
}

/// The outermost existing directories that hold `grants`, which may be files or yet to be made.
fn trees_around(grants: &[PathBuf]) -> Vec<PathBuf> {
    let nearest = |grant: &'_ PathBuf| {
        let is_there = |path: &&Path| {
            path.symlink_metadata()
                .is_ok_and(|node| node.is_dir() || node.is_symlink())
        };
        grant.ancestors().find(is_there).map(Path::to_owned)
    };
    let is_kernels = |path: &Path| {
        path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    };
    let mut trees: Vec<_> = grants
        .iter()
        .filter(|grant| !is_kernels(grant))
        .filter_map(nearest)
        .collect();
    trees.sort();
    trees.dedup_by(|inner, outer| inner.starts_with(outer));
    trees
}

/// Scrubs when a command's first process has ended and others may live on.
pub fn scrub(log: &Log, session: &mut Session, command_id: Option<u64>) -> anyhow::Result<()> {
    let ending = session.scrub()?;
    log_scrub(log, &ending, command_id);
    completeness(&ending)
}

/// Scrubs after a sandbox of which no process is left, and notes in `exit` what it changed. Fails
/// if something may still be armed.
pub fn finish(
    log: &Log,
    session: Session,
    command_id: Option<u64>,
    exit: &mut Exit,
) -> anyhow::Result<()> {
    let ending = session.finish()?;
    if let Some(changed) = &ending.changed {
        exit.changes = Some(Changes {
            added: changed.added,
            modified: changed.modified,
            removed: changed.removed,
        });
        let flagged = changed.flagged.iter();
        exit.flagged = flagged.map(|it| it.to_string_lossy().into()).collect();
    }
    log_scrub(log, &ending, command_id);
    let limit = |path: &Path, detail| {
        log.record(Event {
            path: Some(path.to_owned()),
            detail: Some(detail),
            command_id,
            ..Event::new(
                Kind::Limit,
                Decision::Allow,
                Rule::built_in("undo", "what cannot be kept cannot be undone"),
            )
        })
    };
    for (path, why) in &ending.unsaved {
        limit(path, why.to_string());
    }
    if let Some(error) = &ending.unrecorded {
        limit(&ending.root, error.to_string());
    }
    completeness(&ending)
}

fn completeness(ending: &Ending) -> anyhow::Result<()> {
    match ending.failures.first() {
        Some(failure) => {
            anyhow::bail!("the scrub is incomplete, so do not run git there unconfined: {failure}")
        }
        None => Ok(()),
    }
}

/// Logs each file that a scrub took, and each that it could not.
pub fn log_scrub(log: &Log, ending: &Ending, command_id: Option<u64>) {
    let event = || {
        let rule = Rule::built_in(
            "scrub",
            "nothing that a command plants may make git run a program",
        );
        Event {
            command_id,
            ..Event::new(Kind::Scrub, Decision::Deny, rule)
        }
    };
    let (held, taken): (Vec<_>, Vec<_>) =
        (ending.quarantined.iter()).partition(|item| item.held.is_some());
    for item in held {
        let why = "files that run later take effect outside Cordon once you release them";
        log.record(Event {
            path: Some(item.path.clone()),
            operation: Some("hold".into()),
            detail: Some(item.why.clone()),
            remedy: Some(format!("cordon quarantine restore {}", item.session)),
            command_id,
            ..Event::new(Kind::Scrub, Decision::Deny, Rule::built_in("held", why))
        });
    }
    for item in taken {
        let earlier = (!item.session.starts_with(log.session()))
            .then(|| format!(" (session {})", item.session));
        log.record(Event {
            path: Some(item.path.clone()),
            operation: Some("quarantine".into()),
            detail: Some(format!(
                "quarantined, since {}{}",
                item.why,
                earlier.unwrap_or_default()
            )),
            remedy: Some(format!("cordon quarantine restore {}", item.id)),
            ..event()
        });
    }
    for failure in &ending.failures {
        log.record(Event {
            path: Some(ending.root.clone()),
            operation: Some("fail".into()),
            detail: Some(failure.to_string()),
            ..event()
        });
    }
}

/// Logs a repository that came with the checkout and runs programs.
fn log_armed(log: &Log, armed: &Armed) {
    let rule = Rule::built_in("write-protected", "a repository that runs programs");
    log.record(Event {
        path: Some(armed.dir.clone()),
        operation: Some("protect".into()),
        detail: Some(format!(
            "a git repository where {}; run git in it unconfined only if it is yours",
            armed.why
        )),
        ..Event::new(Kind::Scrub, Decision::Deny, rule)
    });
}
