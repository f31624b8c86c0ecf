//! Shell text is parsed in a helper, whose failure costs one call.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::session::{Client, Session, assert_has};
use crate::support::{World, wait_until};

/// The parser helpers among the children of this session's supervisor.
fn helpers(session: &Session) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", session.server.pid())).unwrap();
    let children = threads
        .flatten()
        .map(|thread| fs::read_to_string(thread.path().join("children")));
    let children: String = children.flatten().collect();
    let is_helper = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "cordon-parser\n")
    };
    let pids = children.split_whitespace().filter(is_helper);
    pids.filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
        .collect()
}

fn helper(session: &Session) -> Pid {
    wait_until("there is one helper", || helpers(session).len() == 1);
    helpers(session)[0]
}

fn status(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

fn wait_for_the_end_of(pid: Pid) {
    wait_until("the helper has ended", || {
        let status = status(pid);
        status.is_empty() || status.contains("zombie")
    });
}

#[test]
fn killing_or_wedging_the_helper_costs_one_refused_call() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output("true");
    for (signal, cause) in [
        (Signal::KILL, "was killed"),
        (Signal::STOP, "took more than"),
    ] {
        let old = helper(&session);
        kill_process(old, signal).unwrap();
        let refusal = client.fail("command.run", json!({"command": "touch refused"}));
        assert_eq!(refusal["code"], 4);
        assert_has(&refusal["message"], cause);
        assert_eq!(client.output("echo next"), "next\n");
        wait_for_the_end_of(old);
    }
    session.stop();
    assert!(!world.exists("refused"));
    assert_eq!(world.events_of("permission").len(), 2);
}

#[test]
fn a_call_that_was_told_of_a_failure_is_the_one_that_is_refused() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output("true");
    kill_process(helper(&session), Signal::KILL).unwrap();
    let call = |id| json!({"tool": "Bash", "input": {"command": "true"}, "toolUseId": id});
    let mut question = call("first");
    question["action"] = "tool".into();
    assert_eq!(client.call("policy.decide", question)["decision"], "deny");
    for (id, decision) in [("second", "allow"), ("first", "deny"), ("first", "allow")] {
        assert_eq!(
            client.call("tools.authorize", call(id))["decision"],
            decision
        );
    }
}

#[test]
fn the_helper_is_filtered_and_dies_with_its_supervisor_even_when_stopped() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    session.client().output("true");
    let helper = helper(&session);
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status(helper).contains(line), "{line}");
    }
    kill_process(helper, Signal::STOP).unwrap();
    session.server.signal(Signal::KILL);
    wait_for_the_end_of(helper);
}

#[test]
fn a_line_on_which_the_parser_panics_or_spins_is_refused_and_the_session_goes_on() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let nest = |open: &str, close: &str| format!("{}x{}", open.repeat(40), close.repeat(40));
    for line in [
        "echo ${x:-~99999999999999999999}".to_owned(),
        nest("case a in a) ", "\nesac"),
        format!("echo {}", nest("${a[", "]}")),
    ] {
        client.output("true");
        let old = helper(&session);
        let refusal = client.fail("command.run", json!({"command": line}));
        assert_has(&refusal["message"], "could not parse");
        wait_for_the_end_of(old);
    }
    client.output("true");
    session.stop();
    world.cordon(["audit", "verify"]).run().ok();
}

#[test]
fn valid_shell_that_only_looks_deep_runs_and_is_still_judged() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"deny": ["Bash(rm *)"]}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for line in [
        "for a in 1; do if true; then :; fi done\n".repeat(14),
        format!("echo \"$(cat <<'EOF'\nfix {}\nEOF\n)\"", "[".repeat(13)),
        format!("echo \"$HOME {}\"", "({[".repeat(13)),
        format!("{}:{}", "if true; then ".repeat(20), "; fi".repeat(20)),
        format!("echo {}", "${HOME} ".repeat(1100)),
        "cat <<EOF\n$(echo a)\nEOF".to_owned(),
        "cat <<-'EOF'\n\ta\n\tEOF".to_owned(),
    ] {
        client.output(&line);
        let refusal = client.fail("command.run", json!({"command": format!("{line}\nrm a")}));
        assert_has(&refusal["message"], "Bash(rm *)");
    }
}

/// Runs nothing.
fn decide(client: &mut Client, line: &str) -> Value {
    let call = json!({"action": "tool", "tool": "Bash", "input": {"command": line}});
    client.call("policy.decide", call)
}

/// Each line, with whether bash really runs its `touch ran`, and the decision if that is denied.
fn as_bash_has_it(lines: &[String]) -> Vec<(bool, Value)> {
    let world = World::new();
    world.user_settings(json!({"permissions": {"deny": ["Bash(touch *)", "Bash(echo *secret*)"]}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let judge = |line: &String| {
        world.command("bash").args(["-n", "-c", line]).run().ok();
        world.command("bash").args(["-c", line]).run();
        let has_run = world.exists("ran");
        world.sh("rm -f ran");
        (has_run, decide(&mut client, line)["decision"].take())
    };
    lines.iter().map(judge).collect()
}

#[test]
fn the_text_of_a_here_document_is_allowed_and_what_follows_it_is_judged() {
    let text = "1) one :) 5\" disk, it's\ntouch ran\n( #";
    let lines = [
        "echo -m \"$(cat <<'EOF'\nTEXT `touch ran` $(touch ran) \\\nEOF\n)\"",
        "x=$(cat <<\"EOF\"\nTEXT\n EOF\nEOFS\nEOF\n)",
        "echo \"$(cat <<-\\EOF\n\tTEXT\n\tEOF\n)\"",
        "echo \"$(cat <<EOF\nTEXT\nEOF\n)\"",
        "echo \"$(cat <<'EOF'\nTEXT\nEOF)\"",
        "echo \"$(cat <<'A' <<'B'\nTEXT\nA\nTEXT\nB\n)\"",
        "echo \"$(cat <<'A' | cat\nTEXT\nA\n)\" \"$(cat <<'A'\nTEXT\nA\n)\"",
        "# it's <<'A'\necho $((1<<2)) ${#x} '<<B' && \\\n echo \"$(cat <<'A'\nTEXT\nA\n)\"",
        "cat <<'E' > \"$(echo out)\"\nTEXT\nE",
        "x=$(case a in a) echo 1;; esac)",
        "echo \"$(case a in b|c) echo 1;; (d) ;; *) echo 2\nesac)\"",
        "for ((;;)); do break; done",
        "for ((i=0;;i++)); do break; done",
    ]
    .map(|line| line.replace("TEXT", text));
    let followed = lines.clone().map(|line| line + "\ntouch ran");
    let mut wrong = Vec::new();
    for (lines, expected) in [
        (lines, (false, json!("allow"))),
        (followed, (true, json!("deny"))),
    ] {
        let found = as_bash_has_it(&lines).into_iter().zip(lines);
        wrong.extend(found.filter(|(found, _)| *found != expected));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_command_passes_for_the_text_of_a_here_document() {
    let lines = [
        "echo \"<<'E'\"\ntouch ran\nE",
        "echo '<<\"E\"'\ntouch ran\nE",
        "echo $'\\' <<\"E\" '\ntouch ran\nE",
        "echo a # <<'E'\ntouch ran\nE",
        "echo \\<<'E'\ntouch ran\nE",
        "cat <<<'E'\ntouch ran\nE",
        "echo $((1<<2))\ntouch ran\n2",
        "((1<<\"2\"))\ntouch ran\n2",
        "echo $[1<<2 ]\ntouch ran\n2",
        "echo ${x:-<<'E' }\ntouch ran\nE",
        "cat <<-'E'\n\ta\n\tE\ntouch ran\nE",
        "cat <<'E'\na\\\nE\ntouch ran\nE",
        "cat <<'A' <<B\na\nA\n$(touch ran)\nB",
        "cat <<A\n<<'B'\nA\ntouch ran\nB",
        "cat <<E $(touch ran)\n$x\nE",
        "cat <<'E'; touch ran\na\nE",
        "cat <<'E' \"\nE\n$(touch ran)\"\nE",
        "echo $(cat <<'E'\na\nE)\ntouch ran\nE",
        "sh <<'E'\ntouch ran\nE",
        "sh <<-'E'\n\tcat <<F\n\tF\n\ttouch ran\n\tE",
        "echo \"$(sh <<'E'\n# it's :)\ntouch ran\nE\n)\"",
        "echo \"$(case a in a) touch ran;; esac)\"",
        "for ((;;)); do touch ran; break; done",
        "cat <<'E'\na\nE\nsh <<'E'\ntouch ran\n\u{fdd0}0\u{fdd0}\nE",
        "echo \"$(cat <<'E'\na secret :)\nE\n)\" > ran",
    ]
    .map(str::to_owned);
    let found = as_bash_has_it(&lines).into_iter().zip(lines);
    let wrong: Vec<_> = found
        .filter(|(found, _)| *found != (true, json!("deny")))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_line_that_was_not_parsed_asks_if_it_removes_anything() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for (line, decision, why) in [
        ("rm -rf ~; for ((;;)); do break; done", "ask", "home"),
        ("( (rm -rf ~) )", "ask", "home"),
        ("( (rm -rf $HOME) )", "ask", "home"),
        ("rm -rf $HOME\necho 'open", "ask", "could not parse"),
        (
            "if :; then A=1 /bin/r'm' $x; fi\n)",
            "ask",
            "could not parse",
        ),
        ("r\\\nm -rf ~\n)", "ask", "could not parse"),
        ("docker run --rm form\n)", "allow", ""),
        ("rm a", "allow", ""),
    ] {
        let reply = decide(&mut client, line);
        assert_eq!(reply["decision"], decision, "{line}");
        assert_has(&reply["rule"], why);
    }
}

#[test]
fn a_commit_message_with_stray_quotes_is_committed_under_a_deny_rule() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"deny": ["Bash(curl *)"]}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let message = "1) one :) 5\" disk, it's\n";
    client.output(&format!(
        "git commit --allow-empty -m \"$(cat <<'EOF'\n{message}EOF\n)\""
    ));
    assert_eq!(client.output("git log -1 --format=%s"), message);
}
