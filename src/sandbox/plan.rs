//! What a sandbox must be. Making a plan does no I/O, and a backend decides nothing.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use cordon_policy::{
    Backend, Effect, Environment, FileRule, Limits, Pattern, Policy, Reads, Rule, Standing, View,
};
use cordon_protocol::broker::Failure;
use cordon_protocol::net;
use cordon_text::printable;
use serde::{Deserialize, Serialize};

use super::caches::variables::{self, GENERAL, Usual};
use super::caches::{Caches, Layout};
use super::role::Role;
use super::seatbelt::grants::Grants;

/// Where a sandbox has the files that only it needs.
pub const SUPPORT_DIR: &str = "/dev/cordon";
/// What stands in for `/tmp` in a scratch folder. The name is short, since a socket's path must be.
pub const TEMPORARY: &str = "t";
/// What stands in for [`SUPPORT_DIR`] there.
pub const SUPPORT: &str = "support";

/// What to run in a sandbox. It changes no right.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Task {
    pub argv: Vec<OsString>,
    pub env: Environment,
    pub cwd: OsString,
    /// Its standard input is a new terminal, which becomes its controlling one.
    pub leads_terminal: bool,
    /// Real paths of files that it cannot write. What it renames onto one goes to the supervisor.
    pub offered: Vec<OsString>,
}

/// A read-only file shown over one of the host's, or new in [`SUPPORT_DIR`]. One that starts with
/// `#!` is executable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub path: OsString,
    pub bytes: Vec<u8>,
}

/// What the start-up has made ready on the host. It outlasts a change of policy.
pub struct Provisions {
    /// For a live session's commands it has no `argv`.
    pub task: Task,
    /// Cordon's folder for the workspace.
    pub store: PathBuf,
    /// `None` for a plan that is only looked at.
    pub caches: Option<Arc<Caches>>,
    pub stand_ins: Vec<StandIn>,
    /// What the gateway asks of the broker.
    pub gateway: net::Needs,
    pub scratch: Option<PathBuf>,
    /// A cgroup enforces the limits on memory and processes, so the backend need not.
    pub in_cgroup: bool,
    /// The user's soft limit on open files. Cordon's own processes raise theirs.
    pub open_files: Option<u64>,
}

/// Only [`Plan::new`] makes one. Its [`Terms`] can be read, and not changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan(Terms);

#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    pub role: Role,
    pub backend: Backend,
    pub view: View,
    pub caches: Layout,
    usual_variables: Vec<Usual>,
    pub reads: Reads,
    /// The user may grant any folder later. Mounts and Landlock domains cannot be widened, so the
    /// broker's leave every folder open to it. The command's own domain is as ever.
    pub asks_for_folders: bool,
    /// The masks report refused reads, so the broker need not look. Only a backend sets this.
    pub masks_report: bool,
    /// Cordon's folder for the workspace.
    pub store: OsString,
    pub stand_ins: Vec<StandIn>,
    pub network: net::Needs,
    pub limits: Limits,
    pub in_cgroup: bool,
    pub open_files: Option<u64>,
    pub grants: Grants,
    pub scratch: Option<OsString>,
}

impl Deref for Plan {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.0
    }
}

impl Plan {
    /// Gives the task too, with its caches and temporary folders where the plan has them.
    pub fn new(
        policy: &Policy,
        role: Role,
        backend: Backend,
        given: &Provisions,
    ) -> Result<(Self, Task), Failure> {
        if role.needs_scratch(backend) && given.scratch.is_none() {
            return Err(Failure::Setup("it has no scratch folder".into()));
        }
        let (mut task, cache) = (given.task.clone(), role.cache(&given.store));
        let (mut view, mut stand_ins) = (task.view(policy, &cache), given.stand_ins.clone());
        view.draft = policy.draft.clone();
        let (mut reads, mut temporary) = (policy.reads, PathBuf::from("/tmp"));
        if let Some(scratch) = given.scratch.as_ref().filter(|_| backend.shares_the_host()) {
            // With no masks, a read that was judged must not be left to the kernel.
            reads = Reads::Exact;
            temporary = scratch.join(TEMPORARY);
            if backend == Backend::Landlock {
                view.borrow_temporary_folders(task.env.get(OsStr::new("HOME")).map(Path::new));
            }
            view.share_the_host(&temporary);
            show_support(&mut view, &scratch.join(SUPPORT));
            stand_ins.retain(|stand_in| !Path::new(&stand_in.path).starts_with(SUPPORT_DIR));
            task.replace_in_env(SUPPORT_DIR, scratch.join(SUPPORT).as_os_str().as_bytes());
            task.env.entry("TMPDIR".into()).or_default();
        }
        if backend == Backend::Seatbelt {
            // Apple's git and cc are found through this cache, so the user's must stay read-only.
            task.env
                .insert("xcrun_db".into(), temporary.join("xcrun_db").into());
        }
        let caches = (given.caches.as_deref()).map_or_else(Layout::default, Caches::layout);
        let usual_variables = variables::usual(policy, &caches, &task.env);
        for (variable, folder, _) in GENERAL {
            task.redirect(&view, variable, &PathBuf::from_iter(&cache.join(folder)));
        }
        for variable in ["TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"] {
            if task.env.contains_key(OsStr::new(variable)) {
                task.redirect(&view, variable, &temporary);
            }
        }
        policy.env.lead_to_cache(&mut task.env, &cache);
        let terms = Terms {
            role,
            backend,
            view,
            caches,
            usual_variables,
            reads,
            asks_for_folders: policy.asks_for_folders
                && role == Role::Run
                && backend.has_a_broker(),
            masks_report: false,
            store: given.store.clone().into(),
            stand_ins,
            network: net::Needs {
                unix_sockets: policy.network.options.granted_sockets(),
                ..given.gateway.clone()
            },
            limits: policy.limits.clone(),
            in_cgroup: given.in_cgroup,
            open_files: given.open_files,
            grants: Grants::of(policy, backend),
            scratch: given.scratch.clone().map(OsString::from),
        };
        Ok((Self(terms), task))
    }

    #[cfg(target_os = "linux")]
    pub(super) fn set_masks_report(&mut self, masks_report: bool) {
        self.0.masks_report = masks_report;
    }

    /// Lets a `survey` of the disk add the other names of what the rules hide.
    #[cfg(target_os = "linux")]
    pub(super) fn survey<T>(&mut self, survey: impl FnOnce(&mut View) -> T) -> T {
        survey(&mut self.0.view)
    }

    /// Makes these folders the sandbox's own, each but for the paths that come with it.
    #[cfg(target_os = "linux")]
    pub(super) fn add_caches(&mut self, folders: Vec<(PathBuf, Vec<PathBuf>)>) {
        for (path, shared) in folders {
            self.0.view.add_cache(path, shared);
        }
    }

    /// Leads tools back to their usual caches, where those have become copy-on-write.
    #[cfg(target_os = "linux")]
    pub(super) fn restore_variables(&self, task: &mut Task) {
        variables::restore(&self.usual_variables, &self.view, &mut task.env);
    }

    #[cfg(target_os = "linux")]
    pub(super) fn into_terms(self) -> Terms {
        self.0
    }
}

fn show_support(view: &mut View, support: &Path) {
    let rule = Rule::built_in("default", "the sandbox's own files");
    view.files
        .deny_too(Effect::DenyWrite, support, rule.clone());
    view.files.add(FileRule {
        standing: Standing::Absolute,
        ..FileRule::new(Effect::AllowRead, Pattern::literal(support), rule)
    });
}

impl Task {
    /// The file rules as they hold for this task.
    pub fn view(&self, policy: &Policy, cache: &Path) -> View {
        let variable = |name: &str| self.env.get(OsStr::new(name));
        let program = self
            .argv
            .first()
            .map(|name| Path::new(&self.cwd).join(name));
        let search_path = variable("PATH").into_iter().flat_map(std::env::split_paths);
        let needed = search_path
            .chain(program)
            .chain(variable("HOME").map(PathBuf::from));
        View::new(policy.files.clone(), cache, &Vec::from_iter(needed))
    }

    /// Fails if the rules hide it.
    pub(super) fn start_directory(&self, view: &View) -> Result<&Path, Failure> {
        let cwd = Path::new(&self.cwd);
        let verdict = view.read(cwd);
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
    fn redirect(&mut self, view: &View, variable: &str, folder: &Path) {
        let current = self.env.get(OsStr::new(variable)).map(Path::new);
        if !current.is_some_and(|path| path.is_absolute() && view.files.write(path).allowed) {
            self.env.insert(variable.into(), folder.into());
        }
    }

    pub(super) fn replace_in_env(&mut self, old: &str, new: &[u8]) {
        for value in self.env.values_mut() {
            *value = OsString::from_vec(value.as_bytes().replace(old, new));
        }
    }
}

/// The limit on processes as the kernel counts them: with the threads of the sandbox's first one.
#[cfg(target_os = "linux")]
pub fn most_threads(limits: &Limits, backend: Backend, gateway: &net::Needs) -> Option<u64> {
    let most = limits.processes.as_ref()?.value;
    let pool = backend.has_a_broker().then(cordon_broker::pool_size);
    Some(most + 1 + pool.unwrap_or(0) as u64 + u64::from(gateway.inward))
}

#[cfg(not(target_os = "linux"))]
pub fn most_threads(limits: &Limits, _: Backend, _: &net::Needs) -> Option<u64> {
    Some(limits.processes.as_ref()?.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(role: Role, backend: Backend, env: &[(&str, &str)]) -> Result<(Plan, Task), Failure> {
        let (mut policy, rule) = (Policy::default(), Rule::built_in("test", "/w"));
        let workspace = Pattern::literal(Path::new("/w"));
        policy
            .files
            .add(FileRule::new(Effect::AllowWrite, workspace, rule));
        let env = env.iter().map(|&(name, value)| (name.into(), value.into()));
        let given = Provisions {
            task: Task {
                env: env.collect(),
                cwd: "/w".into(),
                ..Task::default()
            },
            store: "/s".into(),
            caches: None,
            stand_ins: Vec::new(),
            gateway: net::Needs::default(),
            scratch: None,
            in_cgroup: false,
            open_files: None,
        };
        Plan::new(&policy, role, backend, &given)
    }

    #[test]
    fn caches_and_temporary_folders_point_somewhere_writable() {
        let given = [("XDG_CACHE_HOME", "/u"), ("TMPDIR", "/u"), ("TMP", "/w/t")];
        for (role, cache) in [(Role::Run, "/s/cache"), (Role::Agent, "/s/agent-cache")] {
            let env = plan(role, Backend::Native, &given).unwrap().1.env;
            assert_eq!(env[OsStr::new("XDG_CACHE_HOME")], cache);
            assert_eq!(env[OsStr::new("npm_config_cache")], *format!("{cache}/npm"));
            assert_eq!(env[OsStr::new("TMPDIR")], "/tmp");
            assert_eq!(env[OsStr::new("TMP")], "/w/t");
        }
    }

    #[test]
    fn there_is_no_plan_that_would_use_the_hosts_tmp_for_want_of_a_scratch_folder() {
        assert!(plan(Role::Run, Backend::Bwrap, &[]).is_ok());
        assert!(plan(Role::Commands, Backend::Bwrap, &[]).is_err());
        assert!(plan(Role::Run, Backend::Seatbelt, &[]).is_err());
    }
}
