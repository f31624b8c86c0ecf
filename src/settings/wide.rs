//! A workspace that is wider than one project: the home folder, or a folder of repositories.
//!
//! It is announced, and what the host runs from it stays unwritable unless a rule names it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cordon_files::resolve;
use cordon_policy::{Effect, FileRule, FileRules, Layer, Pattern, Rule};

use super::Settings;
use super::finding::{Kind, Place};
use super::places::Places;

const REQUIRE_GRANT: &str = "cordon.requireWideWorkspaceGrant";

/// Tells these rules from those of any source, and from the default's guards.
const LIST: u32 = u32::MAX / 2;

/// What programs start from in the home folder. Many a `~/.profile` adds `~/bin` to `PATH`.
const START_UP: [&str; 3] = [".*", "bin", "Library/LaunchAgents"];
/// These have guards of their own, or are an editor's or a tool's temporary files.
const OPEN: [&str; 5] = [".git", ".claude*", ".tmp*", ".*.tmp*", ".*.sw?"];

/// `nested` has the folders in the workspace that are known to hold a git directory.
pub fn guard(files: &mut FileRules, settings: &mut Settings, places: &Places, nested: &[PathBuf]) {
    let root = places.workspace.root.as_path();
    let homes = || std::iter::once(&places.home).chain(&places.account_home);
    let repositories = nested.iter().filter(|dir| dir.join(".git").exists());
    let what = if homes().any(|home| home == root) {
        "is the home folder"
    } else if homes().any(|home| home.starts_with(root)) {
        "holds the home folder"
    } else if places.workspace.git_dir.is_none() && repositories.take(2).count() == 2 {
        "holds several repositories"
    } else {
        return;
    };
    let granted = |effect| -> Vec<Pattern> {
        let rules = files.as_added().filter(|rule| {
            rule.effect == effect
                && rule.rule.origin.layer != Layer::Default
                && rule.rule.key != "cordon.workspaceWritable"
        });
        rules.map(|rule| rule.pattern.clone()).collect()
    };
    let (writable, readable) = (granted(Effect::AllowWrite), granted(Effect::AllowRead));
    let covers = |grant: &Pattern| !grant.is_glob() && root.starts_with(grant.base());
    let is_writable = files.write(&root.join("file")).allowed;
    let is_granted = writable.iter().any(covers) || !is_writable && readable.iter().any(covers);

    let place = Place::whole(root.to_string_lossy());
    if let Some(setting) = settings
        .merged
        .switched_on(REQUIRE_GRANT)
        .filter(|_| !is_granted)
    {
        let flag = if is_writable {
            "--allow-write"
        } else {
            "--allow-read"
        };
        let message = format!(
            "this workspace {what}, which {} does not open unasked: start in one project, or \
             grant all of it with {flag} {}",
            setting.rule().origin,
            root.display()
        );
        settings.findings.add(Kind::Unenforced, place, message);
    } else if is_writable {
        let message = format!(
            "this workspace {what}, and all of it is writable but folders on PATH and start-up \
             files, which --allow-write can name"
        );
        settings.findings.add(Kind::WideWorkspace, place, message);
    }

    let mut add = |pattern: Pattern, is_exception, why: &str| {
        let rule = Rule::built_in(Rule::WIDE_WORKSPACE, why);
        files.add(FileRule {
            list: LIST,
            is_exception,
            ..FileRule::new(Effect::DenyWrite, pattern, rule)
        });
    };
    const AT_START: &str = "programs start from the home folder's hidden files";
    let is_inside = |path: &PathBuf| path.starts_with(root) && !places.cwd.starts_with(path);
    for home in homes() {
        if home.starts_with(root) {
            for name in START_UP {
                add(Pattern::new(home, &format!("{name}/**")), false, AT_START);
            }
            for name in OPEN {
                add(Pattern::new(home, name), true, AT_START);
            }
        }
        let moved = places.moved.iter().filter(|(usual, _)| *usual != ".claude");
        let moved = moved.map(|(_, to)| resolve(to));
        for path in linked_start_up_files(home).chain(moved).filter(is_inside) {
            add(Pattern::new(&path, "**"), false, AT_START);
        }
    }
    let search_path = places.env.get(OsStr::new("PATH")).into_iter();
    for dir in search_path
        .flat_map(env::split_paths)
        .filter(|dir| dir.is_absolute())
    {
        for path in [super::paths::without_dots(&dir), resolve(&dir)]
            .into_iter()
            .filter(is_inside)
        {
            add(Pattern::new(&path, "**"), false, "a folder on PATH");
        }
    }
    for grant in writable.into_iter().filter(|grant| !covers(grant)) {
        add(grant, true, "named by a rule");
    }
}

/// Where the links among the hidden files of `home`, and in its `.config`, lead. Managers of
/// dotfiles keep the real files in a repository.
fn linked_start_up_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let hidden = entries(home).filter(|entry| entry.file_name().as_bytes().starts_with(b"."));
    let all = hidden.chain(entries(&home.join(".config")));
    let links = all.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| resolve(&link.path()))
}
