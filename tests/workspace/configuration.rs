//! Git configuration is vetted by content, and read as git reads it.

use std::path::{Path, PathBuf};

use cordon_workspace::git::config;
use cordon_workspace::git::content::{self, Meaning};
use cordon_workspace::git::names::Syntax;
use cordon_workspace::git::paths::{Bounds, Route, Site};
use proptest::prelude::*;

use crate::support::World;
use crate::{round_trips, runs_marker, script};

#[test]
fn a_key_that_runs_or_redirects_is_refused_by_name() {
    let world = World::new();
    let before = world.read(".git/config");
    for (key, value) in [
        ("core.fsmonitor", "x"),
        ("core.worktree", ".."),
        ("core.sshcommand", "x"),
        ("alias.st", "!x"),
        ("include.path", "../x"),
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
    for held in [
        "chmod 0 .git/hooks",
        "chmod -x .git/hooks/pre-commit",
        "rm .git/hooks/pre-commit",
    ] {
        world.confined(held).run().ok();
        assert_eq!(world.sh(state).stdout, before, "{held}");
    }
    for change in [
        "rm .git/config",
        "mv .git/hooks h",
        "mv .git g",
        "mv .git/config c",
        "ln .git/config c",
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
    let (base, git_dir) = (
        Path::new("/nowhere/w/m"),
        Path::new("/nowhere/w/.git/modules/m"),
    );
    let bounds = Bounds {
        trees: &[PathBuf::from("/nowhere/w")],
        state_dir: Path::new("/nowhere/state"),
        home: Path::new("/nowhere"),
    };
    let site = Site {
        holder: git_dir,
        git_dir,
        base,
    };
    let lines = content::inspect(Syntax::Config, text.as_bytes());
    lines.iter().all(|line| match &line.meaning {
        Meaning::Path(role, path) => bounds
            .follow(*role, path, site, &mut Route::default())
            .is_ok(),
        meaning => !matches!(meaning, Meaning::Danger(_)),
    })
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
        "# a\0b\rc\n[gc]\nauto = -1\n[tag]\nsort = -v:refname\n[remote \"a\"]\ntagopt = --no-tags",
        "[gui]\ngeometry = 1x2+3+4 5 6\n[blame]\nignoreRevsFile = .revs\n[status]\nshowUntrackedFiles = no",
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
        "[core \"pager\0\"]\nbare = x",
        "[remote \"--upload-pack=x\"]\npromisor = true",
        "[remote \"ext::x\"]\npromisor = true",
        "[remote \"../../state/x\"]\npromisor = true",
        "[remote \"a\"]\nurl = file://host/nowhere/%73tate/x",
        "[remote \"a\"]\nurl = localhost:state/x",
        "[remote \"a\"]\nurl = /proc/self/cwd/x",
        "[remote \"a\"]\ntagopt = --upload-pack=x",
        "[branch \"a\"]\nmerge = --upload-pack=x",
        "[submodule \"../x\"]\nactive = true",
        "[commit]\ntemplate = ~/.ssh/id_rsa",
        "[core]\nprotectNTFS = false",
        "[remote \"a\"]\nurl = \"e\"xt:\\\n:x",
        "[remote.a]\nurl = odd://x",
        "[remote \"a\"]\nurl = ssh://-oProxyCommand=x/a",
        "[format]\npretty = %h %G?",
        "[pretty]\na = %+GS",
        "[branch]\nsort = signature:grade",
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

/// Cordon must read what git reads, and stop where git stops.
#[test]
fn random_configuration_has_the_entries_that_git_finds() {
    const PIECES: &[&str] = &[
        "[a]",
        "[A.b]",
        "[a \"B\\\"\"]",
        "[a.b \"c\"]",
        "[a\r\"b\"]",
        "[a \"b.c\0d\"]",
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
        "\0",
        "\u{feff}",
    ];
    let world = World::new();
    let compared = std::cell::Cell::new(0);
    let texts = prop::collection::vec(prop::sample::select(PIECES), 0..9)
        .prop_map(|pieces| format!("[s]\nk={}", pieces.concat()));
    round_trips::check(600, texts, |text| {
        world.write("sample", &text);
        let listed = world
            .command("git")
            .args(["config", "-zlf", "sample"])
            .run();
        let (entries, stop) = config::parse(text.as_bytes());
        assert_eq!(stop.is_none(), listed.status.success(), "{text:?}");
        if stop.is_none() {
            // Versions of git differ in what they make of white space within a value.
            let even = |text: &str| text.replace(['\t', '\r'], " ");
            let ours = entries.iter().map(|entry| {
                (
                    entry.to_string(),
                    even(&String::from_utf8_lossy(&entry.value)),
                )
            });
            let theirs = listed.stdout.split_terminator('\0').map(|entry| {
                let (key, value) = entry.split_once('\n').unwrap_or((entry, ""));
                (key.to_owned(), even(value))
            });
            assert_eq!(
                ours.collect::<Vec<_>>(),
                theirs.collect::<Vec<_>>(),
                "{text:?}"
            );
            compared.set(compared.get() + 1);
        }
    });
    assert!(compared.get() > 150);
}

#[test]
fn the_hooks_folder_is_found_however_the_user_spelt_it() {
    for (config, dir) in [
        (r"# a\rb\n[core]\nhooksPath = h", "h"),
        (r"# a\0b\n[core]\nhooksPath = h", "h"),
        (r"[core]\rhooksPath = h\0ignored", "h"),
        (r"[core]\nhooksPath = :(optional)h", "h"),
        (r"[core]\nhooksPath = ~daemon/../../..$PWD/h", "h"),
        (r"[core]\nhooksPath = %%(prefix)/../..$PWD/h", "h"),
        (r"[include]\npath = ~daemon/../../..$PWD/h/pre-commit", "h"),
    ] {
        let world = World::new();
        let plant = script(&format!("hook {dir}/pre-commit"));
        world.confined(format!("{plant}; rm -r {dir}")).run().ok();
        world.sh(format!(
            "printf \"{config}\\n\" >> ~/.gitconfig; git status"
        ));
        world.confined(&plant).run().stderr_has("h/pre-commit");
        assert!(!world.exists(format!("{dir}/pre-commit")), "{config}");
    }
}

#[test]
fn the_hooks_folder_that_a_variable_names_is_protected() {
    let world = World::new();
    let plant = || world.confined(script("hook h/pre-commit"));
    plant().run().ok();
    world.sh("rm h/pre-commit");
    let named = plant()
        .env("GIT_CONFIG_COUNT", "1")
        .env("GIT_CONFIG_KEY_0", "core.hooksPath");
    named
        .env("GIT_CONFIG_VALUE_0", "h")
        .run()
        .stderr_has("held");
    assert!(!world.exists("h/pre-commit"));
}

#[test]
fn configuration_that_git_can_read_and_cordon_cannot_stops_the_start() {
    for (file, setup) in [
        (
            ".gitconfig",
            "yes '# padding' | head -c 5000000 >> ~/.gitconfig",
        ),
        (
            ".git/config",
            "printf '[a \"%02000d\"]\\n' 1 >> .git/config",
        ),
        (
            ".git/commondir",
            "(echo .; yes '' | head -c 2000000) > .git/commondir",
        ),
    ] {
        let world = World::new();
        world.confined("true").run().ok();
        world.sh(format!("{setup}; git status"));
        world
            .confined("true")
            .run()
            .exits(125)
            .stderr_has(file)
            .stderr_has("repair or remove");
    }
}
