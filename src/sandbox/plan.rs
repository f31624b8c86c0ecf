//! What a sandbox must be, in terms that name no backend.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cordon_policy::{Backend, FileRules, Limits, Policy, Reads, View};
use cordon_protocol::broker::Failure;
use cordon_protocol::net;
use cordon_text::printable;
use serde::{Deserialize, Serialize};

use super::seatbelt;

/// Where a sandbox has the files that only it needs.
pub const SUPPORT_DIR: &str = "/dev/cordon";

/// Variables that name a tool's cache, each with its folder in the workspace's private one. Tools
/// that follow `XDG_CACHE_HOME` need no line.
const CACHES: [(&str, &str); 2] = [("XDG_CACHE_HOME", ""), ("npm_config_cache", "npm")];

/// A read-only file shown over one of the host's, or new in [`SUPPORT_DIR`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overlay {
    pub path: OsString,
    pub bytes: Vec<u8>,
}

/// One confined command. Making a plan does no I/O, and a backend decides nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: OsString,
    pub view: View,
    pub reads: Reads,
    pub overlays: Vec<Overlay>,
    pub network: net::Needs,
    pub limits: Limits,
    /// A cgroup enforces the limits on memory and processes, so the backend need not.
    pub in_cgroup: bool,
    pub backend: Backend,
    pub grants: seatbelt::Grants,
    /// The session's [`Scratch`](super::Scratch) folder, if it has one.
    pub scratch: Option<OsString>,
}

impl Plan {
    /// `cache` is the folder that Cordon keeps for this workspace's tools.
    pub fn new(
        files: FileRules,
        reads: Reads,
        argv: Vec<OsString>,
        env: BTreeMap<OsString, OsString>,
        cwd: &Path,
        cache: &Path,
    ) -> Self {
        let program = argv.first().map(|program| cwd.join(program));
        let search_path = env
            .get(OsStr::new("PATH"))
            .into_iter()
            .flat_map(std::env::split_paths);
        let home = env.get(OsStr::new("HOME")).map(PathBuf::from);
        let needed: Vec<PathBuf> = search_path.chain(program).chain(home).collect();
        let view = View::new(files, cache, &needed);
        let mut plan = Self {
            argv,
            env,
            cwd: cwd.into(),
            view,
            reads,
            overlays: Vec::new(),
            network: net::Needs::default(),
            limits: Limits::default(),
            in_cgroup: false,
            backend: Backend::default(),
            grants: seatbelt::Grants::default(),
            scratch: None,
        };
        for (variable, folder) in CACHES {
            plan.redirect(
                variable,
                &cache.join(folder).components().collect::<PathBuf>(),
            );
        }
        for variable in ["TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"] {
            if plan.env.contains_key(OsStr::new(variable)) {
                plan.redirect(variable, Path::new("/tmp"));
            }
        }
        plan
    }

    /// Makes this a plan for `backend`, of the `policy` that it was made from.
    pub fn assign(&mut self, backend: Backend, policy: &Policy) {
        self.backend = backend;
        if backend == Backend::Seatbelt {
            self.grants = seatbelt::Grants::of(policy);
        }
    }

    /// Fails if the rules hide it.
    pub(super) fn start_directory(&self) -> Result<&Path, Failure> {
        let cwd = Path::new(&self.cwd);
        let verdict = self.view.read(cwd);
        if !verdict.allowed {
            return Err(Failure::Setup(format!(
                "the current directory, {}, is hidden by {} ({}); add it to sandbox.filesystem.allowRead",
                printable(cwd),
                printable(verdict.rule.to_string()),
                printable(verdict.rule.origin.to_string()),
            )));
        }
        Ok(cwd)
    }

    /// Points `variable` at `folder`, unless the policy lets the command write where it points now.
    pub fn redirect(&mut self, variable: &str, folder: &Path) {
        let current = self.env.get(OsStr::new(variable)).map(Path::new);
        if !current.is_some_and(|path| path.is_absolute() && self.view.files.write(path).allowed) {
            self.env.insert(variable.into(), folder.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cordon_policy::{Effect, FileRule, Pattern, Rule};

    fn plan(env: &[(&str, &str)]) -> Plan {
        let mut files = FileRules::default();
        let workspace = Pattern::literal(Path::new("/w"));
        files.add(FileRule::new(
            Effect::AllowWrite,
            workspace,
            Rule::built_in("test", "/w"),
        ));
        let env = env
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        Plan::new(
            files,
            Reads::Logged,
            vec!["true".into()],
            env,
            Path::new("/w"),
            Path::new("/cache"),
        )
    }

    #[test]
    fn caches_and_temporary_folders_point_somewhere_writable() {
        let env = plan(&[("XDG_CACHE_HOME", "/home/u/.cache"), ("TMPDIR", "/scratch")]).env;
        assert_eq!(env[OsStr::new("XDG_CACHE_HOME")], "/cache");
        assert_eq!(env[OsStr::new("npm_config_cache")], "/cache/npm");
        assert_eq!(env[OsStr::new("TMPDIR")], "/tmp");
    }

    #[test]
    fn a_variable_that_already_does_is_kept() {
        assert_eq!(
            plan(&[("TMPDIR", "/w/tmp")]).env[OsStr::new("TMPDIR")],
            "/w/tmp"
        );
    }
}
