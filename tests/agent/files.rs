//! Read, Write, Edit, NotebookEdit, Glob and Grep.

use super::*;

fn grep(input: Value) -> Reply {
    Reply::tool("Grep", input)
}

#[test]
fn read_gives_numbered_lines_and_says_what_it_cannot_read() {
    let world = World::new();
    world.write(
        "long",
        (1..=2500)
            .map(|n| format!("line {n}\r\n"))
            .collect::<String>(),
    );
    world.write("wide", "é".repeat(5000) + "\nnext");
    world.write("utf16", b"\xff\xfeh\0i\0");
    world.write("binary", b"\x7fELF\0\0");
    world.sh("mkfifo pipe && touch empty && { yes | head -c 22000000; echo last; } > huge");
    let window = |path, offset, limit| {
        Reply::tool(
            "Read",
            json!({"file_path": path, "offset": offset, "limit": limit}),
        )
    };
    let calls = [
        "long", "wide", "utf16", "empty", "binary", "pipe", ".", "absent",
    ]
    .map(read);
    let results = results(
        &world,
        &[],
        calls.into_iter().chain([
            window("long", 2499, 5),
            window("long", 3000, 1),
            window("huge", 3, 1),
        ]),
    );
    gave(
        &results[0],
        "2000\tline 2000\n[There is more: go on with offset 2001.]",
    );
    gave(&results[1], "é [The line is cut here.]\n2\tnext");
    gave(&results[2], "1\thi");
    gave(&results[3], "empty");
    for (result, said) in results[4..8].iter().zip([
        "binary",
        "not a regular file",
        "directory",
        "does not exist",
    ]) {
        failed(result, said);
    }
    assert_eq!(results[8].text, "2499\tline 2499\n2500\tline 2500\n");
    gave(&results[9], "ends at line 2500");
    gave(&results[10], "3\ty\n[There is more");
}

#[test]
fn an_edit_needs_a_file_that_was_read_is_unchanged_and_matches_once() {
    let world = World::new();
    world.write("f", "a a b\n");
    let everywhere = Reply::tool(
        "Edit",
        json!({"file_path": "f", "old_string": "a", "new_string": "c", "replace_all": true}),
    );
    let calls = [
        (edit("f", "b", "x"), Some("read it first")),
        (write("f", "x"), Some("read it first")),
        (read("./f"), None),
        (edit("f", "a", "x"), Some("2 times")),
        (edit("f", "z", "x"), Some("does not occur")),
        (everywhere, None),
        (edit("f", "b", "d"), None),
        (bash("echo more >> f"), None),
        (edit("f", "d", "x"), Some("has changed")),
        (write("f", "x"), Some("has changed")),
    ];
    for (result, (_, error)) in results(&world, EDITS, calls.iter().map(|(call, _)| call.clone()))
        .iter()
        .zip(&calls)
    {
        error.map_or_else(|| gave(result, ""), |said| failed(result, said));
    }
    assert_eq!(world.read("f"), "c c d\nmore\n");
}

#[test]
fn an_edit_keeps_the_mode_the_links_and_the_bom() {
    let world = World::new();
    world.write("real", "\u{feff}one\r\ntwo\r\n");
    world.sh("chmod 750 real && ln -s real soft && ln real hard");
    results(&world, EDITS, [read("soft"), edit("soft", "one\ntwo", "1")]);
    assert_eq!(world.read("hard"), "\u{feff}1\r\n");
    world
        .sh("stat -c %a real && readlink soft")
        .prints("750\nreal\n");
}

#[test]
fn without_a_rule_or_a_person_nothing_is_written() {
    let world = World::new();
    failed(
        &results(&world, &[], [write("a", "x")])[0],
        "nobody is there to ask",
    );
    assert!(!world.exists("a"));
}

#[test]
fn file_tools_and_commands_share_one_private_tmp() {
    let world = World::new();
    let name = format!("/tmp/{}", world.root.file_name().unwrap().display());
    let calls = [
        write(&name, "from Write"),
        bash(&format!("cat {name}; echo from Bash > {name}")),
        read(&name),
    ];
    let results = results(&world, &["--allowedTools", "Write,Read"], calls);
    gave(&results[1], "from Write");
    gave(&results[2], "from Bash");
    assert!(!world.exists(name));
}

#[test]
fn a_workspace_and_a_binary_under_tmp_work() {
    let world = World::under_tmp();
    gave(
        &results(&world, EDITS, [write("a", "x"), read("a")])[1],
        "1\tx",
    );
}

#[test]
fn a_rule_that_is_added_during_the_session_binds_the_next_call() {
    let world = World::new();
    let settings = world.user_settings("{}");
    let tighten = Reply::made(move |_| {
        std::fs::write(
            &settings,
            r#"{"permissions": {"deny": ["Read(README.md)"]}}"#,
        )
        .unwrap();
        read("README.md")
    });
    let results = results(&world, &[], [read("README.md"), tighten]);
    gave(&results[0], "A project.");
    failed(&results[1], "Read(README.md)");
}

#[test]
fn a_notebook_is_read_and_edited_by_the_cell() {
    let world = World::new();
    let outputs = json!([{"output_type": "stream", "text": ["1\n"]}, {"data": {"image/png": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==\n"}}]);
    let cells = json!([
        {"id": "a", "cell_type": "code", "source": ["print(\n", "1)"], "outputs": outputs, "execution_count": 3, "metadata": {"k": 1}},
        {"id": "b", "cell_type": "markdown", "source": "Old", "metadata": {}},
    ]);
    world.write(
        "n.ipynb",
        format!(
            "\u{feff}{}",
            json!({"cells": cells, "nbformat": 4, "nbformat_minor": 5})
        ),
    );
    let change = |id, mode, source| {
        Reply::tool(
            "NotebookEdit",
            json!({"notebook_path": "n.ipynb", "cell_id": id, "edit_mode": mode, "new_source": source}),
        )
    };
    let calls = [
        read("n.ipynb"),
        change("a", "replace", "x\ny"),
        change("a", "insert", "z"),
        change("b", "delete", ""),
        change("b", "delete", ""),
    ];
    let results = results(&world, EDITS, calls);
    gave(&results[0], "[code cell a]\nprint(\n1)\n[output]\n1\n");
    assert_eq!(results[0].content[1]["type"], "image");
    failed(&results[4], "no cell \"b\"");
    let cells = &serde_json::from_str::<Value>(&world.read("n.ipynb")).unwrap()["cells"];
    assert_eq!(
        cells[0],
        json!({"id": "a", "cell_type": "code", "source": ["x\n", "y"], "outputs": [], "execution_count": null, "metadata": {"k": 1}})
    );
    assert!(cells[1]["source"] == json!(["z"]) && cells[1]["id"].is_string() && cells[2].is_null());
}

#[test]
fn glob_gives_the_hundred_latest() {
    let world = World::new();
    world.sh("mkdir -p src/deep && cd src && touch -d 2001-01-01 $(seq -f %g.c 120) && touch deep/new.c deep/new.h");
    let glob = |pattern| Reply::tool("Glob", json!({"pattern": pattern}));
    let absolute = world.path("src/*/*.h").to_string_lossy().into_owned();
    let results = results(
        &world,
        &[],
        [
            glob("**/*.c"),
            glob("src/deep/*.{h,x}"),
            glob(&absolute),
            glob("*.rs"),
        ],
    );
    let lines: Vec<_> = results[0].text.lines().collect();
    assert!(
        lines.len() == 101 && lines[0] == "src/deep/new.c" && lines[100].contains("100 of 121"),
        "{lines:?}"
    );
    assert_eq!(
        [&results[1].text, &results[2].text, &results[3].text],
        ["src/deep/new.h", "src/deep/new.h", "No file matches."]
    );
}

#[test]
fn grep_takes_ripgreps_options() {
    let world = World::new();
    world.write(
        "a.rs",
        "one\r\nNeedle\r\nthree\r\nfour\r\nfive\r\nneedle 42\r\n",
    );
    world.write(".hidden/b.py", "needle\n");
    world.write("ignored.txt", "needle\n");
    world.write(".gitignore", "ignored.txt\n");
    world.write("many", "row\n".repeat(300));
    let cases = [
        (json!({"pattern": "needle"}), ".hidden/b.py\na.rs"),
        (
            json!({"pattern": "needle", "-i": true, "output_mode": "count", "type": "rust"}),
            "a.rs:2",
        ),
        (
            json!({"pattern": "needle", "glob": "*.py,*.c"}),
            ".hidden/b.py",
        ),
        (
            json!({"pattern": "eedle", "path": "a.rs", "output_mode": "content", "-B": 1}),
            "a.rs-1-one\na.rs:2:Needle\n--\na.rs-5-five\na.rs:6:needle 42",
        ),
        (
            json!({"pattern": r"\d+$", "output_mode": "content", "-o": true, "-n": false}),
            "a.rs:42",
        ),
        (
            json!({"pattern": "four.*five", "output_mode": "content", "multiline": true}),
            "a.rs:4:four\na.rs:5:five",
        ),
        (
            json!({"pattern": "row", "output_mode": "content", "offset": 298}),
            "many:299:row\nmany:300:row",
        ),
        (json!({"pattern": "refs/heads"}), "Nothing matches."),
    ];
    let calls = cases.iter().map(|(input, _)| grep(input.clone()));
    let results = results(
        &world,
        &[],
        calls.chain([grep(json!({"pattern": "row", "output_mode": "content"}))]),
    );
    results
        .iter()
        .zip(&cases)
        .for_each(|(result, (input, expected))| assert_eq!(result.text, *expected, "{input}"));
    gave(
        &results[cases.len()],
        "many:250:row\n[There is more: go on with offset 250.]",
    );
}
