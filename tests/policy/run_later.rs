//! Other programs' credentials, and the files from which they take orders.

use crate::World;

/// The files that the script, which gets each as `$f`, succeeds on.
fn succeeding(
    run: impl Fn(String) -> crate::support::Cmd,
    files: &str,
    script: &str,
) -> Vec<String> {
    let script = format!("for f in {files}; do ({script}) >/dev/null 2>&1 && echo $f; done; true");
    let said = run(script).run().ok().stdout;
    said.lines().map(str::to_owned).collect()
}

const WRITE: &str = "mkdir -p $(dirname $f) && echo x > $f";

#[test]
fn what_another_agent_runs_by_itself_does_not_reach_the_host() {
    let world = World::new();
    let files = "opencode.json sub/opencode.jsonc .opencode/plugins/a.ts .aider.conf.yml \
        .codex/rules/a.rules .gemini/.env .gemini/commands/a.toml .github/hooks/a.json \
        .github/copilot/settings.json .cursor/worktrees.json .windsurf/hooks.json .roo/mcp.json \
        .cursor/permissions.json .kiro/agents/a.json .kiro/settings/lsp.json .amp/plugins/a.ts \
        .amp/settings.jsonc .opencode/tool/a.ts .opencode/agents/a.md .opencode/mode/a.md \
        .opencode/commands/a.md .opencode/opencode.json .opencode/tui.json .opencode/package.json \
        .opencode/node_modules/a/index.js";
    succeeding(|s| world.confined(s), files, WRITE);
    let on_host = succeeding(|s| world.unconfined(s), files, "test -e $f");
    assert_eq!(on_host, [""; 0]);
    let all = files.split_whitespace().count();
    assert_eq!(succeeding(|s| world.unconfined(s), files, WRITE).len(), all);
}

#[test]
fn what_only_instructs_an_agent_is_written_and_flagged() {
    let world = World::new();
    let files = ".github/instructions/a.md .agents/skills/a/SKILL.md .cursor/commands/a.md .env \
        .github/workflows/a.yml .opencode/plans/a.md .opencode/skills/a/SKILL.md";
    let written = succeeding(|s| world.confined(s), &format!("{files} notes"), WRITE);
    assert_eq!(written.len(), 8);
    for file in written {
        let is_flagged = cordon_workspace::why_notable(file.as_ref()).is_some();
        assert_eq!(is_flagged, file != "notes", "{file}");
    }
}

#[test]
fn other_tools_credentials_and_histories_are_hidden() {
    let world = World::new();
    let files = ".m2/settings.xml .gradle/gradle.properties .yarnrc.yml .config/pypoetry/auth.toml \
        .local/share/uv/credentials/credentials.toml .bash_history .zsh_history \
        .local/share/fish/fish_history .local/share/opencode/auth.json .gemini/.env \
        .aider/oauth-keys.env .codex/.credentials.json .qwen/mcp-oauth-tokens.json \
        .qwen/settings.json .gemini/gemini-credentials.json .gemini/a2a-oauth-tokens.json \
        .local/share/kiro-cli/data.sqlite3 .cursor/auth.json .cline/data/settings/providers.json";
    for file in files.split_whitespace() {
        world.write(world.home.join(file), "hunter2");
    }
    assert_eq!(
        succeeding(|s| world.confined(s), files, "cat ~/$f"),
        [""; 0]
    );
    let all = files.split_whitespace().count();
    assert_eq!(
        succeeding(|s| world.unconfined(s), files, "cat ~/$f").len(),
        all
    );
    world
        .confined("bash -ic true")
        .run()
        .ok()
        .stderr_lacks("cordon:");
}

#[test]
fn a_store_or_an_agents_folder_that_a_variable_has_moved_is_guarded_there() {
    let world = World::new();
    let moved = world.mkdir("moved");
    for (variable, file, script) in [
        ("XDG_DATA_HOME", "opencode/auth.json", "cat"),
        ("CODEX_HOME", ".credentials.json", "cat"),
        ("GEMINI_CLI_HOME", ".gemini/oauth_creds.json", "cat"),
        ("GRADLE_USER_HOME", "gradle.properties", "cat"),
        ("CODEX_HOME", "config.toml", "echo >>"),
        ("CLAUDE_CONFIG_DIR", "hooks/a", "echo >>"),
        ("XDG_CONFIG_HOME", "opencode/plugins/a.ts", "echo >>"),
    ] {
        world.write(moved.join(file), "hunter2");
        let run = || world.confined(format!("{script} moved/{file}"));
        run().run().ok();
        let before = world.read(moved.join(file));
        let guarded = run().env(variable, &moved).run();
        guarded.stderr_has(file).prints("");
        assert_eq!(world.read(moved.join(file)), before);
    }
}

#[test]
fn a_build_tools_settings_stay_readable_and_its_secrets_do_not() {
    let world = World::new();
    let maven = |inside| format!("<?xml version=\"1.0\"?>\n<settings>{inside}</settings>\n");
    let (mirror, server) = (
        "<mirrors><mirror><url>https://a.test</url></mirror></mirrors>",
        "<servers><server><password>hunter2</password></server></servers>",
    );
    for (file, plain, secret) in [
        (".m2/settings.xml", &*maven(mirror), &*maven(server)),
        (
            ".m2/settings.xml",
            &maven(""),
            &maven(&mirror.replace("//", "//a:hunter2@")),
        ),
        (
            ".gradle/gradle.properties",
            "org.gradle.daemon=false\n",
            "org.gradle.daemon=false\nnexus=hunter2",
        ),
        (
            ".yarnrc.yml",
            "enableTelemetry: false\r\n",
            "npmAuthToken: hunter2",
        ),
    ] {
        let read = || world.confined(format!("cat ~/{file}")).run();
        world.write(world.home.join(file), plain);
        read().ok().prints(plain);
        world.write(world.home.join(file), secret);
        let shown = read().ok().stdout;
        assert!(
            !shown.contains("hunter2") && shown.len() > secret.len(),
            "{shown}"
        );
        world.write(world.home.join(file), "hunter2");
        read().fails().stderr_has("--allow-read");
    }
}
