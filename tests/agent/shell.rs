//! Bash, background tasks and worktrees.

use super::support::web::Request;
use super::*;

/// The text of the last result in a request.
fn last_result(request: &Request) -> String {
    let last = request.body["messages"].as_array().unwrap().last().unwrap();
    support::model::text_of(&last["content"][0]["content"])
}

#[test]
fn the_directory_persists_and_changes_no_right() {
    let world = World::new();
    world.write("sub/f", "inner");
    let calls = [
        bash("cd sub; X=1; false"),
        bash("echo $PWD ${X-unset}"),
        read("f"),
        bash("cd ../../outside"),
        bash("touch made"),
    ];
    let results = results(&world, &[], calls);
    failed(&results[0], "[Exit status 1]");
    gave(&results[1], "/sub unset");
    gave(&results[2], "inner");
    failed(&results[4], "cordon:");
    assert!(!world.exists("../outside/made"));
}

#[test]
fn a_directory_that_is_gone_does_not_strand_the_agent() {
    let results = results(
        &World::new(),
        &[],
        [
            bash("mkdir d && cd d"),
            bash("python3 -c 'import os; os.rmdir(os.getcwd())'"),
            bash("true"),
            bash("ls"),
        ],
    );
    gave(&results[3], "README.md");
}

#[test]
fn a_timeout_ends_the_command_and_keeps_its_output() {
    let world = World::new();
    let command = format!("echo begun; {0} & {0}", long_sleep(&world));
    failed(
        &results(
            &world,
            &[],
            [Reply::tool(
                "Bash",
                json!({"command": command, "timeout": 1500}),
            )],
        )[0],
        "begun\n[It was stopped at its timeout.]",
    );
    assert!(!is_running(&world, &long_sleep(&world)));
}

#[test]
fn large_output_goes_to_a_file_that_the_tools_can_read() {
    let world = World::new();
    let look = Reply::made(|request| {
        let result = last_result(request);
        let path = result
            .rsplit_once("saved in ")
            .unwrap()
            .1
            .trim_end_matches(']');
        let middle = Reply::tool(
            "Read",
            json!({"file_path": path, "offset": 20_000, "limit": 1}),
        );
        middle.and_tool(
            "Bash",
            json!({"command": format!("wc -l < {path}; rm {path}")}),
        )
    });
    let results = results(&world, &[], [bash("seq 40000"), look]);
    assert!(
        results[0].text.len() < 31_000
            && results[0].text.starts_with("1\n2\n")
            && results[0].text.contains("\n40000\n")
    );
    gave(&results[1], "20000\t20000");
    failed(&results[2], "39999");
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_background_task_is_read_stopped_and_ends_with_the_session() {
    let world = World::new();
    let start = |command: &str| {
        Reply::tool(
            "Bash",
            json!({"command": command, "run_in_background": true}),
        )
    };
    // Commands are numbered from 1.
    let task = |tool, id: &str| Reply::tool(tool, json!({"task_id": id}));
    let sleep = long_sleep(&world);
    let calls = [
        start(&format!("echo up; touch /tmp/up; {sleep}")),
        start("echo brief; exit 3"),
        start(&sleep),
        bash("until [ -e /tmp/up ]; do sleep 0.01; done"),
        Reply::tool("TaskOutput", json!({"task_id": "1", "block": false})),
        task("TaskOutput", "2"),
        task("TaskStop", "1"),
        task("TaskOutput", "1"),
    ];
    let results = results(&world, &[], calls);
    gave(&results[0], "task 1");
    gave(&results[4], "up\n[It is still running.]");
    failed(&results[5], "brief\n[Exit status 3]");
    failed(&results[7], "[Exit status 137]");
    assert!(!is_running(&world, &sleep));
}

#[test]
fn calls_that_change_something_run_in_order() {
    let calls = bash("sleep 0.2; echo first > f")
        .and_tool("Read", json!({"file_path": "f"}))
        .and_tool("Bash", json!({"command": "rm f"}));
    gave(&results(&World::new(), &[], [calls])[1], "first");
}

#[test]
fn a_worktree_is_entered_and_is_not_removed_with_work_in_it() {
    let world = World::new();
    let enter = |name| Reply::tool("EnterWorktree", json!({"name": name}));
    let remove = |discard| {
        Reply::tool(
            "ExitWorktree",
            json!({"action": "remove", "discard_changes": discard}),
        )
    };
    let calls = [
        enter("../x"),
        enter("kept"),
        write("new", "x"),
        remove(false),
        bash("git add -A && git commit -qm New && git branch --show-current"),
        remove(false),
        Reply::tool("ExitWorktree", json!({"action": "keep"})),
        enter("dropped"),
        write("junk", "x"),
        remove(true),
        bash("ls"),
    ];
    let results = results(
        &world,
        &[EDITS, &["--allowedTools", "EnterWorktree,ExitWorktree"]].concat(),
        calls,
    );
    failed(&results[0], "cannot name");
    failed(&results[3], "would be lost");
    gave(&results[4], "worktree-kept");
    failed(&results[5], "would be lost");
    gave(&results[9], "is removed");
    assert_eq!(results[10].text, "README.md");
    world.sh("ls .claude/worktrees && git -C .claude/worktrees/kept log -1 --format=%s && git branch --format='%(refname:short)'")
        .prints("kept\nNew\nmain\nworktree-kept\n");
}
