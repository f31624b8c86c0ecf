//! What the commands that deal with a session's changes have in common.

use std::path::{Path, PathBuf};

use anyhow::bail;
use cordon_audit::Log;
use cordon_supervisor::{self as supervisor, changes};
use cordon_text::printable;
use cordon_workspace::state::Time;
use cordon_workspace::{Ending, Running, Workspace};

/// How many paths of one kind are named before the rest are counted.
const NAMED: usize = 10;

/// The workspace around the current directory, with no crashed session left unfinished.
pub struct Here {
    pub workspace: Workspace,
    pub state_dir: PathBuf,
    pub store: PathBuf,
}

impl Here {
    pub fn find() -> anyhow::Result<Self> {
        let state_dir = crate::state_dir()?;
        if std::env::var_os("CORDON_SESSION").is_some()
            && state_dir.join("running").read_dir().is_err()
        {
            bail!(
                "this runs inside a session's sandbox, from which the history and the quarantine \
                 are hidden: run it outside"
            );
        }
        recover(&state_dir)?;
        let workspace = crate::places()?.workspace;
        Ok(Self {
            store: workspace.store(&state_dir),
            workspace,
            state_dir,
        })
    }

    /// Tells of the sessions here that have not been filed, and gives them.
    pub fn announce_running(&self) -> Vec<Running> {
        let running = cordon_workspace::running(&self.state_dir, &self.workspace.root);
        for Running { header, .. } in &running {
            say!(
                "session {} is still running, and is not included until it ends: {}",
                header.session,
                printable(&header.command)
            );
        }
        running
    }

    pub fn show(&self, path: &Path) -> String {
        show(&self.workspace.root, path)
    }
}

/// A path from the workspace's root, where it lies in there.
pub fn relative<'a>(root: &Path, path: &'a Path) -> &'a Path {
    match path.strip_prefix(root) {
        Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
        rest => rest.unwrap_or(path),
    }
}

fn show(root: &Path, path: &Path) -> String {
    printable(relative(root, path))
}

/// RFC 3339, in UTC.
pub fn timestamp((seconds, _): Time) -> String {
    jiff::Timestamp::from_second(seconds)
        .unwrap_or_default()
        .to_string()
}

/// Finishes the sessions whose supervisors died.
pub fn recover(state_dir: &Path) -> anyhow::Result<()> {
    let host = supervisor::context::host_git(&crate::environment())?;
    for ending in cordon_workspace::recover(state_dir, &host) {
        match ending {
            Ok(ending) if ending.quarantined.is_empty() && ending.failures.is_empty() => {
                if let Some(error) = ending.unrecorded {
                    say!("session {} cannot be undone yet: {error}", ending.session);
                }
            }
            Ok(ending) => {
                say!(
                    "session {} in {} was cut short, and has been scrubbed now",
                    ending.session,
                    printable(&ending.root)
                );
                // The scrub is done, and must be told of even if the collector is away.
                let log = supervisor::open_own_log(state_dir).or_else(|why| {
                    say!("this is in your own log alone: {why:#}");
                    Log::create(state_dir)
                })?;
                report(&log, &ending);
                log.finish()?;
            }
            Err(error) => say!("WARNING: an earlier session is not scrubbed: {error}"),
        }
    }
    Ok(())
}

/// Logs and tells how a session ended.
pub fn report(log: &Log, ending: &Ending) {
    changes::log_scrub(log, ending, None);
    let show = |path| show(&ending.root, path);
    for item in ending.quarantined.iter().take(NAMED) {
        let verb = item.held.as_ref().map_or("quarantined", |_| "held");
        say!("{verb} {}: {}", show(&item.path), item.why);
    }
    match &ending.quarantined[..] {
        [] => {}
        [item] => say!("if you trust it: cordon quarantine restore {}", item.id),
        items => say!("{} files in all; see `cordon quarantine list`", items.len()),
    }
    for failure in ending.failures.iter().take(NAMED) {
        say!("WARNING: the scrub is incomplete, so do not run git there unconfined: {failure}");
    }
    if let Some(error) = &ending.unrecorded {
        say!("this session cannot be undone: {error}");
    }
    match &ending.unsaved[..] {
        [] => {}
        [(path, why)] => say!("{} cannot be undone: {why}", show(path)),
        [(path, why), more @ ..] => say!(
            "{} cannot be undone: {why}. Nor can {} more; see `cordon changes`",
            show(path),
            more.len()
        ),
    }
}
