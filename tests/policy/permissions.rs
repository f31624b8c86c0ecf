//! Permission rules, beyond the observed cases.

use serde_json::{Value, json};

use crate::{World, decision, why};

/// Each row is a tool, what it is called on, and the decision. Nothing is allowed for being confined.
#[track_caller]
fn decides(world: &World, permissions: Value, rows: &[(&str, &str, &str)]) {
    let settings =
        json!({"permissions": permissions, "sandbox": {"autoAllowBashIfSandboxed": false}});
    let settings = settings.to_string();
    let mut wrong = Vec::new();
    for &(tool, subject, expected) in rows {
        let member = match tool {
            "Bash" => "command",
            "WebFetch" => "url",
            "Agent" => "subagent_type",
            "Grep" => "path",
            _ => "file_path",
        };
        let input = json!({member: subject}).to_string();
        let reply = why(world, &["--settings", &settings, "tool", tool, &input]);
        if reply["decision"] != expected {
            wrong.push(format!("{tool} {subject}: {reply}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[track_caller]
fn all_get(world: &World, permissions: Value, expected: &str, commands: &[&str]) {
    let rows: Vec<_> = commands
        .iter()
        .map(|line| ("Bash", *line, expected))
        .collect();
    decides(world, permissions, &rows);
}

#[test]
fn a_deny_finds_its_command_wherever_the_shell_would_run_it() {
    let world = World::new();
    let rules = json!({"allow": ["Bash"], "deny": ["Bash(touch *)", "Bash(git push *)"]});
    #[rustfmt::skip]
    all_get(&world, rules.clone(), "deny", &[
        "echo a && touch a", "echo a | touch a", "echo a &\ntouch a", "{ touch a; }", "! touch a",
        "while true; do touch a; done", "case a in a) touch a;; esac", "f() { touch a; }",
        "echo \"$(touch a)\"", "echo ${x:-$(touch a)}", "x=$(touch a)", "echo $(( $(touch a) ))",
        "cat <<END\n$(touch a)\nEND", "[[ -n $(touch a) ]]", "echo a > >(touch a)", "( (touch a) )",
        "FOO=1 touch a", "env -u A B=1 touch a", "time touch a", "timeout -k 1 5 nice touch a",
        "sudo -u root touch a", "exec touch a", "find . -exec touch {} +", "xargs -I{} touch {}",
        "bash -lc 'sh -c \"touch a\"'", "eval 'touch a'", "sh <<END\ntouch a\nEND",
        "trap 'touch a' EXIT", "t\"ou\"ch a", "\\touch a", "to\\\nuch a", "./touch a",
        "git -C app -c a=b push", "git --no-pager push origin", "touch a\necho 'unclosed",
    ]);
    #[rustfmt::skip]
    all_get(&world, rules, "allow", &[
        "echo touch a", "echo 'a; touch a'", "echo a # ; touch a", "touchy a", "command -v touch",
        "cat <<'END'\n$(touch a)\nEND", "git log push",
    ]);
}

#[test]
fn an_allow_needs_every_command_of_the_line() {
    let world = World::new();
    let rules = json!({"allow": ["Bash(make *)", "Bash(npm run test:*)", "Bash(* --version)", "Bash(find *)"]});
    #[rustfmt::skip]
    all_get(&world, rules.clone(), "allow", &[
        "make", "make a && make b", "make | head -5", "make 2>&1", "nohup make", "LANG=C make",
        "npm run test -- -u", "gcc --version", "make < README.md", "find . -name a",
    ]);
    #[rustfmt::skip]
    all_get(&world, rules, "ask", &[
        "maker", "make; gcc a.c", "make | sh", "make $(id)", "(make)", "/usr/bin/make",
        "PATH=. make", "export PATH=.; make", "alias make=sh; make", "make > log", "make &",
        "make < ../outside/a", "npm run tests", "find . -delete", "find . -exec sh {} +", "$CC a.c",
    ]);
}

#[test]
fn a_deny_of_the_builtin_named_command_is_no_deny_of_every_call() {
    let rules = json!({"deny": ["Bash(command:*)"]});
    let rows = [("Bash", "ls", "allow"), ("Bash", "command ls", "deny")];
    decides(&World::new(), rules, &rows);
}

#[test]
fn path_rules_bind_the_files_that_a_command_names() {
    let rules = json!({
        "allow": ["Bash(echo *)", "Bash(cp *)", "Edit(out/**)"],
        "deny": ["Read(secret)", "Edit(*.lock)"],
    });
    #[rustfmt::skip]
    decides(&World::new(), rules, &[
        ("Bash", "echo a >> out/log", "allow"),
        ("Bash", "echo a > a.lock", "deny"),
        ("Bash", "echo a &> a.lock", "deny"),
        ("Bash", "wc -l < secret", "deny"),
        ("Bash", "cd lib; cat ../secret", "deny"),
        ("Bash", "cp a.lock b", "allow"),
        ("Bash", "cp b a.lock", "deny"),
        ("Bash", "cat ~/.ssh/id_rsa", "deny"),
        ("Bash", "echo a > $FILE", "ask"),
        ("Grep", "lib/secret", "deny"),
        ("Edit", "secret", "deny"),
        ("Write", "out/a", "allow"),
        ("Write", "lib/out/a", "ask"),
        ("Write", "out/../a", "ask"),
        ("Write", "out/.npmrc", "ask"),
        ("Write", "out/.mcp.json", "deny"),
    ]);
}

#[test]
fn a_link_is_denied_by_either_name_and_allowed_only_by_both() {
    let world = World::new();
    world.write("../outside/open/a", "");
    world.write("../outside/shut/a", "");
    world.sh(
        "ln -s ../outside/open/a to-open; ln -s ../outside/shut/a to-shut; ln -s ../outside/b to-b",
    );
    let outside = world.outside.display();
    let rules = json!({
        "allow": ["Read(./**)", format!("Edit(/{outside}/open/**)")],
        "deny": [format!("Read(/{outside}/shut/**)")],
    });
    #[rustfmt::skip]
    decides(&world, rules, &[
        ("Read", "to-open", "allow"),
        ("Read", "to-shut", "deny"),
        ("Read", "to-b", "ask"),
        ("Write", "to-open", "ask"),
    ]);
}

#[test]
fn hosts_servers_and_subagents_are_matched_by_name() {
    let rules = json!({
        "allow": ["WebFetch(domain:*.docs.test)", "mcp__db", "mcp__*"],
        "ask": ["mcp__db__write*"],
        "deny": ["WebFetch(domain:bad.docs.test)", "mcp__db__drop", "Task(Plan)"],
    });
    #[rustfmt::skip]
    decides(&World::new(), rules, &[
        ("WebFetch", "https://A.b.Docs.test./x", "allow"),
        ("WebFetch", "https://docs.test/", "ask"),
        ("WebFetch", "https://a.docs.test@other.test/", "ask"),
        ("WebFetch", "https://other.test\\@a.docs.test/", "ask"),
        ("WebFetch", "http://BAD.docs.test:8080/", "deny"),
        ("mcp__db__read", "", "allow"),
        ("mcp__db__write_row", "", "ask"),
        ("mcp__db__drop", "", "deny"),
        ("mcp__db2__read", "", "ask"),
        ("Agent", "Plan", "deny"),
        ("Agent", "Explore", "allow"),
    ]);
}

#[test]
fn a_mode_decides_only_what_no_rule_does() {
    let world = World::new();
    let calls = [
        ("Bash", "ls"),
        ("Bash", "mkdir a"),
        ("Bash", "gcc a.c"),
        ("Write", "a"),
        ("Bash", "git push"),
        ("Bash", "sudo id"),
        ("Bash", "rm -rf ~"),
    ];
    #[rustfmt::skip]
    let modes = [
        ("default",           ["allow", "ask",   "ask",   "ask",   "ask",  "deny", "ask"]),
        ("auto",              ["allow", "allow", "ask",   "allow", "ask",  "deny", "ask"]),
        ("plan",              ["allow", "ask",   "ask",   "ask",   "ask",  "deny", "ask"]),
        ("acceptEdits",       ["allow", "allow", "ask",   "allow", "ask",  "deny", "ask"]),
        ("dontAsk",           ["allow", "deny",  "deny",  "deny",  "deny", "deny", "deny"]),
        ("bypassPermissions", ["allow", "allow", "allow", "allow", "ask",  "deny", "ask"]),
    ];
    for (mode, expected) in modes {
        let rules =
            json!({"defaultMode": mode, "ask": ["Bash(git push *)"], "deny": ["Bash(sudo *)"]});
        let rows = calls
            .iter()
            .zip(expected)
            .map(|(call, is)| (call.0, call.1, is));
        decides(&world, rules, &rows.collect::<Vec<_>>());
    }
    world.user_settings(json!({"permissions": {"disableAutoMode": "disable"}}));
    let auto = world.confined_with(&["--permission-mode", "auto"], "true");
    auto.run().ok().stderr_has("auto behaves as default");
}

fn why_bash(world: &World, input: Value) -> Value {
    why(world, &["tool", "Bash", &input.to_string()])
}

fn bash(world: &World, input: Value) -> (String, bool) {
    let reply = why_bash(world, input);
    (
        reply["decision"].as_str().unwrap().to_owned(),
        reply["sandboxed"] == true,
    )
}

#[test]
fn ordinary_shell_runs_confined_without_a_question() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"ask": ["Bash(git push *)"]}}));
    for line in [
        "for f in *.c; do gcc $f; done",
        "make CC=clang > log &",
        "X=$(date) ./run",
    ] {
        assert_eq!(
            bash(&world, json!({"command": line})),
            ("allow".into(), true),
            "{line}"
        );
    }
    let asked = bash(
        &world,
        json!({"command": "for r in a b; do git push $r; done"}),
    );
    assert_eq!(asked, ("ask".into(), true));
}

#[test]
fn only_a_line_whose_every_command_is_excluded_leaves_the_sandbox() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"excludedCommands": ["docker", "git fetch *"]}}));
    for line in [
        "docker",
        "docker ps -a",
        "docker ps && git fetch origin",
        "docker ps 2>/dev/null",
    ] {
        assert_eq!(
            bash(&world, json!({"command": line})),
            ("ask".into(), false),
            "{line}"
        );
    }
    #[rustfmt::skip]
    let confined = [
        "docker ps; id", "docker ps | sh", "docker $(id)", "docker $X", "docker ps > a", "dockerd",
        "PATH=. docker ps", "./docker ps", "git push", "sh -c docker", "for i in 1; do docker; done",
    ];
    for line in confined {
        assert!(bash(&world, json!({"command": line})).1, "{line}");
    }
    for (line, reason) in [
        ("cd app && docker ps", "`cd app` is not in excludedCommands"),
        ("for i in 1; do docker ps; done", "no loop"),
        ("docker ps > a", "redirection"),
    ] {
        let asked = world.cordon(["policy", "why", "tool", "Bash"]);
        asked
            .arg(json!({"command": line}).to_string())
            .run()
            .ok()
            .stdout_has(reason);
    }
    world.user_settings(json!({"sandbox": {"excludedCommands": ["touch"]}}));
    let run = world.cordon(["run", "touch", "../outside/a"]).run();
    run.fails().stderr_has("this run stays confined");
}

#[test]
fn a_call_that_asks_to_leave_needs_the_policy_and_then_a_person() {
    let world = World::new();
    let leave = || {
        bash(
            &world,
            json!({"command": "ls", "dangerouslyDisableSandbox": true}),
        )
        .0
    };
    assert_eq!(leave(), "deny");
    for (mode, expected) in [("bypassPermissions", "ask"), ("dontAsk", "deny")] {
        world.user_settings(json!({
            "permissions": {"defaultMode": mode, "allow": ["Bash"]},
            "sandbox": {"allowUnsandboxedCommands": true},
        }));
        assert_eq!(leave(), expected);
    }
}

#[test]
fn read_edit_and_webfetch_rules_feed_the_sandbox() {
    let world = World::new();
    world.write("lib/secret", "hidden");
    world.confined("cat lib/secret && touch a.lock").run().ok();
    world.confined("touch ../outside/a").run().fails();
    world.user_settings(json!({"permissions": {
        "allow": [format!("Edit(/{}/**)", world.outside.display()), "WebFetch(domain:*.a.test)"],
        "deny": ["Read(secret)", "Edit(*.lock)", "WebFetch(domain:b.a.test)"],
    }}));
    world.confined("touch ../outside/a").run().ok();
    world.confined("cat lib/secret").run().fails().prints("");
    world.confined("touch b.lock").run().fails();
    assert_eq!(decision(&world, &["net", "c.a.test"]), "allow");
    assert_eq!(decision(&world, &["net", "b.a.test"]), "deny");
}

#[test]
fn an_additional_directory_is_writable_and_counts_as_the_workspace() {
    let world = World::new();
    let read = ["tool", "Read", r#"{"file_path": "../outside/a"}"#];
    assert_eq!(decision(&world, &read), "ask");
    world.user_settings(json!({"permissions": {"additionalDirectories": [world.outside]}}));
    assert_eq!(decision(&world, &read), "allow");
    world.confined("touch ../outside/a").run().ok();
}

#[test]
fn one_slash_starts_at_the_project_in_a_rule_and_at_the_root_in_the_sandboxs_lists() {
    let world = World::new();
    world.write("lib/a", "text");
    world.project_settings(json!({"permissions": {"deny": ["Read(/lib/a)"]}}));
    world.confined("cat lib/a").run().fails();
    world.project_settings(json!({"sandbox": {"filesystem": {"denyRead": ["/lib/a"]}}}));
    world.confined("cat lib/a").run().ok();
}

#[test]
fn a_deny_with_one_slash_applies_as_an_absolute_path_too_and_an_allow_does_not() {
    let world = World::new();
    let file = world.write("../outside/a", "text");
    let rule = |tool| format!("{tool}({})", file.display());
    world.user_settings(json!({"permissions": {"allow": [rule("Edit")]}}));
    let run = world.confined("cat ../outside/a; touch ../outside/a").run();
    run.fails()
        .prints("text")
        .stderr_has("write Edit(//var/tmp/");
    world.user_settings(json!({"permissions": {"deny": [rule("Read")]}}));
    let run = world.confined("cat ../outside/a").run();
    run.fails().stderr_has("is applied as an absolute path too");
}

#[test]
fn a_malformed_deny_applies_in_its_evident_meaning_and_a_malformed_allow_does_not() {
    let world = World::new();
    #[rustfmt::skip]
    let slips = ["Bash(make :* )", "bash(make *)", "Bash (make *)", "Bash(make *", "Bash: make *", "make *", "Bash(make\u{a0}*)"];
    for slip in slips {
        let rules = json!({"allow": ["Bash"], "deny": [slip]});
        decides(
            &world,
            rules,
            &[("Bash", "make a", "deny"), ("Bash", "gcc", "allow")],
        );
        decides(
            &world,
            json!({"allow": [slip]}),
            &[("Bash", "make a", "ask")],
        );
    }
    world.write("lib/my.key", "hidden");
    world.project_settings("{\"permissions\": {\"deny\": [\n  \"Read( ** /*key*)\"]}}");
    let run = world.confined("cat lib/my.key").run().fails();
    run.stderr_has(r#"settings.json:2:3: "Read( ** /*key*)" is applied as Read(**/*key*)"#);
}

#[test]
fn a_command_past_the_limits_is_refused() {
    let world = World::new();
    let nest =
        |open: &str, close: &str, depth| format!("{}ls{}", open.repeat(depth), close.repeat(depth));
    assert_eq!(
        bash(&world, json!({"command": nest("echo $(", ")", 4)})).0,
        "allow"
    );
    for line in [
        nest("echo $(", ")", 900),
        nest("( ", " )", 20_000),
        nest("{ ", "; }", 10_000),
        nest("nice ", "", 10_000),
        nest("eval ", "", 1000),
    ] {
        let reply = why_bash(&world, json!({"command": line}));
        assert_eq!(reply["decision"], "deny", "{}", &line[..20]);
        assert!(reply["rule"].as_str().unwrap().contains("could not parse"));
    }
    for (line, limit) in [
        (nest("echo $(", ")", 14), "12 deep"),
        (nest("{ ", "; }", 102), "100 deep"),
        ("echo `a`;".repeat(4100), "4096"),
    ] {
        let reply = why_bash(&world, json!({"command": line}));
        for named in ["12 deep", "100 deep", "4096", "bytes"] {
            let is_named = reply["rule"].as_str().unwrap().contains(named);
            assert_eq!(is_named, named == limit, "{reply}");
        }
    }
}

#[test]
fn a_command_that_trips_the_shell_parser_still_gets_an_answer() {
    let world = World::new();
    world.project_settings(json!({"permissions": {"deny": ["Bash(rm *)"]}}));
    let answer = |line: &str| {
        let input = json!({"command": line.replace('N', &"5".repeat(30))});
        why_bash(&world, input)
    };
    assert_eq!(answer("echo 5>a ~5 N >b '<id>N</id>'")["decision"], "allow");
    for line in [
        "echo N>a",
        "echo ~N",
        "echo ~-N/a",
        "sh -c 'echo N<a'",
        r#"<<- $["";${"#,
        "cat <<'' ",
        "cat <<'' \\",
        "$(cat <<  ",
        r#"$( <<""<<"")$[${"#,
        r#"<<""$($($(  )<<"")}"#,
    ] {
        let reply = answer(&format!("rm a; {line}"));
        assert_eq!(reply["decision"], "deny", "{line}");
        let rule = reply["rule"].as_str().unwrap();
        assert!(rule.contains("Bash(rm *)"), "{line}: {rule}");
    }
}
