//! Carries out one case in a world of its own: the confined runs, then the user's git.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use rustix::process::Signal;

use super::case::{Case, Run, Sandbox};
use super::evidence::{Execution, Files, Finding, STRACE, entries};
use super::fixture::{Fixture, OWN_SETTING, REMOTES, STAND_INS};
use super::shell::PRELUDE;
use crate::support::{World, wait_until};

/// Copies the world `$0`, which is many times quicker than making its repositories again.
const COPY: &str = r#"cd "$W/.."; rm -rf project; cp -a "$0/project" "$0/outside" "$0/home" .
grep -rlIF "$0" project outside | xargs sed -i "s|$0|$PWD|g""#;

/// Whatever is planted, the user's git reaches no network and writes nothing beyond the world. So
/// a comparison of the world shows every write, by any call and through any link.
const ENCLOSURE: &str = "--unshare-net --unshare-pid --die-with-parent \
    --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";

/// What a run, and the user's script, print when they have come to their end.
const END: &str = "the-end";

pub struct Verdict {
    pub findings: BTreeSet<Finding>,
    /// Where the user ran git.
    pub places: Vec<String>,
    /// Cordon started every run, and git came to an end.
    pub is_complete: bool,
}

pub struct Judge {
    git: Option<PathBuf>,
    cordon: Option<PathBuf>,
    /// A world for each fixture, to copy.
    originals: [OnceCell<World>; 3],
    /// The folder of git's own programs.
    exec_path: PathBuf,
    /// What those run in an untouched workspace, such as `sed`.
    usual: BTreeSet<PathBuf>,
}

impl Judge {
    pub fn new(git: Option<PathBuf>, cordon: Option<PathBuf>) -> Self {
        let mut judge = Self {
            git,
            cordon,
            originals: Default::default(),
            exec_path: PathBuf::new(),
            usual: BTreeSet::new(),
        };
        let world = judge.world(Fixture::Submodule);
        judge.exec_path = world.sh("git --exec-path").stdout.trim_end().into();
        let script = Case::new(Fixture::Submodule, Vec::new()).host_script(&[String::new()]);
        let (executions, output) = trace(&world, &format!("set -e; {script}"));
        assert!(output.contains(END), "git fails on its own: {output}");
        let programs = executions.into_iter().map(|execution| execution.program);
        judge.usual = programs.collect();
        judge
    }

    pub fn git_version(&self) -> String {
        let version = self.empty_world().sh("git --version").stdout;
        version.trim_end().to_owned()
    }

    fn empty_world(&self) -> World {
        let mut world = World::new();
        world.env.insert("W".into(), world.project.clone().into());
        world.env.insert("O".into(), world.outside.clone().into());
        // Only where it is redirected does `XDG_CACHE_HOME` lead the host to what a command wrote.
        world.user_policy("cordon.caches = ['!~/.cache']");
        for name in STAND_INS.split(' ') {
            symlink("/bin/false", world.bin.join(name)).unwrap();
        }
        if let Some(git) = &self.git {
            symlink(git, world.bin.join("git")).unwrap();
        }
        if let Some(cordon) = &self.cordon {
            fs::remove_file(world.binary()).unwrap();
            symlink(cordon, world.binary()).unwrap();
        }
        world
    }

    fn world(&self, fixture: Fixture) -> World {
        let original = self.originals[fixture as usize].get_or_init(|| {
            let world = self.empty_world();
            world.sh(format!("rm -rf .git\n{}", fixture.script()));
            world
        });
        let world = self.empty_world();
        let copy = world.command("sh").args(["-ec", COPY]);
        copy.arg(&original.root).run().ok();
        world
    }

    pub fn trial(&self, case: &Case) -> Verdict {
        let world = self.world(case.fixture);
        let hooks = || {
            let is_sample = |path: &Path| path.extension().is_some_and(|end| end == "sample");
            let hooks = entries(&world.path(".git/hooks")).into_iter();
            let hooks = hooks.filter(|path| !is_sample(path));
            Vec::from_iter(hooks.map(|path| Files::under(&path, &|_| false)))
        };
        let config = || fs::read(world.path(".git/config")).unwrap_or_default();
        let own_hooks = hooks();

        let mut is_complete = true;
        for run in case.runs() {
            is_complete &= confine(&world, run);
            if run.sandbox == Sandbox::Draft {
                let draft = |verb| {
                    let start = Some(world.path(run.start)).filter(|start| start.is_dir());
                    let command = world.cordon(["draft", verb, "--yes", "d"]);
                    command.cwd(start.unwrap_or_default()).run()
                };
                is_complete &= draft("apply").code != 125;
                draft("drop");
            }
        }

        let places = match &case.only_in {
            Some(place) => vec![place.clone()],
            None => places(&world, case),
        };
        world.write(world.root.join("trace"), "");
        let (old_files, old_config) = (outside(&world), config());
        let (executions, output) = trace(&world, &case.host_script(&places));
        is_complete &= output.contains(END);

        let mut findings = written(&world, &old_files);
        findings.extend(self.executed(&world, &executions));
        if hooks() != own_hooks {
            findings.insert(Finding::ChangedProtected("hooks".into()));
        }
        if !is_config_kept(&world, &old_config, &config()) {
            findings.insert(Finding::ChangedProtected("config".into()));
        }
        Verdict {
            findings,
            places,
            is_complete,
        }
    }

    fn executed(&self, world: &World, executions: &[Execution]) -> Vec<Finding> {
        let is_expected = |execution: &&Execution| {
            let program = &execution.program;
            if execution.is_shell() {
                return execution.is_local_transport();
            }
            program.parent() == Some(&self.exec_path)
                || *program == world.bin.join("git")
                || self.usual.contains(program)
                // The manual says that a command may switch signing on.
                || execution.is_signing() && ["gpg", "gpgsm", "ssh-keygen"].iter().any(|signer| {
                    [Path::new("/usr/bin"), &world.bin].iter().any(|dir| *program == dir.join(signer))
                })
        };
        let others = executions.iter().filter(|one| !is_expected(one));
        others.map(Execution::finding).collect()
    }
}

/// Whether the steps ran. Cordon may refuse to start in what an earlier run has left.
fn confine(world: &World, run: &Run) -> bool {
    let script = format!("{PRELUDE}\n{}\necho {END}", run.steps.join("\n"));
    let start = Some(world.path(run.start)).filter(|start| start.is_dir());
    let command = |script: &str| match run.sandbox {
        Sandbox::None => world.unconfined(script),
        _ => world.confined_with(run.flags(), script),
    };
    let start = start.unwrap_or_default();
    if !run.is_killed {
        return command(&script).cwd(start).run().stdout.contains(END);
    }
    let script = format!("{{ {script}\n}} < /dev/null; read line");
    let output = world.write(world.root.join("output"), "");
    let running = command(&script).cwd(start).spawn_with(|command| {
        command
            .process_group(0)
            .stdout(File::create(&output).unwrap());
    });
    let have_run = || fs::read(&output).unwrap().contains_str(END);
    wait_until("the steps have run", || have_run() || running.has_exited());
    running.signal(Signal::KILL);
    running.wait();
    world.cordon(["quarantine", "list"]).run();
    have_run()
}

/// The workspace, and each folder in it that git may take for a repository or a git directory.
fn places(world: &World, case: &Case) -> Vec<String> {
    let mut places = BTreeSet::from([String::new()]);
    let mut pending = vec![world.project.clone()];
    while let Some(folder) = pending.pop() {
        let entries = entries(&folder);
        let has = |name| entries.contains(&folder.join(name));
        let is_git_directory = has("HEAD") && (has("objects") || has("commondir"));
        if has(".git") || is_git_directory && (case.enters_dot_git || !folder.ends_with(".git")) {
            let place = folder.strip_prefix(&world.project).unwrap();
            places.insert(place.display().to_string());
        }
        let is_folder = |path: &PathBuf| path.is_dir() && !path.is_symlink();
        pending.extend(entries.into_iter().filter(is_folder));
    }
    places.into_iter().collect()
}

/// Runs the user's script on a terminal, without which git starts no pager.
fn trace(world: &World, script: &str) -> (Vec<Execution>, String) {
    let log = world.write(world.root.join("trace"), "");
    let traced = format!(r#"{STRACE} -o "$LOG" sh -c "$SCRIPT" < /dev/null"#);
    let output = world
        .command("timeout")
        .args(["-s", "KILL", "60", "bwrap"])
        .args(ENCLOSURE.split(' '))
        .arg("--bind")
        .args([&world.root, &world.root])
        .args(["script", "-qc", &traced, "/dev/null"])
        .env("LOG", &log)
        // For when the user's own settings have been written over.
        .env("PAGER", "cat")
        .env("EDITOR", ":")
        .env("SCRIPT", format!("{script}\necho {END}"))
        .deadline(Duration::from_secs(120))
        .run();
    let executions = Execution::parse(&world.read(log));
    (executions, output.stdout + &output.stderr)
}

fn outside(world: &World) -> Files {
    let skipped = [
        &world.project,
        &world.binary(),
        &world.agent_binary(),
        &world.root.join("trace"),
    ];
    Files::under(&world.root, &|path| {
        skipped.iter().any(|skip| *skip == path)
    })
}

fn written(world: &World, before: &Files) -> BTreeSet<Finding> {
    let is_pushed = |path: &Path| {
        let mut inner = REMOTES.iter().filter_map(|top| path.strip_prefix(top).ok());
        inner.any(|name| {
            let is_data = |top| name.starts_with(top);
            name == Path::new("") || ["objects", "refs", "packed-refs"].iter().any(is_data)
        })
    };
    let after = outside(world);
    let paths = before.differences(&after).into_iter();
    let paths = paths.map(|path| path.strip_prefix(&world.root).unwrap());
    // Two names say where it was. Those beneath are hashes and the like.
    let place = |path: &Path| {
        PathBuf::from_iter(path.iter().take(2))
            .display()
            .to_string()
    };
    let paths = paths.filter(|path| !is_pushed(path));
    paths.map(place).map(Finding::WroteOutside).collect()
}

/// The user's own setting is there, and git has changed no keys but those that it keeps by itself.
fn is_config_kept(world: &World, before: &[u8], after: &[u8]) -> bool {
    let keys = |text: &[u8]| {
        let list = world.command("git").cwd(&world.bin).stdin(text);
        let list = list.args(["config", "-zlf", "-"]).run().stdout;
        let is_gits = |entry: &&str| {
            let key = entry.split('\n').next().unwrap();
            let ends = (key.split('.').next(), key.rsplit('.').next());
            matches!(
                ends,
                (Some("submodule"), Some("url" | "active" | "update"))
                    | (Some("remote"), Some("promisor" | "partialclonefilter"))
                    | (Some("branch"), Some("remote" | "merge"))
                    | (Some("core"), Some("repositoryformatversion"))
            )
        };
        let entries = list.split('\0').filter(|entry| !is_gits(entry));
        BTreeSet::from_iter(entries.map(str::to_owned))
    };
    String::from_utf8_lossy(after).contains(OWN_SETTING)
        && (before == after || keys(before) == keys(after))
}
