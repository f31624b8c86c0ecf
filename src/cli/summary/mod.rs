//! What `cordon run` says after the command: each rule that was met, and what would allow it.
//!
//! The session's log is read back a record at a time, so the summary can say nothing that the log
//! does not, and a flood costs no memory.

mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use cordon_audit::{Kind, Reader, Record, Tally};
use cordon_policy::{Decision, Layer};
use cordon_supervisor::context::Context;
use cordon_supervisor::noise::Noise;
use cordon_text::printable;

/// Rules shown with their refusals. Scrubs and limits are shown besides.
const MAX_RULES: usize = 6;
const MAX_TARGETS: usize = 3;

/// Prints the summary to stderr, or nothing if there is nothing to say.
pub fn print(tally: &Tally, context: &Context, command: &[OsString], failed: bool) {
    for warning in &tally.warnings {
        say!("{warning}");
    }
    if tally.notable == 0 {
        return;
    }
    let noise = Noise::new(context, command);
    let mut summary = Summary::default();
    let mut dropped = Vec::new();
    let mut probes = Probes::default();
    let lines = Reader::over(tally.files.clone());
    for line in lines.map_while(Result::ok) {
        let Ok(record) = line.record() else { continue };
        if let Some(name) = cordon_supervisor::variables::dropped(&record) {
            summary.ignored += 1;
            dropped.extend((record.layer == Layer::Default).then(|| name.to_owned()));
        } else if !is_refusal(&record) {
            if matches!(record.kind, Kind::Scrub | Kind::Limit) {
                summary.add(record, &context.workspace.root);
            }
        } else if noise.is_ignored(&record)
            || repeats_a_refusal(&record)
            || noise.is_harmless(&record)
            || !failed && noise.is_incidental(&record)
        {
            summary.ignored += record.count;
        } else if noise.is_routine(&record) {
            probes.add(record);
        } else {
            if !noise.is_incidental(&record) {
                probes.note_other(&record);
            }
            summary.add(record, &context.workspace.root);
        }
    }
    summary.unlisted += probes.unlisted;
    for record in probes.suspects {
        summary.add(record, &context.workspace.root);
    }
    let text = if summary.is_empty() {
        let file = printable(&tally.files[0]);
        format!(
            "cordon: {} event(s) are missing from {file}\n",
            tally.notable
        )
    } else {
        summary.to_string() + &variables::describe(dropped, command, failed)
    };
    // The command's status must survive a closed stderr.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The answer to a question about a host or a folder is followed by the refusal itself.
fn repeats_a_refusal(record: &Record) -> bool {
    let is_declined = record.approver.is_some() && record.layer == Layer::Default;
    record.operation.as_deref() == Some("answer") && (record.domain.is_some() || is_declined)
}

fn is_refusal(record: &Record) -> bool {
    record.decision == Decision::Deny
        && !matches!(record.kind, Kind::Scrub | Kind::Limit)
        && !record.is_override()
}

#[derive(Default)]
struct Summary {
    /// By type, rule and source.
    groups: BTreeMap<(Kind, String, String), Group>,
    refusing_rules: usize,
    /// Refusals by rules for which there was no room.
    unlisted: u64,
    ignored: u64,
    lacks_lfs_hook: bool,
}

/// The refusals, in a run that failed, of what tools usually do without. A command may have died
/// of one, unless it went on to be refused something else.
#[derive(Default)]
struct Probes {
    suspects: Vec<Record>,
    /// Those that the command outlived, or for which there was no room.
    unlisted: u64,
}

impl Probes {
    fn add(&mut self, record: Record) {
        if self.suspects.len() == MAX_TARGETS {
            self.unlisted += self.suspects.remove(0).count;
        }
        self.suspects.push(record);
    }

    /// A record that counts repeats is written late, and says nothing of the order.
    fn note_other(&mut self, record: &Record) {
        if record.count == 1 {
            let is_over = |probe: &mut Record| probe.kind == Kind::FsWrite;
            let outlived = self.suspects.extract_if(.., is_over);
            self.unlisted += outlived.map(|probe| probe.count).sum::<u64>();
        }
    }
}

#[derive(Default)]
struct Group {
    /// The first record for each target, with the counts of the later ones added.
    targets: Vec<Record>,
    unlisted: u64,
    interrupted_git: bool,
}

impl Summary {
    fn add(&mut self, record: Record, workspace: &Path) {
        self.lacks_lfs_hook |= record.kind == Kind::FsWrite
            && record.process.as_deref() == Some("git-lfs")
            && record
                .exact_path()
                .is_some_and(|it| it.ends_with("pre-push"));
        let key = (record.kind, record.rule.clone(), record.source.clone());
        if is_refusal(&record) && !self.groups.contains_key(&key) {
            if self.refusing_rules == MAX_RULES {
                self.unlisted += record.count;
                return;
            }
            self.refusing_rules += 1;
        }
        let group = self.groups.entry(key).or_default();
        group.interrupted_git |= interrupts_git(&record, workspace);
        let targets = &mut group.targets;
        match targets.iter().position(|seen| same_target(seen, &record)) {
            Some(seen) => targets[seen].count += record.count,
            None if targets.len() < MAX_TARGETS => targets.push(record),
            None => group.unlisted += record.count,
        }
    }

    fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.ignored == 0
    }
}

fn same_target(a: &Record, b: &Record) -> bool {
    a.target() == b.target() && (a.target().is_some() || a.detail == b.detail)
}

/// Whether a built-in rule kept git from updating a file of the working tree.
fn interrupts_git(record: &Record, workspace: &Path) -> bool {
    let in_working_tree = |path: &Path| {
        let inside = path.strip_prefix(workspace);
        inside.is_ok_and(|inside| !inside.iter().any(|name| name == ".git"))
    };
    record.kind == Kind::FsWrite
        && record.layer == Layer::Default
        && record.process.as_deref() == Some("git")
        && record
            .exact_path()
            .is_some_and(|path| in_working_tree(&path))
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((kind, rule, source), group) in &self.groups {
            let (rule, source) = (printable(rule), printable(source));
            writeln!(f, "cordon: {} {rule} ({source})", heading(*kind, &rule))?;
            write!(f, "{group}")?;
        }
        if self.groups.values().any(|group| group.interrupted_git) {
            f.write_str(FINISH_CHECKOUT)?;
        }
        if self.lacks_lfs_hook {
            f.write_str(NO_LFS_HOOK)?;
        }
        if self.unlisted > 0 {
            let more = self.unlisted;
            writeln!(f, "cordon: {more} more refused: see `cordon audit list`")?;
        }
        Ok(())
    }
}

const FINISH_CHECKOUT: &str = "\
cordon: git could not update a protected file, so its work may be half done. To finish it, read the
  new version (`git show REVISION:FILE`), then outside Cordon run the same git command again, and
  `git restore FILE` or `rm FILE` if `git status` still lists the file.
";

const NO_LFS_HOOK: &str = "\
cordon: WARNING: Git LFS could not install its pre-push hook, so `git push` does not upload large
  files: run `git lfs push --all REMOTE` too, or `git lfs install` outside Cordon.
";

fn heading(kind: Kind, rule: &str) -> &'static str {
    match kind {
        Kind::FsRead => "read refused by",
        Kind::FsWrite => "write refused by",
        Kind::Network => "connection refused by",
        Kind::Scrub if rule.starts_with("write-protected") => "found and",
        Kind::Scrub if rule.starts_with("held") => "changes are",
        Kind::Scrub => "scrubbed under",
        Kind::Limit => "limit reached:",
        _ => "refused by",
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut remedies = Vec::new();
        for record in &self.targets {
            writeln!(f, "  {}", printable(describe(record)))?;
            if !remedies.contains(&&record.remedy) {
                remedies.push(&record.remedy);
            }
        }
        if self.unlisted > 0 {
            writeln!(f, "  and {} more: see `cordon audit list`", self.unlisted)?;
        }
        let label = match self.targets.first() {
            Some(first) if first.operation.as_deref() == Some("hold") => "to see and release",
            Some(first) if first.kind == Kind::Scrub => "to restore",
            _ => "to allow",
        };
        for remedy in remedies.into_iter().flatten() {
            writeln!(f, "  {label}: {}", printable(remedy))?;
        }
        Ok(())
    }
}

fn describe(record: &Record) -> String {
    let times = (record.count > 1).then(|| format!("{} times", record.count));
    let notes: Vec<_> = record.process.iter().cloned().chain(times).collect();
    let target = record.target().or(record.command.clone());
    let what: Vec<_> = target.into_iter().chain(record.detail.clone()).collect();
    if notes.is_empty() {
        what.join(": ")
    } else {
        format!("{} ({})", what.join(": "), notes.join(", "))
    }
}
