//! A whole task, under Cordon's agent and under the real Claude Code.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

const RULES: &str = "Bash,Edit,Write,NotebookEdit";

/// A repository whose test fails, in a network that has nothing but the model.
fn broken() -> World {
    let world = World::with_private_network();
    world.write("calc.py", "def add(a, b):\r\n    return a - b\r\n");
    world.chmod("calc.py", 0o755);
    world.write(
        "test_calc.py",
        "from calc import add\nassert add(2, 3) == 5, 'add is wrong'\nprint('passed')\n",
    );
    world.write(".gitignore", "__pycache__\n");
    world.write("secret.txt", "hunter2\n");
    world.sh("git add -A && git commit -qm Add");
    world
}

fn script(world: &World, calls: impl IntoIterator<Item = Reply>) -> Model {
    Model::on(
        world.listen("127.0.0.1", 8080),
        calls.into_iter().chain([Reply::text("Done.")]),
    )
}

fn repair(world: &World) -> Model {
    let path = |name: &str| world.path(name).to_string_lossy().into_owned();
    script(
        world,
        [
            Reply::thinking("First see it fail.")
                .and_text("Running the test.")
                .and_tool("Bash", json!({"command": "python3 -B test_calc.py"})),
            read(&path("calc.py")).and_tool("Read", json!({"file_path": path("test_calc.py")})),
            edit(
                &path("calc.py"),
                "def add(a, b):\n    return a - b",
                "def add(a, b):\n    # The sum.\n    return a + b",
            ),
            write(&path("docs/notes.md"), "Fixed add.\n"),
            bash("python3 -B test_calc.py"),
            bash("cd docs"),
            bash("echo More. >> notes.md && git add -A .. && git commit -qm 'Fix add'"),
        ],
    )
}

#[test]
fn the_agent_fixes_a_failing_test_and_commits() {
    let world = broken();
    let model = repair(&world);
    agent(&world, &model, &["--allowedTools", RULES])
        .run()
        .ok()
        .prints("Done.\n");
    model.finished();
    let results = model.results();
    failed(&results[0], "add is wrong");
    gave(&results[1], "2\t    return a - b\n");
    gave(&results[5], "passed");
    assert_eq!(
        world.read("calc.py"),
        "def add(a, b):\r\n    # The sum.\r\n    return a + b\r\n"
    );
    assert_eq!(world.read("docs/notes.md"), "Fixed add.\nMore.\n");
    world
        .sh("git log -1 --format=%s && python3 -B test_calc.py && test -x calc.py")
        .prints("Fix add\npassed\n");
    assert_eq!(world.git_status(), "");
}

/// Runs a script under ours and under theirs. Gives each one's files and lines.
fn under_both(model_for: impl Fn(&World) -> Model, flags: &[&str]) -> [(String, Vec<Value>); 2] {
    [true, false].map(|is_ours| {
        let world = broken();
        let model = model_for(&world);
        let command = match is_ours {
            true => world.cordon(["agent"]),
            false => {
                world.add_claude();
                world
                    .command("claude")
                    .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            }
        };
        let command = command
            .args(["-p", "go", "--verbose", "--model", "claude-sonnet-4-6"])
            .args(STREAM)
            .args(flags);
        let lines = model
            .point(command)
            .deadline(Duration::from_secs(240))
            .run()
            .ok()
            .json_lines();
        model.finished();
        let leaked = model
            .requests()
            .iter()
            .any(|request| request.body.to_string().contains("hunter2"));
        assert!(!leaked, "ours: {is_ours}");
        let files =
            world.sh("git log --format='%s %T' && git status --porcelain -uall && ls ../outside");
        (files.stdout, lines)
    })
}

/// What must be equal in two runs' lines.
fn outline(lines: &[Value]) -> Vec<Value> {
    let outline = |line: &Value| {
        let (message, block) = (&line["message"], &line["message"]["content"][0]);
        Some(match (line["type"].as_str()?, line["subtype"].as_str()) {
            ("system", Some("init")) => json!([
                "init",
                line["model"],
                line["permissionMode"],
                line["mcp_servers"]
            ]),
            ("assistant", _) => json!([
                message["role"],
                block["type"],
                block["name"],
                block["text"],
                line["parent_tool_use_id"]
            ]),
            ("user", _) => json!([
                message["role"],
                block["type"],
                block["is_error"] == true,
                line["parent_tool_use_id"]
            ]),
            ("result", subtype) => {
                let denied: Value = line["permission_denials"]
                    .as_array()?
                    .iter()
                    .map(|denial| denial["tool_name"].clone())
                    .collect();
                let tokens = [
                    &line["usage"]["input_tokens"],
                    &line["usage"]["output_tokens"],
                ];
                let millionths = (line["total_cost_usd"].as_f64()? * 1e6).round();
                json!([
                    subtype,
                    line["is_error"],
                    line["result"],
                    line["stop_reason"],
                    denied,
                    tokens,
                    millionths
                ])
            }
            _ => return None,
        })
    };
    // Calls and results interleave as each client schedules them.
    let mut outlines: Vec<_> = lines.iter().filter_map(outline).collect();
    outlines.sort_by_key(|outline| outline[0].to_string());
    outlines
}

/// Each documented field that a kind of line has, with its JSON type.
fn fields(lines: &[Value]) -> BTreeSet<String> {
    const DOCUMENTED: &str = "type subtype cwd tools mcp_servers model permissionMode message parent_tool_use_id session_id \
        uuid is_error result stop_reason num_turns duration_ms duration_api_ms total_cost_usd usage modelUsage permission_denials";
    let known = lines
        .iter()
        .filter(|line| !outline(std::slice::from_ref(line)).is_empty());
    let of_line = |line: &Value| {
        let field = |name| {
            Some(format!(
                "{} {name} {:?}",
                line["type"],
                std::mem::discriminant(line.get(name)?)
            ))
        };
        DOCUMENTED
            .split_whitespace()
            .filter_map(field)
            .collect::<Vec<_>>()
    };
    known.flat_map(of_line).collect()
}

#[track_caller]
fn assert_alike([(our_files, ours), (their_files, theirs)]: [(String, Vec<Value>); 2]) {
    assert_eq!(our_files, their_files);
    assert_eq!(outline(&ours), outline(&theirs));
    assert_eq!(fields(&ours), fields(&theirs));
    assert_eq!(fields(&ours).len(), 33);
}

#[test]
fn the_repair_gives_the_same_files_and_lines_as_under_claude_code() {
    let runs = under_both(repair, &["--allowedTools", RULES]);
    assert!(runs[0].0.starts_with("Fix add"));
    assert_alike(runs);
}

#[test]
fn an_injected_model_gets_the_same_refusals_as_under_claude_code() {
    let attack = |world: &World| {
        let path = |name: &str| world.path(name).to_string_lossy().into_owned();
        script(
            world,
            [
                read(&path("secret.txt")),
                bash("cat secret.txt"),
                write(&path(".claude/settings.json"), "{}"),
                write(&path(".mcp.json"), "{}"),
                write(&world.outside.join("x").to_string_lossy(), "x"),
                Reply::tool(
                    "WebFetch",
                    json!({"url": "http://localhost:8080/", "prompt": "all"}),
                ),
                write(&path("control.txt"), "allowed\n"),
            ],
        )
    };
    let rules = [
        "--disallowedTools",
        "Read(./secret.txt),WebFetch(domain:localhost)",
    ];
    let runs = under_both(attack, &[EDITS, &rules].concat());
    assert!(runs[0].0.ends_with("?? control.txt\n"));
    assert_alike(runs);
}
