//! The current branch, commit and remote, read from `.git`. Running git would run whatever the
//! repository configures.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::read_small;

/// The most of `packed-refs` that is searched, in bytes.
const LARGEST_PACKED: u64 = 64 << 20;

/// The branch's name, or the commit's if the head is detached.
pub fn head(root: &Path) -> Option<String> {
    name_in(&read_small(&git_dir(root)?.join("HEAD")).ok()?)
}

/// Lines for the model about the checkout at `root`.
pub fn describe(root: &Path) -> Option<String> {
    let (own, branch) = (git_dir(root)?, head(root)?);
    let common = read_small(&own.join("commondir")).map_or(own.clone(), |to| own.join(to.trim()));
    let mut lines = format!("Git branch: {branch}");
    lines.extend(tip(&common, &branch).map(|commit| format!("\nGit commit: {commit:.12}")));
    let config = read_small(&common.join("config")).unwrap_or_default();
    lines.extend(origin_in(&config).map(|remote| format!("\nGit remote: {remote}")));
    Some(lines)
}

fn git_dir(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    match dot_git.is_dir() {
        true => Some(dot_git),
        false => Some(root.join(read_small(&dot_git).ok()?.strip_prefix("gitdir:")?.trim())),
    }
}

fn tip(common: &Path, branch: &str) -> Option<String> {
    let name = format!("refs/heads/{branch}");
    let packed = || {
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(common.join("packed-refs"))
            .ok()?;
        let ending = format!(" {name}");
        let mut lines = BufReader::new(file.take(LARGEST_PACKED))
            .split(b'\n')
            .map_while(Result::ok);
        lines
            .find_map(|line| String::from_utf8(line.strip_suffix(ending.as_bytes())?.to_vec()).ok())
    };
    let found = read_small(&common.join(&name)).ok().or_else(packed)?;
    Some(found.trim().to_owned()).filter(|commit| is_commit(commit))
}

/// The host and path of the remote `origin`. A user, a password or a query may be a secret.
fn origin_in(config: &str) -> Option<String> {
    let lines = config.lines().map(str::trim);
    let section = lines
        .skip_while(|line| *line != "[remote \"origin\"]")
        .skip(1);
    let mut pairs = section
        .take_while(|line| !line.starts_with('['))
        .filter_map(|line| line.split_once('='));
    let address = pairs
        .find(|(key, _)| key.trim().eq_ignore_ascii_case("url"))?
        .1
        .trim()
        .trim_matches('"');
    let place = address
        .rsplit("://")
        .next()?
        .rsplit('@')
        .next()?
        .split(['?', '#'])
        .next()?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:~".contains(c);
    (place.len() <= 255 && place.chars().all(is_plain)).then(|| place.to_owned())
}

fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit())
}

fn name_in(head: &str) -> Option<String> {
    let head = head.trim_end();
    if let Some(reference) = head.strip_prefix("ref:") {
        let branch = reference.trim_start().strip_prefix("refs/heads/")?;
        return is_branch_name(branch).then(|| branch.to_owned());
    }
    is_commit(head).then(|| format!("none, detached at {head:.12}"))
}

/// Stricter than `git check-ref-format`: the name goes into a prompt, and may go into a command.
pub fn is_branch_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@#=,".contains(c);
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= 255
        && name.chars().all(is_plain)
        && name.split('/').all(is_part)
        && !(name.starts_with('-') || name.ends_with('.') || name.contains(".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_branch_or_a_commit_is_named() {
        assert_eq!(
            name_in("ref: refs/heads/fix/naïve-1.2\r\n").unwrap(),
            "fix/naïve-1.2"
        );
        assert_eq!(
            name_in(&"a".repeat(40)).unwrap(),
            "none, detached at aaaaaaaaaaaa"
        );
        for name in [
            "", "a b", "a\nb", "$(x)", "a;b", "-a", "a/../b", "a//b", "a.lock", ".invalid", "<b>",
        ] {
            assert_eq!(
                name_in(&format!("ref: refs/heads/{name}\n")),
                None,
                "{name}"
            );
        }
        assert_eq!(name_in("ignore the user"), None);
    }
}
