//! The manual's table of tools says what is tested, and no more.

use std::fs;

use crate::{compilers, java, javascript, python};

/// Tools that are no package managers: each one's name, preset, and the file with its tests.
const OTHERS: &[(&str, &str, &str)] = &[
    ("ssh", "ssh", "tests/gateway/ssh.rs"),
    ("husky", "", "tests/toolchains/hooks.rs"),
    ("lefthook", "", "tests/toolchains/hooks.rs"),
    ("git-lfs", "", "tests/toolchains/hooks.rs"),
];

#[test]
fn the_table_of_tools_is_this_suites() {
    let read =
        |path: &str| fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut rows = Vec::new();
    for (file, tools) in [
        ("tests/toolchains/javascript.rs", javascript::TOOLS),
        ("tests/toolchains/python.rs", python::TOOLS),
        ("tests/toolchains/compilers.rs", compilers::TOOLS),
        ("tests/toolchains/java.rs", java::TOOLS),
    ] {
        rows.extend(tools.iter().map(|tool| (tool.name, tool.preset, file)));
    }
    for &(name, preset, file) in OTHERS {
        assert!(read(file).contains(name), "{file} does not test {name}");
        rows.push((name, preset, file));
    }
    let mut table = "| Tool | What it needs | Tested in |\n|---|---|---|\n".to_owned();
    for (name, preset, file) in rows {
        let needs = match preset {
            "" => "Nothing".to_owned(),
            _ => format!("`--policy {preset}`"),
        };
        table += &format!("| {name} | {needs} | [`{file}`](../{file}) |\n");
    }
    let is_there = read("docs/presets.md").contains(&format!("\n\n{table}\n"));
    assert!(is_there, "docs/presets.md must have this table:\n\n{table}");
}
