//! The conversations.

use serde_json::{Value, json};

use super::play::Scenario;

pub fn all() -> [Scenario; 4] {
    [hooks(), commands(), skills(), plugin()]
}

fn bash(command: &str) -> Value {
    json!(["Bash", {"command": command}])
}

fn say(text: &str) -> Value {
    text.into()
}

fn files<const N: usize>(files: [(&'static str, &str); N]) -> Vec<(&'static str, String)> {
    files.map(|(path, text)| (path, text.to_owned())).into()
}

/// A hook that gives `said` if its input has `word` in it.
fn hook(event: &str, matcher: &str, word: &str, mut said: Value) -> Value {
    said["hookEventName"] = event.into();
    let script = format!(
        "if grep -q '{word}'; then echo '{}'; fi",
        json!({"hookSpecificOutput": said})
    );
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": script}]})
}

fn hooks() -> Scenario {
    let start = "echo zzstart; echo export FROM_HOOK=zzvariable >> \"$CLAUDE_ENV_FILE\"";
    let context = |event, matcher, word, text: &str| {
        hook(event, matcher, word, json!({"additionalContext": text}))
    };
    let hooks = json!({
        "SessionStart": [{"hooks": [{"type": "command", "command": start}]}],
        "UserPromptSubmit": [context("UserPromptSubmit", "", "first", "zzprompt")],
        "PreToolUse": [
            hook("PreToolUse", "Write", "project/migrations/", json!({"permissionDecision": "deny", "permissionDecisionReason": "zzguard"})),
            hook("PreToolUse", "Bash", "echo old", json!({"updatedInput": {"command": "echo zzrewritten"}})),
            context("PreToolUse", "Task", "", "zztask"),
        ],
        "PermissionRequest": [hook("PermissionRequest", "Write", "allowed", json!({"decision": {"behavior": "allow"}}))],
        "PostToolUse": [
            hook("PostToolUse", "Bash", "cat secret", json!({"updatedToolOutput": {"stdout": "zzhidden", "stderr": "", "interrupted": false}})),
            context("PostToolUse", "Edit", "", "zzedited"),
        ],
        "Stop": [context("Stop", "", "message\":\"Early", "zzagain")],
    });
    Scenario {
        files: files([
            ("project/CLAUDE.md", "zzinstructions"),
            ("project/secret", "zzsecret"),
            ("project/src/a.txt", "one\ntwo"),
        ]),
        settings: json!({"hooks": hooks, "permissions": {"allow": ["Bash(printenv *)", "Edit(src/**)"]}}),
        flags: &["--init"],
        turns: vec![
            (
                "first",
                vec![
                    bash("printenv FROM_HOOK"),
                    bash("echo old"),
                    bash("cat secret"),
                    bash("cat absent"),
                    json!(["Read", {"file_path": "ROOT/project/src/a.txt"}]),
                    json!(["Edit", {"file_path": "src/a.txt", "old_string": "two", "new_string": "three"}]),
                    json!(["Write", {"file_path": "src/../migrations/x", "content": "x"}]),
                    json!(["Write", {"file_path": "ROOT/project/allowed", "content": "x"}]),
                    say("Early."),
                    say("Done."),
                ],
            ),
            (
                "second",
                vec![
                    json!(["Agent", {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose", "run_in_background": false}]),
                    say("Report."),
                    say("Done."),
                ],
            ),
        ],
    }
}

fn commands() -> Scenario {
    let done = || vec![say("Done.")];
    Scenario {
        files: files([
            (
                "home/.claude/commands/args.md",
                "---\ndescription: zzargs\nargument-hint: [a] [b]\narguments: first second\n---\nall=$ARGUMENTS 0=$0 1=$1 9=$9 i=$ARGUMENTS[2] n=$first,$second $firstly \\$1 $1x ${CLAUDE_PROJECT_DIR} ${OTHER}\n",
            ),
            (
                "project/.claude/commands/git/note.md",
                "# zzheading\n\nNo header, and no place for arguments.",
            ),
            (
                "home/.claude/commands/shell.md",
                "---\ndescription: d\nallowed-tools: Bash(printenv *)\n---\nA !`echo $0` B!`echo no` C\n```!\nprintenv HOME\n```\nSee @note.txt and @absent",
            ),
            ("project/note.txt", "zznote"),
        ]),
        settings: json!({}),
        flags: &[],
        turns: vec![
            ("/args one \"two words\" three", done()),
            ("/args", done()),
            ("/git:note some words", done()),
            ("/shell word", done()),
            ("/usr/bin is a path", done()),
        ],
    }
}

fn skills() -> Scenario {
    let skill = |name: &str| json!(["Skill", {"skill": name, "args": "x y"}]);
    let hooked = "---\ndescription: zzgranting\nallowed-tools: Bash(printenv *)\nhooks:\n  PostToolUse:\n    - matcher: Bash\n      hooks:\n        - type: command\n          command: echo zzskillhook >&2; exit 2\n---\nGranted.";
    Scenario {
        files: files([
            (
                "home/.claude/skills/plain/SKILL.md",
                "---\ndescription: zzusers\nwhen_to_use: zzwhen\n---\nUse ${CLAUDE_SKILL_DIR}/more.md for $1.",
            ),
            (
                "project/.claude/skills/plain/SKILL.md",
                "---\ndescription: zzshadowed\n---\nThe project's.",
            ),
            (
                "project/.claude/skills/manual/SKILL.md",
                "---\ndescription: zzmanual\ndisable-model-invocation: true\n---\nBy hand.",
            ),
            (
                "project/.claude/skills/quiet/SKILL.md",
                "---\nname: other\ndescription: zzquiet\nuser-invocable: false\n---\nFor the model.",
            ),
            ("home/.claude/skills/granting/SKILL.md", hooked),
            (
                "home/.claude/skills/apart/SKILL.md",
                "---\ndescription: d\ncontext: fork\n---\nStudy $ARGUMENTS",
            ),
        ]),
        settings: json!({}),
        flags: &[],
        turns: vec![
            (
                "go",
                vec![
                    skill("plain"),
                    skill("quiet"),
                    skill("manual"),
                    skill("absent"),
                    skill("granting"),
                    say("Done."),
                ],
            ),
            ("/manual", vec![say("Done.")]),
            ("/granting", vec![bash("printenv HOME"), say("Done.")]),
            (
                "the grant has ended",
                vec![bash("printenv HOME"), say("Done.")],
            ),
            ("apart", vec![skill("apart"), say("Report."), say("Done.")]),
        ],
    }
}

fn plugin() -> Scenario {
    let server = json!({"files": {"command": "node", "args": ["ROOT/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", "${CLAUDE_PLUGIN_ROOT}"]}});
    let hooks = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "\"${CLAUDE_PLUGIN_ROOT}/hook.sh\""}]}]}});
    Scenario {
        files: files([
            (
                "outside/kit/.claude-plugin/plugin.json",
                r#"{"name": "kit", "version": "1.0.0"}"#,
            ),
            (
                "outside/kit/commands/deep/hi.md",
                "---\ndescription: zzcommand\n---\nIn ${CLAUDE_PLUGIN_ROOT} for $ARGUMENTS",
            ),
            (
                "outside/kit/skills/tip/SKILL.md",
                "---\ndescription: zzskill\n---\nA tip.",
            ),
            (
                "outside/kit/agents/helper.md",
                "---\nname: helper\ndescription: zzagent\ntools: Read\n---\nYou are zzhelper.",
            ),
            ("outside/kit/hooks/hooks.json", &hooks.to_string()),
            (
                "outside/kit/hook.sh",
                "#!/bin/sh\ntest -d \"$CLAUDE_PLUGIN_DATA\" && echo zzpluginhook\n",
            ),
            ("outside/kit/bin/kit-tool", "#!/bin/sh\necho zzprogram\n"),
            ("outside/kit/data.txt", "zzdata"),
            ("outside/kit/.mcp.json", &server.to_string()),
        ]),
        settings: json!({"permissions": {"allow": ["mcp__plugin_kit_files", "Bash(kit-tool)"]}}),
        flags: &[
            "--plugin-dir",
            "ROOT/outside/kit",
            "--add-dir",
            "ROOT/outside/kit",
        ],
        turns: vec![
            (
                "/kit:deep:hi you",
                vec![
                    json!(["Skill", {"skill": "kit:tip"}]),
                    bash("kit-tool"),
                    say("Done."),
                ],
            ),
            (
                "delegate",
                vec![
                    json!(["Agent", {"description": "Help", "prompt": "Help out.", "subagent_type": "kit:helper", "run_in_background": false}]),
                    say("Report."),
                    say("Done."),
                ],
            ),
            (
                "serve",
                vec![
                    json!(["mcp__plugin_kit_files__read_text_file", {"path": "ROOT/outside/kit/data.txt"}]),
                    say("Done."),
                ],
            ),
        ],
    }
}
