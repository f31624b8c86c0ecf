//! Git configuration is vetted by content, and read as git reads it.

use std::path::{Path, PathBuf};

use cordon_workspace::git::config;
use cordon_workspace::git::keys::{Place, danger};
use proptest::prelude::*;

use crate::support::World;
use crate::{random, runs_marker, script};

#[test]
fn a_key_that_runs_or_redirects_is_refused_by_name() {
    let world = World::new();
    let before = world.read(".git/config");
    for (key, value) in [
        ("core.fsmonitor", "x"),
        ("core.hookspath", "h"),
        ("core.worktree", ".."),
        ("core.sshcommand", "x"),
        ("alias.st", "!x"),
        ("include.path", "../x"),
        ("filter.a.clean", "x"),
        ("url.a.insteadof", "b"),
        ("remote.a.url", "ext::sh -c x"),
        ("submodule.a.update", "!x"),
        ("protocol.ext.allow", "always"),
        ("credential.helper", "x"),
        ("next.year", "x"),
    ] {
        world
            .confined(format!("git config {key} '{value}'"))
            .run()
            .fails()
            .stderr_has(&format!(": {key} "));
        assert_eq!(world.read(".git/config"), before);
        assert!(!world.exists(".git/config.lock"));
    }
    assert!(
        world.event("fs_write", ".git/config")["detail"]
            .as_str()
            .unwrap()
            .starts_with("core.fsmonitor")
    );
}

#[test]
fn the_workspaces_hooks_and_configuration_can_be_neither_removed_replaced_nor_moved() {
    let world = World::new();
    world.sh(script(
        "hook .git/hooks/pre-commit; git config core.editor ed; git config --add core.editor vi",
    ));
    let state = "cat .git/config .git/hooks/pre-commit; stat -c '%a %h' .git/config .git/hooks .git/hooks/pre-commit";
    let before = world.sh(state).stdout;
    for change in [
        "rm .git/config",
        "rm .git/hooks/pre-commit",
        "mv .git/hooks h",
        "mv .git g",
        "mv .git/config c",
        "ln .git/config c",
        "chmod -x .git/hooks/pre-commit",
        "chmod 0 .git/hooks",
        "chmod 666 .git/config",
        "truncate -s 0 .git/config",
        "cp .git/config c; mv c .git/config",
        "git config --unset-all core.editor",
        "git config --unset core.editor vi",
        "ln -s /dev/null .git/config.lock; mv .git/config.lock .git/config",
        "rm .git/config.lock; mkfifo .git/config.lock; mv .git/config.lock .git/config",
        "touch .git/.cordon-tmp-0",
        "rm -rf .git",
    ] {
        world.confined(change).run().fails();
        assert_eq!(world.sh(state).stdout, before, "{change}");
    }
}

#[test]
fn a_descriptor_or_a_link_kept_on_the_lock_file_does_not_reach_the_configuration() {
    let plant = script(
        "cp .git/config .git/config.lock; exec 3>> .git/config.lock; ln .git/config.lock alias; mv .git/config.lock .git/config; monitor >&3; monitor >> alias",
    );
    let world = World::new();
    world.confined(&plant).run().ok();
    assert!(!runs_marker(&world, "git status"));
    world.sh("rm alias");
    world.sh(&plant);
    assert!(runs_marker(&world, "git status"));
}

fn is_harmless(text: &str) -> bool {
    let trees = [PathBuf::from("/nowhere/w")];
    let place = Place {
        git_dir: Path::new("/nowhere/w/.git/modules/m"),
        trees: &trees,
    };
    config::parse(text.as_bytes())
        .is_ok_and(|entries| entries.iter().all(|entry| danger(entry, place).is_none()))
}

#[test]
fn harmless_configuration_passes_however_it_was_saved() {
    for text in [
        "\u{feff}[User]\r\n\tNAME = \"A; B\" ; note\r\n",
        "# note\n[user] name = A\\\n B",
        "[core]\nbare",
        "[branch.main]\nremote=.",
        "",
        "[remote \"a\"]\nurl = git@host:a/b.git\nurl = https://u:p$@[::1]:8/a\nurl = ssh://git@[::1]/a\nurl = ../a (1)",
        "[core]\nworktree = ../../../m",
    ] {
        assert!(is_harmless(text), "{text:?}");
    }
}

#[test]
fn no_spelling_hides_a_dangerous_key() {
    for text in [
        "[CORE] FsMonitor = x",
        "[user]name=a\n[core]pager",
        "[user][core]editor=x",
        "[user]\nname = a\\\\\n[core]\npager = x",
        "[user]\n# note \\\n[core]\npager = x",
        "[color \"a\0\"]\nb = x",
        "[remote \"a\"]\nurl = \"e\"xt:\\\n:x",
        "[remote.a]\nurl = odd://x",
        "[remote \"a\"]\nurl = ssh://-oProxyCommand=x/a",
        "[remote \"a\"]\nurl = `x`@host:a",
        "[branch \"a\"]\nremote = ext::x",
        "[core]\nworktree = ../../hooks",
        "[core]\nworktree = ../../..",
        "[core]\nworktree = /etc",
        "[core \"x\"]\nbare = true",
        "[user",
    ] {
        assert!(!is_harmless(text), "{text:?}");
    }
}

/// Whatever passes the vetting must mean to git what it meant to Cordon.
#[test]
fn random_configuration_has_the_keys_that_git_finds() {
    const PIECES: &[&str] = &[
        "[a]",
        "[A.b]",
        "[a \"B\\\"\"]",
        "[a.b \"c\"]",
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "\nk=",
        "\nK = ",
        "k",
        "v",
        "x::",
        "\"",
        "\"\"",
        "\\\n",
        "\\\r\n",
        "\\\\",
        "\\",
        "\\n",
        "#",
        ";",
        "=",
        "[",
        "]",
        "\u{b}",
        "\u{c}",
    ];
    let world = World::new();
    let compared = std::cell::Cell::new(0);
    let texts = prop::collection::vec(prop::sample::select(PIECES), 0..9)
        .prop_map(|pieces| format!("[s]\nk={}", pieces.concat()));
    random::check(600, texts, |text| {
        let Ok(entries) = config::parse(text.as_bytes()) else {
            return;
        };
        world.write("sample", &text);
        let listed = world
            .command("git")
            .args(["config", "-zlf", "sample"])
            .run();
        if listed.status.success() {
            // Versions of git differ in what they make of white space within a value.
            let solid = |text: &str| text.replace(char::is_whitespace, "");
            let ours: Vec<_> = entries
                .iter()
                .map(|entry| {
                    solid(&format!(
                        "{entry}{}",
                        String::from_utf8_lossy(entry.bytes())
                    ))
                })
                .collect();
            assert_eq!(
                ours,
                listed
                    .stdout
                    .split_terminator('\0')
                    .map(solid)
                    .collect::<Vec<_>>(),
                "{text:?}"
            );
            compared.set(compared.get() + 1);
        }
    });
    assert!(compared.get() > 150);
}
