//! What the permission rules say of a path that a tool call names.

use std::path::{Component, Path, PathBuf};

use super::rules::{Compiled, Mode};
use super::ruling::{Reason, Ruling};
use crate::{Access, Decision, FileRules, Policy, Rule};

/// Changes here need approval whatever allows them, since other programs act on these files.
#[rustfmt::skip]
const SENSITIVE_DIRECTORIES: [&str; 9] = [
    ".git", ".vscode", ".idea", ".husky", ".cargo", ".devcontainer", ".yarn", ".mvn", ".claude",
];
#[rustfmt::skip]
const SENSITIVE_FILES: &[&str] = &[
    ".gitconfig", ".gitmodules", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases",
    ".bash_logout", ".zshrc", ".zprofile", ".zshenv", ".zlogin", ".zlogout", ".profile", ".envrc",
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnp.cjs", ".pnp.loader.mjs", ".pnpmfile.cjs",
    "bunfig.toml", ".bunfig.toml", ".bazelrc", ".bazelversion", ".bazeliskrc",
    ".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", ".lefthook.yaml",
    "gradle-wrapper.properties", "maven-wrapper.properties", ".devcontainer.json", ".ripgreprc",
    "pyrightconfig.json", ".mcp.json", ".claude.json",
];

/// Where a call is made.
pub struct Situation<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
    /// Gives the real path of an absolute one, which need not exist.
    pub resolve: &'a dyn Fn(&Path) -> PathBuf,
}

impl Policy {
    /// The rules by which a search that starts at the real path `start` passes over a file. What
    /// would need approval is passed over too, unless the search itself has needed it.
    pub fn screens(&self, start: &Path) -> Vec<&FileRules> {
        let Compiled { asked, denied, .. } = self.tools.compiled();
        let asked = Some(asked).filter(|asked| asked.read(start).allowed);
        [&self.files, denied].into_iter().chain(asked).collect()
    }
}

/// A path as it was named, and where it really leads. A deny needs either, and an allow both.
pub(super) struct Target<'a> {
    policy: &'a Policy,
    pub access: Access,
    named: PathBuf,
    pub real: PathBuf,
}

impl<'a> Target<'a> {
    pub fn new(policy: &'a Policy, access: Access, path: &Path, situation: &Situation) -> Self {
        let path = situation.cwd.join(path);
        let mut named = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => drop(named.pop()),
                _ => named.push(component),
            }
        }
        Self {
            policy,
            access,
            named,
            real: (situation.resolve)(&path),
        }
    }

    fn both(&self) -> impl Iterator<Item = &Path> {
        [self.named.as_path(), self.real.as_path()].into_iter()
    }

    /// The deny or ask that applies. The sandbox's denies bind tools too.
    pub fn restriction(&self) -> Option<Ruling> {
        let tools = &self.policy.tools;
        let reading =
            |rules: &'a FileRules, path: &Path| Some(rules.read(path)).filter(|v| !v.allowed);
        let writing = |rules: &'a FileRules, path: &Path| {
            rules
                .write_deny(path)
                .filter(|_| self.access == Access::Write)
        };
        let denying = [&tools.compiled().denied, &self.policy.files];
        for (rules, path) in denying
            .into_iter()
            .flat_map(|r| self.both().map(move |p| (r, p)))
        {
            if let Some(deny) = reading(rules, path).or_else(|| writing(rules, path)) {
                return Some(Ruling::by_rule(Decision::Deny, deny.rule));
            }
        }
        let asked = &tools.compiled().asked;
        let ask = self.both().find_map(|path| match self.access {
            Access::Read => reading(asked, path),
            Access::Write => writing(asked, path),
        });
        ask.map(|ask| Ruling::by_rule(Decision::Ask, ask.rule))
    }

    pub fn is_in_working_directories(&self) -> bool {
        let mut directories = self.policy.tools.working_directories.iter();
        directories.any(|directory| self.real.starts_with(directory))
    }

    /// An `Edit` allow grants reading too.
    pub fn allow(&self) -> Option<&'a Rule> {
        let allowed = &self.policy.tools.compiled().allowed;
        let of = |path| {
            let read = allowed
                .read_allow(path)
                .filter(|_| self.access == Access::Read);
            read.or_else(|| allowed.write_allow(path))
        };
        of(&self.named).and(of(&self.real))
    }

    /// Why a write needs approval although a rule may allow it.
    pub fn caution(&self) -> Option<Ruling> {
        let tools = &self.policy.tools;
        if self.access == Access::Read || tools.mode == Mode::BypassPermissions {
            return None;
        }
        if tools.mode == Mode::Plan {
            return Some(tools.by_mode(Decision::Ask, Reason::Safeguard));
        }
        // The names above a working directory are not the agent's choice.
        let is_sensitive = |path: &Path| {
            let mut directories = tools.working_directories.iter();
            is_sensitive(
                directories
                    .find_map(|dir| path.strip_prefix(dir).ok())
                    .unwrap_or(path),
            )
        };
        let why = "other programs act on this file";
        self.both()
            .any(is_sensitive)
            .then(|| Ruling::safeguard(why))
    }
}

fn is_sensitive(path: &Path) -> bool {
    let lower = path.to_string_lossy().to_lowercase();
    let names: Vec<_> = lower.split('/').collect();
    let in_directory = (0..names.len()).any(|index| match names[index..] {
        [".claude", "worktrees", ..] => false,
        [".config", "git", ..] => true,
        _ => SENSITIVE_DIRECTORIES.contains(&names[index]),
    });
    in_directory
        || names
            .last()
            .is_some_and(|name| SENSITIVE_FILES.contains(name))
}
