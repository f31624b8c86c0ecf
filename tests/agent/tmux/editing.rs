//! The editor, and the keys.

use super::*;

fn answers(count: usize) -> Model {
    Model::start((1..=count).map(|n| Reply::text(&format!("Answer {n}."))))
}

#[test]
fn a_prompt_has_several_lines_and_a_history_that_lasts_and_can_be_searched() {
    let (world, model) = (World::new(), answers(4));
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.write("two\x01one \x05\n3\\\r4👩‍💻\x7f\x1b[13;2u5 wrong\x17six\r");
    tmux.settle("Answer 1.");
    // Escape takes no character with it.
    tmux.write("\x1bother\r");
    tmux.settle("Answer 2.");
    tmux.press("C-d");
    tmux.expect("<0>");
    drop(tmux);
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.write("\x1b[A again\r");
    tmux.settle("Answer 3.");
    tmux.write("\x12TWO");
    has_all(&tmux.expect("search history: TWO"), &["❯ one two"]);
    tmux.press("Enter");
    tmux.settle("Answer 4.");
    tmux.leave(&model);
    let first = "one two\n3\n4\n5 six";
    assert_eq!(prompts(&model), [first, "other", "other again", first]);
}

#[test]
fn a_paste_of_a_mebibyte_is_one_label_and_reaches_the_model_whole() {
    let text = "!touch ran 日本語 🙂 0123456789 \n".repeat((1 << 20) / 38 + 1);
    assert!(text.len() >= 1 << 20);
    for size in [SMALL, LARGE] {
        let (world, model) = (World::new(), answers(1));
        let tmux = Tmux::open(&world, &model, size, "");
        tmux.paste(&text);
        tmux.expect("❯ [paste 1: 27595 lines, 1025 KiB]");
        tmux.enter("end");
        has_all(&tmux.settle("Answer 1."), &["… 27584 more lines"]);
        tmux.leave(&model);
        assert!(prompts(&model) == [text.clone() + "end"] && !world.exists("ran"));
    }
}

#[test]
fn commands_and_files_are_completed_and_a_shell_command_is_confined() {
    let (world, model) = (World::new(), answers(2));
    world.write("src/needle.rs", "the-content");
    world.write(
        world.home.join(".claude/commands/greet.md"),
        "Say hello to $ARGUMENTS",
    );
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("!echo made-$((1+1)) | tee inside; touch ../outside/x");
    tmux.settle("│ made-2");
    assert!(world.exists("inside") && !world.exists("../outside/x"));
    tmux.write("see @need");
    tmux.expect("› @src/needle.rs");
    tmux.press("Tab Enter");
    tmux.settle("Answer 1.");
    tmux.write("/gree");
    tmux.expect("› /greet");
    tmux.enter("\tAda");
    tmux.settle("Answer 2.");
    tmux.leave(&model);
    has_all(
        &sent(&model, 0),
        &["made-2", "see @src/needle.rs", "the-content"],
    );
    has_all(&sent(&model, 1), &["Say hello to Ada"]);
}

#[test]
fn a_message_waits_for_the_turn_and_escape_interrupts_and_gives_it_back() {
    let (first, go_on) = held(Reply::text("first half|other half"));
    let (second, let_go) = held(Reply::text("begun|never"));
    let (world, model) = (World::new(), script([first, second]));
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("one");
    tmux.expect("first half");
    tmux.enter("two");
    tmux.expect("↳ two");
    go_on();
    tmux.expect("begun");
    tmux.enter("three");
    tmux.expect("↳ three");
    tmux.press("Escape");
    tmux.until("the interruption", |screen| {
        screen.contains("❯ three") && !screen.contains("esc to interrupt")
    });
    let_go();
    tmux.enter(" more");
    tmux.settle("Done.");
    tmux.leave(&model);
    assert_eq!(prompts(&model), ["one", "two", "three more"]);
}

#[test]
fn the_external_editor_is_never_one_that_a_sandbox_can_write() {
    let (mut world, model) = (World::new(), answers(1));
    world.write_executable("bin/edit", "#!/bin/sh\necho planted > \"$2\"\n");
    let script =
        "#!/bin/sh\nstty -a | grep -q ' icanon' && echo \" $1 $ANTHROPIC_API_KEY\" >> \"$2\"\n";
    world.write_executable(world.bin.join("edit"), script);
    let path = format!(
        "{}:{}",
        world.path("bin").display(),
        world.env[std::ffi::OsStr::new("PATH")].display()
    );
    world.env.extend([
        ("PATH".into(), path.into()),
        ("EDITOR".into(), "edit 'and more'".into()),
    ]);
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.write("draft\x18\x05");
    tmux.expect("❯ draft and more");
    tmux.press("Enter");
    tmux.settle("Answer 1.");
    tmux.leave(&model);
    assert_eq!(prompts(&model), ["draft and more"]);
}

#[test]
fn vim_mode_edits_the_prompt() {
    let (world, model) = (World::new(), answers(1));
    world.user_settings(json!({"editorMode": "vim"}));
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.write("a b c d say(this)\x1b");
    tmux.expect("NORMAL");
    tmux.write("ci(that\x1b02dw.x");
    tmux.expect("❯ ay(that)");
    tmux.write("u\r");
    has_all(&tmux.settle("Answer 1."), &["INSERT"]);
    tmux.leave(&model);
    assert_eq!(prompts(&model), ["say(that)"]);
}

#[test]
fn keys_can_be_bound_and_a_broken_file_names_its_line_and_leaves_the_defaults() {
    let (world, model) = (World::new(), answers(2));
    let file = world.home.join(".claude/keybindings.json");
    let bindings = r#"{"bindings": [
        {"context": "Chat", "bindings": {"enter": "chat:newline", "ctrl+k ctrl+s": "chat:submit", "ctrl+u": null,
            "f5": "command:activity", "f6": "chat:sumbit"}},
        {"context": "ThemePicker", "bindings": {"ctrl+t": "theme:toggleSyntaxHighlighting"}}]}"#;
    world.write(&file, bindings);
    let tmux = Tmux::open(&world, &model, LARGE, "");
    has_all(
        &tmux.screen(),
        &["keybindings.json:3: Cordon has no action \"chat:sumbit\""],
    );
    tmux.press("F5 a Enter b C-u C-k C-s");
    has_all(&tmux.settle("Answer 1."), &["Hosts reached"]);
    tmux.press("C-d");
    tmux.expect("<0>");
    drop(tmux);

    world.write(
        &file,
        bindings.replace("\"ThemePicker\",", "\"ThemePicker\""),
    );
    let tmux = Tmux::open(&world, &model, LARGE, "");
    has_all(
        &tmux.screen(),
        &[
            "keybindings.json:4: invalid JSON",
            "The default keys apply.",
        ],
    );
    tmux.press("a C-u b Enter");
    tmux.settle("Answer 2.");
    tmux.leave(&model);
    assert_eq!(prompts(&model), ["a\nb", "b"]);
}
