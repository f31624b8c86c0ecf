//! Full results, which programs get as `tool_use_result` and hooks as `tool_response`.

use super::*;

#[test]
fn programs_and_hooks_get_each_result_in_claude_codes_shape() {
    let world = World::new();
    let file = world.write("[f].txt", "a\nb\n");
    let hook = json!([{"hooks": [{"type": "command", "command": "cat >> heard"}]}]);
    world.user_settings(json!({"hooks": {"PostToolUse": hook}}));
    let todos = json!([{"content": "a", "status": "pending", "activeForm": "doing a"}]);
    let model = script([
        read("[f].txt"),
        edit("[f].txt", "b", "c"),
        write("new", "x\n"),
        Reply::tool("Glob", json!({"pattern": "*.txt"})),
        Reply::tool("Grep", json!({"pattern": "^[ac]$", "output_mode": "count"})),
        bash("echo hi"),
        Reply::tool("TodoWrite", json!({"todos": todos})),
        read("absent"),
    ]);
    let lines = agent(&world, &model, &[EDITS, STREAM].concat())
        .run()
        .ok()
        .json_lines();
    let results: Vec<_> = lines
        .iter()
        .filter_map(|line| line.get("tool_use_result"))
        .collect();
    let patch = json!([{"oldStart": 1, "oldLines": 2, "newStart": 1, "newLines": 2, "lines": [" a", "-b", "+c"]}]);
    let expected = [
        json!({"type": "text", "file": {"filePath": file, "content": "a\nb\n", "numLines": 3, "startLine": 1, "totalLines": 3}}),
        json!({"filePath": file, "oldString": "b", "newString": "c", "originalFile": "a\nb\n", "structuredPatch": patch, "userModified": false, "replaceAll": false}),
        json!({"type": "create", "filePath": world.path("new"), "content": "x\n", "structuredPatch": [], "originalFile": null, "userModified": false}),
        json!({"filenames": ["[f].txt"], "durationMs": results[3]["durationMs"].as_u64().unwrap(), "numFiles": 1, "truncated": false}),
        json!({"mode": "count", "filenames": [], "numFiles": 1, "content": "[f].txt:2", "numMatches": 2}),
        json!({"stdout": "hi", "stderr": "", "interrupted": false, "isImage": false, "noOutputExpected": false}),
        json!({"oldTodos": [], "newTodos": todos}),
    ];
    assert_eq!(results[..7], expected.each_ref());
    assert!(results[7].as_str().unwrap().starts_with("Error: "));
    let response =
        |line: &str| serde_json::from_str::<Value>(line).unwrap()["tool_response"].clone();
    assert_eq!(
        world
            .read("heard")
            .lines()
            .map(response)
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn a_result_that_is_too_large_for_a_hook_loses_a_member_and_not_the_turn() {
    let world = World::new();
    world.write("big", format!("first\n{}\n", "x".repeat(9 << 20)));
    let model = script([read("big"), edit("big", "first", "second")]);
    let lines = agent(&world, &model, &[EDITS, STREAM].concat())
        .run()
        .ok()
        .json_lines();
    model.finished();
    let result = &lines_of(&lines, "user")[1]["tool_use_result"];
    assert_eq!(
        [&result["originalFile"], &result["newString"]],
        ["", "second"]
    );
}
