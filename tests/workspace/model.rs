//! Random sessions, edits by the user, kills and full disks, each followed by an undo and checked
//! against a model.
//!
//! Every line that is ever written is unique, so the model knows who wrote it and where it has been.
//! `CORDON_TEST_SEEDS=FROM..TO` asks for other seeds, and `CORDON_TEST_BINARY` for another build.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::actors::{Actor, await_heartbeats, use_chosen_binary, use_small_disk};
use crate::support::World;

const TREE: &str = r"printf '*.db\n*.bak\nout/\n' > .gitignore; mkdir d out
n=0; for f in a b d/a x.db d/x.db out/a; do echo first-00$((n += 1)) > $f; done";

/// Each file's lines.
type Files = BTreeMap<PathBuf, Vec<String>>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Run,
    Live,
    Overlapping,
    Killed,
    FullDisk,
}

struct Model {
    random: TestRng,
    user: Actor,
    world: World,
    lines: usize,
    /// Where each line has been.
    places: HashMap<String, BTreeSet<PathBuf>>,
    /// The numbers that files have had in this round.
    inodes: HashSet<u64>,
    /// The name that was made last, which the next operation tends to pick.
    latest: PathBuf,
    story: Vec<String>,
}

fn is_ignored(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end == "db" || end == "bak")
        || is_output(path)
}

fn is_output(path: &Path) -> bool {
    path.iter().any(|name| name == "out")
}

impl Model {
    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn look(&mut self) -> Files {
        let root = self.user.sees(&self.world.project);
        let (mut files, mut dirs) = (Files::new(), vec![root.clone()]);
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
                let (path, node) = (entry.path(), entry.metadata().unwrap());
                let name = path.strip_prefix(&root).unwrap().to_owned();
                if [".git", ".gitignore", "README.md"]
                    .map(Path::new)
                    .contains(&&*name)
                {
                } else if node.is_dir() {
                    dirs.push(path);
                } else {
                    let text = fs::read_to_string(path).unwrap().replace('\0', "");
                    let lines: Vec<_> = text.lines().map(str::to_owned).collect();
                    for line in &lines {
                        self.places
                            .entry(line.clone())
                            .or_default()
                            .insert(name.clone());
                    }
                    self.inodes.insert(node.ino());
                    files.insert(name, lines);
                }
            }
        }
        files
    }

    /// A line of shell that changes something. `author` has five letters.
    fn operation(&mut self, author: &str) -> String {
        self.lines += 1;
        let text = format!("{author}-{:03}", self.lines);
        let is_user = author == "owner";
        let mut files: Vec<_> = self.look().into_keys().collect();
        files.retain(|path| !(is_user && is_output(path)));
        if files.contains(&self.latest) && self.below(3) > 0 {
            files = vec![self.latest.clone()];
        } else if files.is_empty() {
            files.push("a".into());
        }
        let old = self.pick(&files).display().to_string();
        let dir = self.pick(&[".", ".", ".", "d", "e", "out"][..6 - usize::from(is_user)]);
        let new = format!(
            "{dir}/{}",
            self.pick(&["a", "b", "c", "f", "x.db", "a.bak"])
        );
        self.latest = new.trim_start_matches("./").into();
        match self.below(if is_user { 6 } else { 18 }) {
            0..=2 if is_user => {
                // As luck may have it, the new file gets a number that an old one had.
                let mut known: Vec<_> = self.inodes.iter().map(u64::to_string).collect();
                known.sort();
                format!(
                    "mkdir -p {dir}; touch t1 t2 t3 t4 t5 t6 t7 t8; t=t1; for n in t?; do case ' {} ' in \
                     *\" $(stat -c %i $n) \"*) t=$n;; esac; done; echo {text} > $t; mv $t {new}; rm t?",
                    known.join(" ")
                )
            }
            0 => format!("mkdir -p {dir}; echo {text} > {new}"),
            1..=3 | 6 => format!("echo {text} >> {old}"),
            4 | 14 | 15 => {
                format!("t=$(stat -c %y {old}) && echo {text} 1<> {old} && touch -d \"$t\" {old}")
            }
            5 | 7 => format!("rm {old}"),
            8 | 16 | 17 => format!("echo {text} >> {old}; rm {old}"),
            9 | 10 => format!("mkdir -p {dir}; mv {old} {new}"),
            11 => format!("sed -i.bak 1s/.*/{text}/ {old}"),
            12 => format!(
                "mv {} {}",
                self.pick(&["d", "e", "out"]),
                self.pick(&["d", "e", "g"])
            ),
            _ => format!("rm -r {}", self.pick(&["d", "e", "out", "*.bak", "*.bak"])),
        }
    }

    fn act(&mut self, author: &str, actor: Option<&mut Actor>) {
        let line = self.operation(author);
        let brief = line.split_once("touch t1").and(line.rsplit_once("done; "));
        self.story.push(format!(
            "{author}: {}",
            brief.map_or(&*line, |(_, end)| end)
        ));
        actor.unwrap_or(&mut self.user).does(&line);
    }

    fn await_heartbeats(&self) {
        await_heartbeats(&self.user.sees(&self.world.state), &self.world.project);
    }

    fn json(&self, args: &[&str]) -> Vec<Value> {
        self.world.cordon(args).arg("--json").run().json_lines()
    }

    fn sessions(&self) -> Vec<(String, bool)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let is_other = |it: &Value| text(&it["command"]).ends_with("other");
        let all = self.json(&["changes", "--sessions"]);
        all.iter()
            .map(|it| (text(&it["session"]), is_other(it)))
            .collect()
    }

    /// Runs a session. Says whether it had the workspace to itself.
    fn session(&mut self, kind: Kind, author: &str) -> bool {
        let mut actor = match kind {
            Kind::Live => Actor::live(&self.world),
            _ => Actor::run(&self.world, &[], author),
        };
        let mut other = (kind == Kind::Overlapping).then(|| Actor::run(&self.world, &[], "other"));
        let has_user = self.below(2) == 0;
        for _ in 0..3 + self.below(8) {
            self.act(author, Some(&mut actor));
            if kind == Kind::Live {
                // A command's output comes before its journal is filed.
                actor.does(":");
            }
            if has_user && self.below(2) == 0 {
                self.await_heartbeats();
                self.act("owner", None);
            } else if other.is_some() && self.below(3) == 0 {
                self.await_heartbeats();
                self.act("other", other.as_mut());
            }
        }
        if kind == Kind::FullDisk {
            actor.does("cat /dev/zero > junk");
        }
        if kind == Kind::Killed {
            self.await_heartbeats();
            actor.process.signal(Signal::KILL);
            actor.process.wait();
        } else {
            actor.process.wait();
        }
        other.map(Actor::ends);
        if has_user && self.below(2) == 0 {
            self.act("owner", None);
        }
        !has_user && kind != Kind::Overlapping
    }

    /// One session and its undo. Gives what went wrong.
    fn round(&mut self, kind: Kind, author: &str) -> Vec<String> {
        self.story.push(format!("-- {kind:?}"));
        self.inodes.clear();
        let (first, earlier) = (self.look(), self.sessions());
        let was_alone = self.session(kind, author);
        let left = self.look();
        let mut sessions = self.sessions().into_iter();
        let session = sessions.find(|session| !session.1 && !earlier.contains(session));
        let (mut listed, mut plan) = (Vec::new(), Vec::new());
        if let Some((name, _)) = &session {
            listed = self.json(&["changes", name]);
            plan = self.json(&["undo", "--dry-run", name]);
            if self.below(3) == 0 {
                self.story.push("-- the undo is killed".into());
                let undo = self.world.cordon(["undo", "--yes", name]).spawn();
                while !undo.has_exited() && self.is_unchanged(&left) {}
                undo.signal(Signal::KILL);
                undo.wait();
            }
            let undone = self.world.cordon(["undo", "--yes", name]).run();
            self.story.push(undone.to_string());
            if undone.code > 1 {
                return vec!["the undo failed".into()];
            }
        }
        let last = self.look();
        let names = |rows: &[Value], path: &Path| {
            let mut rows = rows.iter().filter(|row| row["reason"].is_string());
            rows.any(|row| path.starts_with(row["path"].as_str().unwrap()))
        };
        let mut faults = Vec::new();
        let surviving: HashSet<_> = last.values().flatten().collect();
        for (path, line) in left
            .iter()
            .flat_map(|(path, lines)| lines.iter().map(move |line| (path, line)))
        {
            let was_named = self.places[line].iter().any(|place| names(&plan, place));
            if !line.starts_with(author) && !surviving.contains(line) && !was_named {
                let what = match first.iter().find(|(_, lines)| lines.contains(line)) {
                    Some((origin, _)) if is_ignored(origin) => "an ignored file was lost",
                    _ if first
                        .iter()
                        .any(|(other, lines)| other != path && last.get(path) == Some(lines)) =>
                    {
                        "a file got another's content"
                    }
                    _ => "somebody else's line was lost",
                };
                faults.push(format!("{what}: {line} in {path:?}"));
            }
        }
        let paths: BTreeSet<_> = first.keys().chain(last.keys()).collect();
        for path in paths
            .into_iter()
            .filter(|path| was_alone && !is_ignored(path))
        {
            let is_excused = names(
                if first.contains_key(path) {
                    &listed
                } else {
                    &plan
                },
                path,
            );
            if first.get(path) != last.get(path) && !is_excused {
                faults.push(
                    match listed
                        .iter()
                        .any(|row| row["path"].as_str() == path.to_str())
                    {
                        true => format!("a change was called undoable, and stays: {path:?}"),
                        false => format!("a change was not listed, and stays: {path:?}"),
                    },
                );
            }
        }
        faults
    }

    /// Quick, and safe while an undo is at work.
    fn is_unchanged(&self, files: &Files) -> bool {
        let root = self.user.sees(&self.world.project);
        files.keys().all(|path| root.join(path).exists())
    }
}

fn play(seed: u64) -> Result<(), String> {
    let bytes = [seed.to_le_bytes(); 4].concat();
    let mut world = World::new();
    use_chosen_binary(&world);
    let has_small_disk = seed % 5 == 4;
    if has_small_disk {
        use_small_disk(&mut world, true, true);
    }
    world.sh(TREE);
    let mut model = Model {
        random: TestRng::from_seed(RngAlgorithm::ChaCha, &bytes),
        user: Actor::user(&world),
        world,
        lines: 0,
        places: HashMap::new(),
        inodes: HashSet::new(),
        latest: PathBuf::new(),
        story: Vec::new(),
    };
    for author in ["cmd-1", "cmd-2", "cmd-3"] {
        let kind = match has_small_disk && author == "cmd-2" {
            true => Kind::FullDisk,
            false => model.pick(&[
                Kind::Run,
                Kind::Live,
                Kind::Live,
                Kind::Overlapping,
                Kind::Killed,
            ]),
        };
        let faults = model.round(kind, author);
        if !faults.is_empty() {
            let lines = faults.iter().map(|fault| format!("seed {seed}: {fault}"));
            return Err(lines.chain(model.story).collect::<Vec<_>>().join("\n"));
        }
    }
    Ok(())
}

#[test]
fn no_content_is_lost_without_having_been_named_first() {
    let seeds = std::env::var("CORDON_TEST_SEEDS").unwrap_or("0..10".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let seeds = from.parse().unwrap()..to.parse().unwrap();
    let faults: Vec<_> = seeds.filter_map(|seed| play(seed).err()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
