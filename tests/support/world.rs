//! One test's folders, user and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::namespaces::Namespaces;
use super::{Cmd, Output, tools};

/// Whom root runs commands as. Not 65534, which a user namespace shows for every unmapped id.
const TEST_USER: u32 = 20_517;

const GIT_CONFIG: &str = "\
[user]
\tname = Test
\temail = test@example.invalid
[init]
\tdefaultBranch = main
";

/// Removed when dropped, unless `CORDON_TEST_KEEP` is set.
pub struct World {
    /// Holds all the others.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `$XDG_STATE_HOME`. Cordon's own folder is `state/cordon`.
    pub state: PathBuf,
    /// A git repository with one commit, of `README.md`. Commands start here.
    pub project: PathBuf,
    /// `../outside`: the user can write here, and a confined command cannot.
    pub outside: PathBuf,
    /// First on `PATH`. Holds `cordon` and `cordon-agent`.
    pub bin: PathBuf,
    /// Every command's whole environment.
    pub env: BTreeMap<OsString, OsString>,
    pub(super) namespaces: OnceLock<Namespaces>,
}

impl World {
    /// A world outside `/tmp`, which the sandbox replaces.
    pub fn new() -> Self {
        Self::at("/var/tmp", "project")
    }

    pub fn under_tmp() -> Self {
        Self::at("/tmp", "project")
    }

    /// A world in this folder, whose project has this name.
    pub fn at(parent: impl AsRef<Path>, project: impl AsRef<Path>) -> Self {
        let mut builder = tempfile::Builder::new();
        let root = builder.prefix("cordon-test-").tempdir_in(parent).unwrap();
        let root = root.keep().canonicalize().unwrap();
        let mut world = Self {
            home: root.join("home"),
            state: root.join("state"),
            project: root.join(project),
            outside: root.join("outside"),
            bin: root.join("bin"),
            env: BTreeMap::new(),
            namespaces: OnceLock::new(),
            root,
        };
        world.chmod(&world.root, 0o755);
        world.give_to_user(&world.root);
        for dir in [&world.state, &world.outside, &world.bin] {
            world.mkdir(dir);
        }
        let cordon = tools::cordon_under_test();
        tools::share(&cordon, &world.binary());
        tools::share(
            &cordon.with_file_name("cordon-agent"),
            &world.agent_binary(),
        );
        world.env = world.clean_environment();
        world.write(world.home.join(".gitconfig"), GIT_CONFIG);
        world.write("README.md", "A project.\n");
        world.sh("git init -q && git add -A && git commit -qm Start");
        world
    }

    fn clean_environment(&self) -> BTreeMap<OsString, OsString> {
        let variables: [(&str, OsString); 7] = [
            ("PATH", tools::search_path(&self.bin)),
            ("HOME", self.home.clone().into()),
            ("XDG_STATE_HOME", self.state.clone().into()),
            ("LANG", "C.UTF-8".into()),
            ("TZ", "UTC".into()),
            ("SHELL", "/bin/sh".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ];
        variables.map(|(name, value)| (name.into(), value)).into()
    }

    /// The real binary, where the user can run it.
    pub fn binary(&self) -> PathBuf {
        self.bin.join("cordon")
    }

    pub fn agent_binary(&self) -> PathBuf {
        self.bin.join("cordon-agent")
    }

    /// The user that commands run as, as the host sees it.
    pub fn uid(&self) -> u32 {
        other_user().unwrap_or_else(|| rustix::process::geteuid().as_raw())
    }

    /// Any program, unconfined.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        let mut command = Cmd::new(program, &self.project);
        command.env = self.env.clone();
        match self.namespaces.get() {
            Some(namespaces) => command.wrapper = namespaces.enter_as_user(),
            None => command.user = other_user(),
        }
        command
    }

    /// `cordon ARGS…`
    pub fn cordon(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        self.command(self.binary()).args(args)
    }

    /// `cordon run -c SCRIPT`
    pub fn confined(&self, script: impl AsRef<OsStr>) -> Cmd {
        self.confined_with(&[], script)
    }

    /// `cordon run FLAGS… -c SCRIPT`
    pub fn confined_with(&self, flags: &[&str], script: impl AsRef<OsStr>) -> Cmd {
        self.cordon(["run"]).args(flags).arg("-c").arg(script)
    }

    /// `sh -c SCRIPT`: the control.
    pub fn unconfined(&self, script: impl AsRef<OsStr>) -> Cmd {
        self.command("sh").arg("-c").arg(script)
    }

    /// Runs an unconfined script in which every command must succeed.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<OsStr>) -> Output {
        self.command("sh").arg("-ec").arg(script).run().ok()
    }

    /// Every untracked, ignored or changed file of the project.
    pub fn git_status(&self) -> String {
        self.sh("git status --porcelain --ignored -uall").stdout
    }

    /// Here and below, a path is absolute or relative to the project.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.project.join(path)
    }

    /// Makes a folder of the user's, with its parents.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir_all(&path).unwrap();
            self.give_to_user(&path);
        }
        path
    }

    /// Writes a file of the user's, with its parents.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.give_to_user(&path);
        path
    }

    /// Writes a program. A child does the writing, because a descriptor of ours could leak into
    /// another thread's fork, and running the program would then fail with `ETXTBSY`.
    pub fn write_executable(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        let writer = self.unconfined(r#"cat > "$0" && chmod 755 "$0""#);
        writer.arg(&path).stdin(content.as_ref()).run().ok();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Whether the name exists, be it as a dangling symlink.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn chmod(&self, path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    /// For a file that the test made by other means than these.
    pub fn give_to_user(&self, path: impl AsRef<Path>) {
        lchown(self.path(path), other_user(), other_user()).unwrap();
    }

    /// `~/.claude/settings.json`
    pub fn user_settings(&self, json: impl ToString) -> PathBuf {
        self.write(self.home.join(".claude/settings.json"), json.to_string())
    }

    /// `~/.config/cordon/policy.toml`
    pub fn user_policy(&self, toml: &str) -> PathBuf {
        self.write(self.home.join(".config/cordon/policy.toml"), toml)
    }

    /// `.claude/settings.json`
    pub fn project_settings(&self, json: impl ToString) -> PathBuf {
        self.write(".claude/settings.json", json.to_string())
    }

    /// `.cordon.toml`
    pub fn project_policy(&self, toml: &str) -> PathBuf {
        self.write(".cordon.toml", toml)
    }

    /// `.claude/settings.local.json`
    pub fn local_settings(&self, json: impl ToString) -> PathBuf {
        self.write(".claude/settings.local.json", json.to_string())
    }

    /// Every event of every session so far, oldest first.
    pub fn events(&self) -> Vec<Value> {
        let sessions = cordon_audit::Store::new(self.state.join("cordon")).sessions();
        let files = sessions
            .unwrap()
            .into_iter()
            .flat_map(|session| session.files);
        let text: String = files.map(|file| self.read(file)).collect();
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        let records = text.lines().map(parse);
        records.filter(|record| record["type"] != "seal").collect()
    }

    /// The records of one `type`.
    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        let mut events = self.events();
        events.retain(|event| event["type"] == kind);
        events
    }

    /// The first record of this type about this path or domain.
    #[track_caller]
    pub fn event(&self, kind: &str, target: impl AsRef<Path>) -> Value {
        let target = target.as_ref();
        let (path, domain) = (self.path(target), target.to_string_lossy());
        let found = self
            .events_of(kind)
            .into_iter()
            .find(|event| event["path"] == *path.to_string_lossy() || event["domain"] == *domain);
        found.unwrap_or_else(|| panic!("no {kind} for {target:?} in {:#?}", self.events()))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.namespaces.take();
        if std::env::var_os("CORDON_TEST_KEEP").is_some() {
            eprintln!("kept {}", self.root.display());
        } else if fs::remove_dir_all(&self.root).is_err() {
            open_folders(&self.root);
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}

/// Tests leave folders that their owner may not enter or empty.
fn open_folders(dir: &Path) {
    let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            open_folders(&entry.path());
        }
    }
}

/// The id to change to, if root started the suite. `ci/containers` has a container's root stay root.
pub(super) fn other_user() -> Option<u32> {
    let stays = std::env::var_os("CORDON_TEST_AS_ROOT").is_some();
    (rustix::process::geteuid().is_root() && !stays).then_some(TEST_USER)
}
