//! Cordon's questions and the model's, refusals and modes.

use super::super::support::web::{Server, respond};
use super::*;

#[test]
fn keys_that_were_typed_ahead_answer_nothing_and_stay_in_the_prompt() {
    let (first, go_on) =
        held(Reply::text("Reading.").and_tool("Read", json!({"file_path": "README.md"})));
    let change = |new| edit("README.md", "A project.", new);
    let (world, model) = (
        World::new(),
        script([
            first,
            change("Wrong."),
            change("Right."),
            edit("README.md", "Right", "Best"),
        ]),
    );
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("go");
    tmux.expect("Reading.");
    // One process goes on typing, whatever the test's own pace.
    let socket = world.root.join("tmux");
    let keys = format!(
        "while [ ! -e stop ]; do echo 'send-keys y 1 Space'; sleep 0.05; done | tmux -S {} -C attach -f no-output,ignore-size",
        socket.display()
    );
    let typist = world.unconfined(keys).spawn();
    tmux.expect("❯ y1 y1");
    go_on();
    tmux.expect("Cordon asks");
    tmux.press("Enter 1 Enter");
    tmux.paste("1\n");
    world.write("stop", "");
    typist.wait();
    let question = tmux.answer("+ Wrong.", "Up Enter");
    has_all(
        &question,
        &[
            "1 - A project.",
            "Use Edit on README.md?",
            "2. Yes, for this session",
        ],
    );
    assert_eq!(world.read("README.md"), "A project.\n");
    tmux.enter("try harder");
    tmux.answer("+ Right.", "2");
    has_all(
        &tmux.expect("Done."),
        &["Edit README.md +1 −1", "1 + Best.", "y1 y1"],
    );
    tmux.press("C-c");
    tmux.leave(&model);
    failed(&model.results()[1], "try harder");
    assert_eq!(world.read("README.md"), "Best.\n");
}

#[test]
fn a_question_that_is_longer_than_the_screen_is_shown_whole() {
    let command = format!("echo first\n{}touch last", ": padding\n".repeat(60));
    let (world, model) = (World::new(), Model::start([bash(&command)]));
    world.user_settings(json!({"permissions": {"ask": ["Bash"]}}));
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("go");
    has_all(
        &tmux.expect(LISTENING),
        &["which are all above", "Run this in the sandbox?"],
    );
    has_all(&tmux.all(), &["┃ │ echo first", "┃ │ touch last"]);
    tmux.run(&["clear-history"]);
    tmux.press("C-l");
    wait_until("it is all drawn again", || {
        tmux.all().contains("┃ │ echo first")
    });
    tmux.answer("┃ │ touch last", "Escape");
    tmux.leave(&model);
    assert!(!world.exists("last"));
}

#[test]
fn a_question_shows_all_of_an_edit_or_says_what_is_missing() {
    let world = World::new();
    world.write("mac", "one\rtwo\r");
    let model = script([
        write("x\n@@ -0,0 +1,2 @@", "ok\n++ hidden\n"),
        Reply::tool("Read", json!({"file_path": "mac"})),
        write("mac", "one\rnew\r"),
        write("big", &format!("{}\n", "x".repeat(149)).repeat(4000)),
    ]);
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.enter("go");
    let screen = tmux.answer("Use Write on x", "3");
    has_all(&screen, &["2 + ++ hidden"]);
    assert!(!screen.contains("Not shown"));
    has_all(&tmux.answer("Use Write on mac?", "3"), &[r"1 + one\rnew"]);
    has_all(
        &tmux.answer("Use Write on big?", "3"),
        &["┃ Not shown: the last 79"],
    );
    let screen = tmux.settle("Done.");
    assert!(screen.contains("a person said no") && !screen.contains("tell the user"));
    tmux.leave(&model);
}

#[test]
fn after_ctrl_z_a_question_waits_to_be_read_again() {
    let (world, model) = (World::new(), script([write("made", "x")]));
    let tmux = Tmux { world: &world };
    let start = tmux.command(&["new-session", "-d", "bash --norc -i"]);
    model.point(start).run().ok();
    tmux.enter("cordon agent go");
    tmux.answer("Use Write on made?", "C-z");
    tmux.expect("Stopped");
    // The second Enter waits in the terminal until Cordon reads again.
    tmux.write("fg\r\r1");
    tmux.answer("Use Write on made?", "3");
    tmux.expect("Done.");
    assert!(!world.exists("made"));
}

#[test]
fn the_models_questions_have_a_picker_with_previews() {
    let option =
        |label, preview| json!({"label": label, "description": "about it", "preview": preview});
    let questions = json!([
        {"question": "Which layout?", "header": "Layout", "multiSelect": false, "options": [option("Wide", "[ wide ]"), option("Tall", "[tall]")]},
        {"question": "Which colours?", "header": "Colours", "multiSelect": true, "options": [option("Red", ""), option("Blue", "")]},
    ]);
    let (world, model) = (
        World::new(),
        script([Reply::tool(
            "AskUserQuestion",
            json!({"questions": questions}),
        )]),
    );
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("go");
    let screen = tmux.answer("[ wide ]", "Down");
    assert!(
        screen.contains("The model asks")
            && !screen.contains("Cordon asks")
            && !screen.contains("[tall]")
    );
    tmux.answer("[tall]", "Enter");
    tmux.answer("Which colours?", "Space 2 3");
    tmux.enter("teal");
    tmux.settle("Done.");
    tmux.leave(&model);
    has_all(&model.results()[0].text, &["Tall", "Red, Blue, teal"]);
}

#[test]
fn shift_tab_changes_the_mode_and_a_plan_can_be_edited_and_accepted() {
    let mut world = World::new();
    world.write_executable(
        world.bin.join("edit"),
        "#!/bin/sh\nsed -i s/two/three/ \"$1\"\n",
    );
    world.env.insert("EDITOR".into(), "edit".into());
    let model = script([
        Reply::tool(
            "ExitPlanMode",
            json!({"plan": "1. Step **one**\n2. Step two"}),
        ),
        write("made", "x"),
    ]);
    let tmux = Tmux::open(&world, &model, SMALL, "");
    for mode in ["  accept edits ·", "  plan ·", "  ask first ·"] {
        tmux.press("BTab");
        tmux.expect(mode);
    }
    tmux.enter("/plan make it");
    tmux.answer("1. Step one", "C-g");
    tmux.answer("2. Step three", "2");
    has_all(&tmux.settle("Done."), &["  accept edits ·"]);
    tmux.leave(&model);
    gave(&model.results()[0], "Step three");
    assert!(world.exists("made"));
}

#[test]
fn a_refusal_is_shown_with_its_rule_and_a_key_grants_it_where_the_policy_allows() {
    let server = Server::start(|_, out| respond(out, 200, &[], "served"));
    let world = World::new();
    world.write("secret", "x");
    let fetch = format!("curl -s http://127.0.0.1:{}", server.port);
    let model = script([bash("cat secret")]);
    let flags = format!(
        "--deny-read secret --allow-domain 127.0.0.1:{}",
        server.port
    );
    let tmux = Tmux::open(&world, &model, LARGE, &flags);
    tmux.enter("go");
    tmux.settle("Done.");
    let screen = tmux.expect("⊘ Refused cat secret");
    assert!(
        screen.contains("(--deny-read)") && !screen.contains("to allow it"),
        "{screen}"
    );

    let touch = "touch ../outside/x && echo made-$((1+1))";
    tmux.enter(&format!("!{touch}"));
    tmux.settle("ctrl+x g to allow it");
    assert!(!world.exists("../outside/x"));
    tmux.press("C-x g");
    has_all(&tmux.answer("Let commands write to", "1"), &["Cordon asks"]);
    tmux.settle("commands may now write to");
    tmux.enter(&format!("!{touch}"));
    tmux.settle("made-2");

    tmux.enter(&format!("!{fetch}"));
    tmux.settle("│ served");
    tmux.expect("1 host");
    tmux.leave(&model);
}
