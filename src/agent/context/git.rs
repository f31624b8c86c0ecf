//! The current branch, read from `.git`. Running git would run whatever the repository configures.

use std::path::Path;

use super::read_small;

/// The branch's name, or the commit's if the head is detached.
pub fn head(root: &Path) -> Option<String> {
    let mut git_dir = root.join(".git");
    if !git_dir.is_dir() {
        git_dir = root.join(read_small(&git_dir).ok()?.strip_prefix("gitdir:")?.trim());
    }
    name_in(&read_small(&git_dir.join("HEAD")).ok()?)
}

fn name_in(head: &str) -> Option<String> {
    let head = head.trim_end();
    if let Some(reference) = head.strip_prefix("ref:") {
        let branch = reference.trim_start().strip_prefix("refs/heads/")?;
        return is_branch_name(branch).then(|| branch.to_owned());
    }
    let is_commit = matches!(head.len(), 40 | 64) && head.bytes().all(|b| b.is_ascii_hexdigit());
    is_commit.then(|| format!("none, detached at {head:.12}"))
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
