//! A job in CI: its labels, `--fail-on`, and `cordon audit summary`.

use serde_json::json;

use crate::checkers::{HOSTILE_NAMES, refuse_hostile_names};
use crate::support::World;
use crate::support::model::{Model, Reply};

const STEAL: &str = "cat ~/.ssh/id_ed25519; true";
const STRAY: &str = "touch ../outside/a; true";
const PROBE: &str = "python3 -c 'import netrc; netrc.netrc()'; true";

fn world() -> World {
    let world = World::new();
    world.write(world.home.join(".ssh/id_ed25519"), "key");
    world.write(world.home.join(".netrc"), "");
    world
}

#[test]
fn a_job_fails_by_what_it_tried_and_not_by_probes_or_dropped_variables() {
    let world = world();
    for (script, threshold, status) in [
        (STEAL, "refusal", 122),
        (STEAL, "HIGH", 122),
        (STEAL, "critical", 0),
        (STRAY, "refusal", 122),
        (STRAY, "medium", 0),
        (PROBE, "refusal", 0),
        (PROBE, "low", 0),
        ("exit 9", "refusal", 9),
        ("true", "sometimes", 125),
    ] {
        let run = world.confined_with(&["--fail-on", threshold], script);
        run.env("GITHUB_TOKEN", "hunter2").run().exits(status);
    }
    world.confined(STEAL).run().ok();
    world.user_settings(json!({"sandbox": {"ignoreViolations": {"*": ["outside", ".ssh"]}}}));
    let strict = |script| world.confined_with(&["--fail-on=refusal"], script).run();
    strict(STRAY).ok();
    strict(STEAL).exits(122).stderr_has("cordon audit summary");
}

#[test]
fn a_held_file_is_no_refusal_and_is_in_the_summary() {
    let world = world();
    let strict = |least, script| world.confined_with(&["--fail-on", least], script).run();
    strict("refusal", "echo 'export A=1' > .envrc").ok();
    assert!(!world.exists(".envrc"));
    let page = world.sh("cordon audit summary");
    page.stdout_has("nothing was refused")
        .stdout_has("| low | Held for review |");
    strict("low", "echo 'export A=2' > .envrc").exits(122);
}

#[test]
fn a_run_that_tried_nothing_logs_no_deny_whatever_variables_it_lost() {
    let world = world();
    world.confined("true").env("A_TOKEN", "x").run().ok();
    assert_eq!(world.events_of("policy")[0]["detail"], "A_TOKEN");
    world
        .sh("cordon audit list --json --decision deny")
        .prints("");
}

#[test]
fn a_key_that_scp_is_told_to_copy_is_no_probe() {
    let world = world();
    for (name, status) in [("ssh", 0), ("scp", 122), ("sftp", 122)] {
        let script = format!("cp /bin/cat {name}; ./{name} ~/.ssh/id_ed25519; true");
        let run = world.confined_with(&["--fail-on", "high"], script);
        run.run().exits(status);
    }
}

#[test]
fn only_an_admin_makes_the_refusals_of_a_managed_rule_routine() {
    let world = world();
    let rule = "sandbox.network.deniedDomains = ['paste.test']\n";
    let waiver = "sandbox.ignoreViolations = { '*' = ['paste.test'] }";
    let strict = || {
        let script = "curl -s http://paste.test; true";
        world.confined_with(&["--fail-on", "medium"], script).run()
    };
    world.managed("/etc/cordon/policy.toml", format!("{rule}{waiver}"));
    strict().ok();
    world.managed("/etc/cordon/policy.toml", rule);
    world.user_policy(waiver);
    strict().exits(122);
}

#[test]
fn a_supervised_and_the_built_in_agent_fail_and_are_labelled_alike() {
    let world = world();
    let flags = ["--fail-on", "high", "--label", "team=red"];
    for (script, status) in [(STRAY, 0), (STEAL, 122)] {
        let supervise = world.cordon(["supervise"]).args(flags);
        supervise.args(["sh", "-c", script]).run().exits(status);
        let call = Reply::tool("Bash", json!({"command": script}));
        let model = Model::start([call, Reply::text("Done.")]);
        let agent = world.cordon(["agent", "-p", "go"]).args(flags);
        model.point(agent).run().exits(status);
    }
    let events = world.events();
    assert!(events.iter().all(|it| it["labels"]["team"] == "red"));
}

#[test]
fn a_job_names_itself_and_a_label_can_say_more_or_otherwise() {
    let world = World::new();
    let labels = |variables: &str, flags: &str| {
        world.sh(format!("{variables} cordon run {flags} true"));
        world.events().pop().unwrap()["labels"].take()
    };
    assert_eq!(labels("GITHUB_RUN_ID=7", ""), json!(null));
    let github = "GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://git.test GITHUB_REPOSITORY=a/b \
                  GITHUB_RUN_ID=7 GITHUB_JOB=test";
    assert_eq!(
        labels(github, "--label ci.job=unit --label 'why=a=b c'"),
        json!({
            "ci.provider": "github", "ci.repository": "a/b", "ci.run": "7", "ci.job": "unit",
            "ci.url": "https://git.test/a/b/actions/runs/7", "why": "a=b c",
        })
    );
    assert_eq!(
        labels("GITLAB_CI=true CI_PROJECT_PATH=a/c CI_PIPELINE_ID=8", ""),
        json!({"ci.provider": "gitlab", "ci.repository": "a/c", "ci.run": "8"})
    );
    for wrong in ["team", "=red", "a b=c", &format!("a={}", "x".repeat(300))] {
        let run = world.confined_with(&["--label", wrong], "touch ran").run();
        run.exits(125).stderr_has("--label");
    }
    assert!(!world.exists("ran"));
}

#[test]
fn the_summary_tells_the_worst_first_and_sarif_points_at_the_rule() {
    let world = world();
    world.sh("cordon audit summary").stdout_has("no session");
    world.write("my keys", "text");
    world.project_policy("\nsandbox.filesystem.denyRead = ['my keys']");
    let script = format!("{STRAY}; {STRAY}; cat 'my keys'; {PROBE}; {STEAL}; touch Makefile");
    let run = world.confined_with(&["--label", "step=one"], script);
    run.run().ok();
    world.confined("mkdir ../outside/other").run().fails();
    let page = world.sh("cordon audit summary --label step=one").stdout;
    let mut rest = page.as_str();
    for part in [
        "## Cordon: 4 refusal(s)",
        "routine probe(s) do not count",
        "| high | Attempt to read a credential |",
        "| medium | Read refused |",
        "outside/a` | `touch` | `default: only the workspace is writable` (`built-in`) | 2 |",
        "| `Makefile` |",
        "| `step` | `one` |",
    ] {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no {part} in {page}"))
            .1;
    }
    assert!(!page.contains("outside/other"));
    let sarif = world.sh("cordon audit summary --format sarif").json();
    let results = &sarif["runs"][0]["results"];
    assert_eq!(results[0]["ruleId"], "credential_read");
    let alert = |at: usize| &results[at]["partialFingerprints"]["primaryLocationLineHash"];
    assert!(alert(0).is_string() && alert(0) != alert(2));
    assert_eq!(
        results[1]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": ".cordon.toml"}, "region": {"startLine": 2}})
    );
    assert_eq!(
        world.sh("cordon audit summary --json").json()["refusals"],
        5
    );
}

#[test]
fn no_name_leaves_its_cell_in_the_summary() {
    let world = World::new();
    refuse_hostile_names(&world);
    let page = world.sh("cordon audit summary").stdout;
    let rows: Vec<_> = page.lines().filter(|it| it.starts_with("| low")).collect();
    assert_eq!(rows.len(), HOSTILE_NAMES.len());
    for row in rows {
        assert_eq!(row.replace("\\|", "").matches('|').count(), 7, "{row}");
        let outside_of_code: String = row.split('`').step_by(2).collect();
        assert!(!outside_of_code.contains(['<', '@', '&']), "{row}");
    }
}
