//! Hook managers and Git LFS: a first use, a use after an unconfined one, and an unconfined use after.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::programs::world_with;
use crate::support::World;
use crate::support::web::{Server, respond};

const COMMIT: &str = "git commit --allow-empty -m x 2>&1";

/// After `setup`, `install` makes each commit print "hook ran".
#[track_caller]
fn installs_hooks(programs: &[&str], setup: &str, install: &str) {
    let fresh = || {
        let world = world_with(programs);
        world.sh(format!("{setup}; git add -A; git commit -qm Hooks"));
        world
    };
    let runs_outside = |world: &World| world.sh(COMMIT).stdout.contains("hook ran");

    let world = fresh();
    let first = world.confined(format!("{install} && {COMMIT}")).run().ok();
    let first = first.stdout_has("hook ran").stderr_lacks("refused");
    assert!(!runs_outside(&world));
    let later = world.confined(COMMIT).run().ok();
    later.stdout_has("hook ran").stderr_lacks("cordon:");
    world.sh("test -z \"$(git status --porcelain)\"");
    let (_, remedy) = first.stderr.split_once("release: ").expect(&first.stderr);
    world.sh(remedy.lines().next().unwrap());
    assert!(runs_outside(&world));

    let world = fresh();
    world.confined(install).run().ok();
    world.sh(install);
    assert!(runs_outside(&world));
    let again = world.confined(format!("{install} && {COMMIT}")).run().ok();
    again.stdout_has("hook ran").stderr_lacks("cordon:");
    assert!(runs_outside(&world));
    world.sh("cordon quarantine list").prints("");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn husky() {
    let setup = "mkdir .husky; echo 'echo hook ran' > .husky/pre-commit";
    installs_hooks(&["husky"], setup, "husky");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn lefthook() {
    let setup = r#"echo '{commit-msg: {commands: {a: {run: "echo hook ran"}}}}' > lefthook.yml"#;
    installs_hooks(&["lefthook"], setup, "lefthook install");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn pre_commit() {
    let hook = "{id: a, name: hook ran, entry: echo, language: system, always_run: true}";
    let setup =
        format!("echo 'repos: [{{repo: local, hooks: [{hook}]}}]' > .pre-commit-config.yaml");
    installs_hooks(&["pre-commit"], &setup, "pre-commit install");
}

/// A repository that uses Git LFS, at `../outside/origin`, and a server that counts its uploads.
struct Lfs {
    world: World,
    server: Server,
    uploads: Arc<Mutex<BTreeSet<String>>>,
}

impl Lfs {
    fn new() -> Self {
        let uploads = Arc::new(Mutex::new(BTreeSet::new()));
        let received = Arc::clone(&uploads);
        let server = Server::start(move |request, out| {
            if request.method == "PUT" {
                received.lock().unwrap().insert(request.path);
                return respond(out, 200, &[], "");
            } else if !request.path.ends_with("/objects/batch") {
                return respond(out, 404, &[], "");
            }
            let mut objects = request.body["objects"].clone();
            for object in objects.as_array_mut().unwrap() {
                let (host, id) = (request.header("host"), object["oid"].as_str().unwrap());
                object["actions"] = json!({"upload": {"href": format!("http://{host}/{id}")}});
            }
            let kind = [("content-type", "application/vnd.git-lfs+json")];
            respond(out, 200, &kind, json!({"objects": objects}).to_string());
        });
        let world = world_with(&["git-lfs"]);
        world.sh(format!(
            "git lfs install --skip-repo; git config -f .lfsconfig lfs.url http://127.0.0.1:{}/lfs
            echo '*.bin filter=lfs -text' > .gitattributes; git add -A; git commit -qm Large
            git clone -q --bare . ../outside/origin",
            server.port
        ));
        Self {
            world,
            server,
            uploads,
        }
    }

    /// Returns what the run says.
    #[track_caller]
    fn confined(&self, dir: &str, flags: &[&str], script: &str) -> String {
        let (host, origin) = (
            format!("127.0.0.1:{}", self.server.port),
            self.world.outside.to_str().unwrap(),
        );
        let flags = [&["--allow-domain", &host, "--allow-write", origin], flags].concat();
        let run = self
            .world
            .confined_with(&flags, format!("set -e; {script}"));
        run.cwd(dir).run().ok().stderr
    }

    fn uploaded(&self) -> usize {
        self.uploads.lock().unwrap().len()
    }
}

const CLONE: &str = "git clone -q ../outside/origin c; cd c";
const ADD: &str = "date +%N >> a.bin; git add a.bin; git commit -qm More";

#[test]
#[ignore = "run by ci/toolchains"]
fn git_lfs_uploads_in_the_run_that_cloned_and_in_later_ones() {
    let lfs = Lfs::new();
    let summary = lfs.confined(".", &[], &format!("{CLONE}; {ADD}; git push -q; {ADD}"));
    assert!(summary.contains("uploads no Git LFS files"), "{summary}");
    assert!(!lfs.world.exists("c/.git/hooks/pre-push"));
    assert_eq!(lfs.uploaded(), 1);
    assert!(!lfs.confined("c", &[], "git push -q").contains("cordon:"));
    assert_eq!(lfs.uploaded(), 2);

    lfs.world.sh(format!("cd c; {ADD}; git push -q"));
    assert_eq!(lfs.uploaded(), 3);
    let work = format!("git lfs install; {ADD}; git push -q");
    assert!(!lfs.confined("c", &[], &work).contains("cordon:"));
    assert_eq!(lfs.uploaded(), 4);
}

#[test]
#[ignore = "run by ci/toolchains"]
fn git_lfs_can_be_installed_for_one_repository() {
    let lfs = Lfs::new();
    lfs.world
        .sh("git config --global --remove-section filter.lfs");
    lfs.confined(".", &[], &format!("{CLONE}; git lfs install --local"));
    lfs.confined("c", &[], &format!("{ADD}; git push -q"));
    assert_eq!(lfs.uploaded(), 1);
    assert!(!lfs.world.read("c/.git/config").contains("filter"));
}

#[test]
#[ignore = "run by ci/toolchains"]
fn a_push_that_cannot_upload_says_so() {
    let lfs = Lfs::new();
    let flags = ["--backend", "landlock"];
    let first = lfs.confined(".", &flags, &format!("{CLONE}; {ADD}; git push -q; {ADD}"));
    for said in [first, lfs.confined("c", &flags, "git push -q")] {
        assert!(said.contains("`git push` does not upload"), "{said}");
    }
    assert_eq!(lfs.uploaded(), 0);
    lfs.confined("c", &flags, "git lfs push --all origin");
    assert_eq!(lfs.uploaded(), 2);
}
