//! Shell text is parsed in a helper, whose failure costs one call.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::session::{Session, assert_has};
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
        assert_has(&refusal["message"], "cannot be checked");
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
