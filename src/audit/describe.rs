//! A record in words.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Deref;

use cordon_text::printable;

use super::{Kind, Record};

impl<T: Deref<Target = str>> Record<T> {
    /// What happened and by which rule, on one line that is fit for a terminal.
    pub fn describe(&self) -> String {
        let mut line = String::new();
        self.describe_in(&mut line);
        printable(line.trim_start())
    }

    /// Appends the description, which is not yet fit for a terminal and may start with spaces.
    pub fn describe_in(&self, line: &mut String) {
        if let Some(operation) = &self.operation {
            line.extend([" ", operation]);
        }
        let target = match (&self.domain, &self.path_base64) {
            (None, None) => self.path.as_deref().map(Cow::Borrowed),
            _ => self.target().map(Cow::Owned),
        };
        match (self.command.as_deref(), target.as_deref()) {
            (Some(command), Some(dir)) if self.is_about_its_command() => {
                line.extend([" ", command, " in ", dir]);
            }
            (_, Some(what)) | (Some(what), None) => line.extend([" ", what]),
            (None, None) => {}
        }
        if let Some(process) = &self.process {
            line.extend([" by ", process]);
            if let Some(pid) = self.pid {
                let _ = write!(line, "[{pid}]");
            }
        }
        if self.count > 1 {
            let _ = write!(line, " {} times", self.count);
        }
        for note in [self.figures().as_deref(), self.detail.as_deref()] {
            line.extend(note.into_iter().flat_map(|note| [" (", note, ")"]));
        }
        if self.report_only {
            line.push_str(" (report only)");
        }
        line.extend(["  ", &self.rule, " (", &self.source, ")"]);
    }

    /// Whether its path is only where its command runs.
    pub fn is_about_its_command(&self) -> bool {
        self.command.is_some() && matches!(self.kind, Kind::Command | Kind::Permission)
    }

    /// The command, or else the path or host. It is not yet fit for a terminal.
    pub fn subject(&self) -> Option<String> {
        let command = self.command.as_deref().map(str::to_owned);
        match self.is_about_its_command() {
            true => command,
            false => self.target().or(command),
        }
    }

    /// What a record of a session, an exit or traffic says in members of its own.
    pub fn figures(&self) -> Option<String> {
        let parts = match self.kind {
            Kind::Session => vec![
                self.repository.as_deref().map(str::to_owned),
                (self.branch.as_deref()).map(|branch| format!("branch {branch}")),
                (self.commit.as_deref()).map(|commit| format!("commit {commit:.12}")),
                (self.version.as_deref()).map(|version| format!("Cordon {version}")),
                (self.policy_version).map(|version| format!("policy version {version}")),
            ],
            Kind::Exit => vec![
                self.status.map(|status| format!("status {status}")),
                self.duration_ms.map(duration),
                self.changes.map(|it| {
                    let (added, modified, removed) = (it.added, it.modified, it.removed);
                    match (added, modified, removed) {
                        (0, 0, 0) => "no file changed".to_owned(),
                        _ => format!("{added} added, {modified} modified, {removed} removed"),
                    }
                }),
                self.flagged.as_ref().map(|paths| {
                    let paths: Vec<_> = paths.iter().map(Deref::deref).collect();
                    format!("flagged: {}", paths.join(", "))
                }),
            ],
            Kind::Traffic => vec![
                (self.method.as_deref().zip(self.url_path.as_deref()))
                    .map(|(method, path)| format!("{method} {path}")),
                self.bytes_sent.map(|sent| format!("sent {}", size(sent))),
                (self.bytes_received).map(|received| format!("received {}", size(received))),
            ],
            _ => return None,
        };
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds} ms"),
        1000..120_000 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        _ => format!("{} min", milliseconds / 60_000),
    }
}

pub(super) fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}
