//! Shows what releasing held changes would do.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_files::read_regular;
use cordon_text::printable;
use cordon_workspace::git::content::Source;
use cordon_workspace::git::names::{self, Syntax};
use cordon_workspace::held::Change;
use cordon_workspace::quarantine::{Item, Quarantine};

use crate::terminal;
use crate::workspace::Here;

/// Larger files are named, and not shown.
const MAX_SHOWN: u64 = 1 << 20;

/// Prints a diff for each of `items` that is held.
pub fn print(here: &Here, quarantine: &Quarantine, items: &[&Item]) -> anyhow::Result<()> {
    terminal::print(|out| {
        for item in items {
            let Some((held, file)) = item.held.as_ref().zip(quarantine.location(item)) else {
                continue;
            };
            let name = here.show(&item.path);
            match held.change {
                Change::Write => diff(out, &name, Some(&item.path), Some(&file))?,
                Change::Remove => diff(out, &name, Some(&item.path), None)?,
                Change::Settings => {
                    diff(out, &format!("{name} (at its end)"), None, Some(&file))?;
                    for hook in hooks_named(here, &item.path, &file)? {
                        let name = format!("{} (git may then run it)", here.show(&hook));
                        diff(out, &name, None, Some(&hook))?;
                    }
                }
            }
        }
        Ok(())
    })
}

/// The files that `core.hooksPath` in `lines` would make hooks of, for the configuration at `path`.
fn hooks_named(here: &Here, path: &Path, lines: &Path) -> io::Result<Vec<PathBuf>> {
    let (host, root) = (&here.workspace.host, &here.workspace.root);
    let git_dir = path.parent().filter(|dir| dir.starts_with(root));
    let base = git_dir.filter(|dir| names::is_dot_git(dir));
    let base = base.and_then(Path::parent).unwrap_or(root);
    let lines = host.inspect(Syntax::Config, lines)?;
    let mut hooks = Vec::new();
    for (source, dir) in host.sources(&lines) {
        let dir = base.join(dir);
        // Husky's hooks hand over to the scripts one level up.
        let above = dir.parent().filter(|_| dir.ends_with(".husky/_"));
        let dirs = above.into_iter().chain([dir.as_path()]);
        let listings = dirs.filter(|_| source == Source::Hooks).map(fs::read_dir);
        let entries = listings.flatten().flatten().flatten();
        hooks.extend(entries.map(|entry| entry.path()).filter(|it| !it.is_dir()));
    }
    hooks.sort();
    Ok(hooks)
}

fn diff(out: &mut dyn Write, name: &str, old: Option<&Path>, new: Option<&Path>) -> io::Result<()> {
    let (old_kind, old_text) = describe(old);
    let (new_kind, new_text) = describe(new);
    writeln!(out, "--- {name}: {old_kind}\n+++ {name}: {new_kind}")?;
    let lines = similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(&old_text, &new_text);
    for line in lines.unified_diff().to_string().split_terminator('\n') {
        let parts: Vec<_> = line.split('\t').map(printable).collect();
        writeln!(out, "{}", parts.join("\t"))?;
    }
    Ok(())
}

/// What stands at `path`, and its text.
fn describe(path: Option<&Path>) -> (String, String) {
    let Some((path, node)) = path.and_then(|path| Some((path, path.symlink_metadata().ok()?)))
    else {
        return ("nothing".into(), String::new());
    };
    if let Ok(target) = path.read_link() {
        return (format!("a link to {}", printable(target)), String::new());
    }
    let kind = match node.permissions().mode() & 0o111 {
        0 => "a file",
        _ => "a program",
    };
    match read_regular(path, MAX_SHOWN) {
        Ok(bytes) => (kind.into(), String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => {
            let at = printable(path);
            (format!("{kind}, NOT SHOWN ({at}: {error})"), String::new())
        }
    }
}
