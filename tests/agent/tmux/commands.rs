//! Slash commands.

use super::*;

#[test]
fn a_turn_has_a_diff_and_can_be_rewound_with_its_files() {
    let world = World::new();
    let model = Model::start([
        write("first", "one\n"),
        Reply::text("One."),
        bash("echo two > second; echo more >> README.md"),
        Reply::text("Two."),
        Reply::text("Three."),
    ]);
    let tmux = Tmux::open(&world, &model, LARGE, "--permission-mode acceptEdits");
    tmux.enter("make the first");
    tmux.settle("One.");
    tmux.enter("make the second");
    tmux.settle("Two.");
    tmux.expect("3 changed files");
    tmux.enter("/diff");
    tmux.answer("The whole session", "2");
    let diff = tmux.expect("q to close");
    has_all(&diff, &["README.md +1", "2 + more", "second +1", "1 + two"]);
    assert!(!diff.contains("first"), "{diff}");
    tmux.press("q Escape Escape");
    tmux.answer("make the second", "Enter");
    tmux.answer("The files and the conversation", "Enter");
    tmux.expect("rewound, with 2 files restored");
    assert_eq!(world.git_status(), "?? first\n");
    tmux.enter(", better");
    tmux.settle("Three.");
    tmux.leave(&model);
    assert_eq!(prompts(&model)[4], "make the second, better");
    assert!(sent(&model, 4).contains("One.") && !sent(&model, 4).contains("Two."));
}

#[test]
fn an_earlier_conversation_is_picked_and_shown() {
    let (world, model) = (World::new(), script([bash("echo ran-$((1+1))")]));
    model
        .point(world.cordon(["agent", "-p", "the old prompt"]))
        .run()
        .ok();
    model.then([Reply::text("Again."), Reply::text("Fresh.")]);
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.enter("/resume");
    tmux.answer("the old prompt", "Enter");
    has_all(&tmux.settle("● Done."), &["❯ the old prompt\n", "│ ran-2"]);
    tmux.enter("more");
    tmux.settle("Again.");
    tmux.enter("/new");
    tmux.enter("anew");
    tmux.settle("Fresh.");
    tmux.leave(&model);
    assert!(
        sent(&model, 2).contains("the old prompt") && !sent(&model, 3).contains("the old prompt")
    );

    let tmux = Tmux::open(&world, &model, LARGE, "--continue");
    has_all(&tmux.settle("● Fresh."), &["❯ anew"]);
    tmux.leave(&model);
}

#[test]
fn the_other_commands_show_and_change_the_session() {
    let (world, model) = (World::new(), script([]));
    world.write(
        ".claude/agents/critic.md",
        "---\nname: critic\ndescription: Finds fault\n---\nBe harsh.",
    );
    let tmux = Tmux::open(&world, &model, LARGE, "--deny-read hidden");
    tmux.write("?");
    has_all(
        &tmux.settle("search the history"),
        &["/rewind", "/init", "ctrl+r"],
    );
    tmux.enter("/nonsense");
    tmux.settle("there is no command /nonsense");
    tmux.enter("/model");
    tmux.answer("claude-opus", "h a i k u Enter");
    tmux.settle("ask first · haiku");
    tmux.enter("/permissions");
    tmux.answer("Show the rules", "Enter");
    tmux.settle("(--deny-read)");
    tmux.enter("/agents");
    tmux.answer("critic", "Escape");
    tmux.expect(IDLE);
    tmux.enter("/init");
    tmux.settle("Done.");
    tmux.enter("/context");
    tmux.settle("In use");
    tmux.enter("/cost");
    tmux.settle("100 tokens in");
    tmux.leave(&model);
    has_all(&sent(&model, 0), &["claude-haiku", "CLAUDE.md"]);
}

#[test]
fn an_mcp_server_is_listed_and_switched_off() {
    let (world, model) = (World::new(), Model::start([]));
    world.user_settings(json!({"mcpServers": {"broken": {"command": "false"}}}));
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("/mcp");
    tmux.answer("broken", "Enter");
    tmux.answer("Switch it off", "2");
    tmux.answer("disabled", "Escape");
    tmux.leave(&model);
}
