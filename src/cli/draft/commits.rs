//! Where a draft's commits arrive. A branch of the checkout's only ever moves forward, and git
//! itself moves it, on condition that it still is where it was.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use cordon_workspace::Workspace;
use cordon_workspace::draft::{Head, References};

use super::confined::{Confined, Objects};

const BRANCHES: &str = "refs/heads/";
/// What a fetch or a bisection would make again.
const FLEETING: [&str; 3] = ["refs/remotes/", "refs/prefetch/", "refs/bisect/"];
/// While one of these is there, the user is in the middle of something, and `HEAD` is left alone.
const OPERATIONS: [&str; 6] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
];
/// How many commits of one branch are listed.
pub const MOST_LISTED: usize = 200;

#[derive(Default)]
pub struct Commits {
    pub arrivals: Vec<Arrival>,
    /// The branch that comes to be checked out, as it was in the draft.
    pub switch: Option<String>,
    /// What does not arrive, and why.
    pub left: Vec<(String, &'static str)>,
    /// The commits from and to which the index goes.
    index: Option<(Option<String>, String)>,
}

pub struct Arrival {
    /// The full name of the reference that is set.
    pub reference: String,
    pub way: Way,
    old: Option<String>,
    pub new: String,
    /// Each commit's short name and subject, newest first.
    pub commits: Vec<(String, String)>,
}

#[derive(PartialEq, Eq)]
pub enum Way {
    New,
    FastForward,
    /// It takes the commits of this reference, which cannot be fast-forwarded.
    Aside(String),
}

/// The checkout's references as they are now.
struct Present {
    /// With whether another worktree has it checked out.
    references: BTreeMap<String, (String, bool)>,
    branch: Option<String>,
    commit: Option<String>,
    is_busy: bool,
}

impl Present {
    fn ask(git: &mut Confined, workspace: &Workspace) -> anyhow::Result<Self> {
        let format = "--format=%(refname) %(objectname) %(if)%(worktreepath)%(then)out%(end)";
        let listed = git.git(&["for-each-ref", format, "refs/heads", "refs/tags"], b"")?;
        let mut line = |args: &[&str]| {
            let output = git.try_git(Objects::Checkout, args, b"")?.ok();
            anyhow::Ok(output.map(|it| String::from_utf8_lossy(&it).trim_end().to_owned()))
        };
        let branch = line(&["symbolic-ref", "-q", "HEAD"])?;
        let commit = line(&["rev-parse", "-q", "--verify", "HEAD"])?;
        let entry = |line: &str| {
            let mut words = line.split(' ');
            let (name, object) = (words.next()?.to_owned(), words.next()?.to_owned());
            let is_elsewhere = words.next() == Some("out") && Some(&name) != branch.as_ref();
            Some((name, (object, is_elsewhere)))
        };
        let references = String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(entry)
            .collect();
        let has = |name: &&str| workspace.git_dir.iter().any(|dir| dir.join(name).exists());
        Ok(Self {
            references,
            branch,
            commit,
            is_busy: OPERATIONS.iter().any(has),
        })
    }

    fn value(&self, name: &str) -> Option<&String> {
        self.references.get(name).map(|(object, _)| object)
    }

    fn may_move(&self, name: &str) -> bool {
        let is_elsewhere = self.references.get(name).is_some_and(|entry| entry.1);
        !(is_elsewhere || self.is_busy && self.branch.as_deref() == Some(name))
    }

    fn is_free(&self, name: &str) -> bool {
        !self.references.keys().any(|other| clash(name, other))
    }
}

/// `a` and `a/b` cannot both be references.
fn clash(one: &str, other: &str) -> bool {
    let holds =
        |top: &str, name: &str| name.strip_prefix(top).is_some_and(|it| it.starts_with('/'));
    one == other || holds(one, other) || holds(other, one)
}

fn is_ancestor(git: &mut Confined, objects: Objects, old: &str, new: &str) -> anyhow::Result<bool> {
    let answer = git.try_git(objects, &["merge-base", "--is-ancestor", old, new], b"")?;
    Ok(answer.is_ok())
}

struct Planner<'a> {
    git: &'a mut Confined,
    present: Present,
    drafted: &'a References,
    draft: &'a str,
    commits: Commits,
}

impl Planner<'_> {
    fn is_ancestor(&mut self, old: &str, new: &str) -> anyhow::Result<bool> {
        is_ancestor(self.git, Objects::DraftToo, old, new)
    }

    /// Whether taking the index to `new` would overwrite a version of a file that is nowhere else:
    /// the user has staged it, and has edited the file since.
    fn would_lose_staged(&mut self, new: &str) -> anyhow::Result<bool> {
        let Some(old) = self.present.commit.clone() else {
            return Ok(false);
        };
        let mut ask = |args: &[&str]| {
            let output = self.git.try_git(Objects::DraftToo, args, b"")?;
            anyhow::Ok(output.ok().map(|bytes| {
                let entries = bytes.split(|&byte| byte == 0).filter(|it| !it.is_empty());
                BTreeSet::from_iter(entries.map(<[u8]>::to_vec))
            }))
        };
        let staged = |commit| ["diff-index", "--cached", "--name-only", "-z", commit, "--"];
        let mut paths = ask(&staged(old.as_str()))?.unwrap_or_default();
        let changed = ["diff-tree", "-r", "--name-only", "-z", old.as_str(), new];
        for args in [changed, staged(new)] {
            if !paths.is_empty() {
                paths = &paths & &ask(&args)?.unwrap_or_default();
            }
        }
        if paths.is_empty() {
            return Ok(false);
        }
        let status = [
            "--no-optional-locks",
            "status",
            "--porcelain",
            "-z",
            "--untracked-files=no",
            "--no-renames",
            "--ignore-submodules",
        ];
        let is_edited = |entry: &Vec<u8>| match &entry[..] {
            [_, edit, _, path @ ..] => *edit != b' ' && paths.contains(path),
            _ => false,
        };
        Ok(ask(&status)?.is_none_or(|entries| entries.iter().any(is_edited)))
    }

    /// Finds a place for `new`, which `name` has in the draft, and `old` in the checkout.
    fn place(&mut self, name: &str, old: Option<String>, new: &str) -> anyhow::Result<()> {
        let (is_head, present) = (name == "HEAD", &self.present);
        let may_move = match is_head {
            true => present.branch.is_none() && !present.is_busy,
            false => present.may_move(name),
        };
        let is_checked_out = is_head || present.branch.as_deref() == Some(name);
        let is_free = !is_head && present.is_free(name);
        let may_move = may_move && !(is_checked_out && self.would_lose_staged(new)?);
        let way = match &old {
            None if is_free => Way::New,
            Some(old) if self.is_ancestor(new, old)? => return Ok(()),
            Some(old) if may_move && self.is_ancestor(old, new)? => Way::FastForward,
            _ => Way::Aside(name.to_owned()),
        };
        let known = old.as_deref().unwrap_or("--branches");
        let most = format!("--max-count={}", MOST_LISTED + 1);
        let tip = format!("{new}^{{commit}}");
        let options = ["log", "-z", "--no-show-signature", "--format=%h %s", &most];
        let args = [&options[..], &[&tip, "--not", known, "--"]].concat();
        let Ok(log) = self.git.try_git(Objects::DraftToo, &args, b"")? else {
            let why = "git cannot read its commits";
            self.commits.left.push((name.to_owned(), why));
            return Ok(());
        };
        let log = String::from_utf8_lossy(&log);
        let commits = log.split('\0').filter_map(|line| line.split_once(' '));
        let commits = commits.map(|(id, subject)| (id.to_owned(), subject.to_owned()));
        let (reference, old) = match way {
            Way::Aside(_) => match self.spare_branch(new) {
                Some(spare) => (spare, None),
                None => return Ok(()),
            },
            _ => (name.to_owned(), old),
        };
        self.commits.arrivals.push(Arrival {
            reference,
            way,
            old,
            new: new.to_owned(),
            commits: commits.collect(),
        });
        Ok(())
    }

    /// The first free name after the draft's, unless an earlier apply has put `commit` on one.
    fn spare_branch(&self, commit: &str) -> Option<String> {
        let first = format!("{BRANCHES}{}", self.draft);
        let later = (2..).map(|number| format!("{first}-{number}"));
        for name in [first.clone()].into_iter().chain(later) {
            let arrivals = self.commits.arrivals.iter().map(|it| &it.reference);
            let mut coming = arrivals.chain(self.drafted.moved.keys());
            if self.present.value(&name).is_some_and(|it| it == commit) {
                break;
            } else if self.present.is_free(&name) && !coming.any(|other| clash(&name, other)) {
                return Some(name);
            }
        }
        None
    }

    /// What `name` will be.
    fn outcome(&self, name: &str) -> Option<String> {
        let mut arrivals = self.commits.arrivals.iter();
        let arrival = arrivals.find(|it| it.reference == name).map(|it| &it.new);
        arrival.or(self.present.value(name)).cloned()
    }

    /// Whether the checkout follows the draft to `branch`: only if it has gone nowhere itself.
    fn follows(&mut self, branch: &str) -> anyhow::Result<bool> {
        let (present, drafted) = (&self.present, self.drafted);
        let head = present.branch.clone().map(Head::Branch);
        let head = head.or(present.commit.clone().map(Head::Detached));
        let Some(tip) = self.outcome(branch) else {
            return Ok(false);
        };
        let is_possible = head == drafted.old_head
            && !present.is_busy
            && present.may_move(branch)
            && drafted.moved.get(branch).is_none_or(|new| *new == tip);
        let now = present.commit.clone();
        if !is_possible || self.would_lose_staged(&tip)? {
            return Ok(false);
        }
        Ok(match now {
            Some(now) if Some(&now) != drafted.old_commit.as_ref() => {
                self.is_ancestor(&now, &tip)?
            }
            _ => true,
        })
    }
}

impl Commits {
    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty() && self.switch.is_none() && self.left.is_empty()
    }

    pub fn plan(
        git: &mut Confined,
        workspace: &Workspace,
        draft: &str,
        mut drafted: References,
    ) -> anyhow::Result<Self> {
        let mut commits = Self::default();
        if drafted.are_unreadable {
            let why = "they are in a reftable or a huge file, which Cordon does not read";
            commits.left.push(("the branches".to_owned(), why));
            return Ok(commits);
        }
        let is_fleeting = |name: &str| FLEETING.iter().any(|start| name.starts_with(start));
        drafted.moved.retain(|name, _| !is_fleeting(name));
        if drafted.moved.is_empty() && drafted.head.is_none() {
            return Ok(commits);
        }
        let mut planner = Planner {
            present: Present::ask(git, workspace)?,
            drafted: &drafted,
            git,
            draft,
            commits,
        };
        for (name, new) in &drafted.moved {
            let old = planner.present.value(name).cloned();
            let why = if old.as_ref() == Some(new) {
                continue;
            } else if name.starts_with(BRANCHES) {
                planner.place(name, old, new)?;
                continue;
            } else if !name.starts_with("refs/tags/") {
                "only branches and tags are applied"
            } else if planner.present.is_free(name) {
                planner.commits.arrivals.push(Arrival {
                    reference: name.clone(),
                    way: Way::New,
                    old,
                    new: new.clone(),
                    commits: Vec::new(),
                });
                continue;
            } else {
                "the checkout has another tag of this name"
            };
            planner.commits.left.push((name.clone(), why));
        }
        let now = planner.present.commit.clone();
        match &drafted.head {
            Some(Head::Detached(new)) => planner.place("HEAD", now.clone(), new)?,
            Some(Head::Branch(branch)) if planner.follows(branch)? => {
                planner.commits.switch = Some(branch.clone())
            }
            _ => {}
        }
        let branch = planner.commits.switch.clone();
        let branch = branch.or(planner.present.branch.clone());
        let then = planner.outcome(branch.as_deref().unwrap_or("HEAD"));
        let then = then.filter(|then| Some(then) != now.as_ref());
        planner.commits.index = then.map(|then| (now, then));
        Ok(planner.commits)
    }

    /// The objects have been copied. Each step can be done twice.
    pub fn arrive(&self, git: &mut Confined, draft: &str) -> anyhow::Result<()> {
        let (mut tips, mut orders) = (String::new(), String::new());
        for arrival in &self.arrivals {
            let (reference, new) = (&arrival.reference, &arrival.new);
            tips += &format!("{new}\n");
            orders += &match &arrival.old {
                Some(old) => {
                    // So far there was only the word of the draft's own objects for this.
                    let is_forward = is_ancestor(git, Objects::Checkout, old, new)?;
                    ensure!(is_forward, "the draft's commits are damaged");
                    format!("update {reference} {new} {old}\n")
                }
                None => format!("create {reference} {new}\n"),
            };
        }
        if !tips.is_empty() {
            let whole = [
                "rev-list",
                "--objects",
                "--quiet",
                "--stdin",
                "--not",
                "--all",
            ];
            git.git(&whole, tips.as_bytes())?;
        }
        if let Some((old, new)) = &self.index {
            move_index(git, old.as_deref(), new)?;
        }
        let reason = format!("cordon draft apply {draft}");
        if !orders.is_empty() {
            let update = ["update-ref", "--no-deref", "-m", &reason, "--stdin"];
            git.git(&update, orders.as_bytes())?;
        }
        if let Some(branch) = &self.switch {
            git.git(&["symbolic-ref", "-m", &reason, "HEAD", branch], b"")?;
        }
        Ok(())
    }
}

/// Changes the entries in which the two commits differ, and keeps what else the user has staged.
fn move_index(git: &mut Confined, old: Option<&str>, new: &str) -> anyhow::Result<()> {
    let empty;
    let old = match old {
        Some(old) => old,
        None => {
            empty = String::from_utf8(git.git(&["hash-object", "-t", "tree", "--stdin"], b"")?)?;
            empty.trim_end()
        }
    };
    let merge = ["read-tree", "-m", "-i", old, new];
    if git.try_git(Objects::Checkout, &merge, b"")?.is_ok() {
        return Ok(());
    }
    // The user has staged a file that the draft went on to change, so the draft's version is later.
    let differences = git.git(&["diff-tree", "-r", "-z", "--no-renames", old, new], b"")?;
    let (mut fields, mut entries) = (differences.split(|&byte| byte == 0), Vec::new());
    while let Some((difference, path)) = fields.next().zip(fields.next()) {
        if let [_, mode, _, object, _] = Vec::from_iter(difference.split(|&it| it == b' '))[..] {
            entries.extend([mode, b" ", object, b"\t", path, b"\0"].concat());
        }
    }
    git.git(&["update-index", "-z", "--index-info"], &entries)?;
    Ok(())
}
