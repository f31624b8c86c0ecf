//! Says beforehand what the broker will refuse of an apply. The broker has the last word.

use std::path::Path;

use cordon_policy::{Verdict, View};
use cordon_text::printable;

use super::contents::Contents;
use super::repositories::{Part, is_configuration};
use crate::git::HostGit;
use crate::git::content::{Line, Meaning};
use crate::git::names::Syntax;
use crate::state::State;
use crate::tree::MAX_PATH;

impl Contents {
    /// Why `path` may not come to be `after`.
    pub(super) fn refusal(
        &mut self,
        (view, host): (&View, &HostGit),
        (path, part): (&Path, Part),
        after: &State,
    ) -> Option<String> {
        let by = |verdict: Verdict<'_>| {
            let rule = verdict.rule;
            Some(printable(format!("{rule} ({})", rule.origin)))
        };
        let verdict = view.write(path);
        let is_link = after.as_ref().is_some_and(|node| node.target.is_some());
        let is_special = after
            .as_ref()
            .is_some_and(|it| !it.is_file() && !it.is_dir());
        if path.as_os_str().len() > MAX_PATH {
            return Some("its path is too long".into());
        } else if is_special && part != Part::WorkTree {
            return Some("it is a symbolic link or a FIFO in a git directory".into());
        } else if verdict.allowed {
            return view.guards_beneath(path).filter(|_| is_link).and_then(by);
        } else if !verdict.git_control || part == Part::WorkTree {
            return by(verdict);
        }
        match after {
            Some(node) if node.is_dir() => None,
            Some(_) if is_configuration(path) => self.fault_in_configuration(host, path),
            Some(_) if path.extension().is_some_and(|end| end == "sample") => None,
            None if part == Part::Foreign => None,
            _ => by(verdict),
        }
    }

    /// The first setting that makes git run a program, and that the checkout's file lacks.
    fn fault_in_configuration(&mut self, host: &HostGit, path: &Path) -> Option<String> {
        let (stored, _) = self.stored_at(path)?;
        let known = host.inspect(Syntax::Config, path).unwrap_or_default();
        let is_new_danger = |line: &Line| {
            matches!(line.meaning, Meaning::Danger(_))
                && !known.iter().any(|old| old.mark == line.mark)
        };
        match host.inspect(Syntax::Config, &stored) {
            Ok(lines) => lines.into_iter().find(is_new_danger).map(|line| line.text),
            Err(error) => Some(printable(format!("it cannot be vetted: {error}"))),
        }
    }
}
