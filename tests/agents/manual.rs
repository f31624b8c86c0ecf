//! The manual's table of agents is what this suite runs.

use crate::agents::{ALL, Agent, Mode};

const PAGE: &str = include_str!("../../docs/agents.md");
const PINS: [&str; 2] = [
    include_str!("../../ci/agents"),
    include_str!("../../ci/npm-packages.txt"),
];

fn key(mode: &Mode) -> String {
    let variable = mode.variables.iter().find(|(_, value)| *value == "KEY");
    let file = || mode.files.iter().find(|(_, text)| text.contains("KEY"));
    match variable {
        Some((name, _)) => format!("`${name}`"),
        None => format!("`~/{}`", file().unwrap().0),
    }
}

fn row(agent: &Agent) -> String {
    let Agent {
        title,
        program,
        version,
        host,
        ..
    } = agent;
    let (headless, terminal) = (key(&agent.headless), key(&agent.terminal));
    let resume = agent.terminal.resume;
    format!(
        "| {title} | {version} | {headless} | {terminal}, to `{host}` | `{program} {resume}` |\n"
    )
}

#[test]
fn the_manual_lists_the_agents_and_versions_that_the_suite_runs() {
    let table = format!("|---|\n{}\n", ALL.map(row).concat());
    assert!(
        PAGE.contains(&table),
        "docs/agents.md must have these rows:\n{table}"
    );
    for Agent {
        package, version, ..
    } in ALL
    {
        let pins = [
            format!("{package}@{version}"),
            format!("{package}=={version}"),
        ];
        assert!(
            pins.iter().any(|pin| PINS.concat().contains(pin)),
            "{pins:?}"
        );
    }
}
