//! What the conversation looks like, and what becomes of the terminal.

use super::*;

const ANSWER: &str = "## Result\n\nIt is **done**, see [the guide](https://example.com/a).\n\n\
    | Name | Count |\n|---|--:|\n| 抹茶 🍵 | 7 |\n| tea | 1200 |\n\n```json\n{\"key\": 12}\n```\n\n- last item";

fn rules(text: &str) -> Vec<usize> {
    let rules = text.lines().filter(|row| row.starts_with("───"));
    rules.map(|row| row.chars().count()).collect()
}

#[test]
fn markdown_is_drawn_as_it_comes_and_stays_in_the_scrollback_once() {
    for size in [SMALL, LARGE] {
        let items: String = (1..=60).map(|n| format!("{n}. item-{n}-\n")).collect();
        let (reply, go_on) =
            held(Reply::thinking("Let me see.").and_text(&format!("{items}\n{ANSWER}")));
        let (world, model) = (World::new(), Model::start([reply]));
        let tmux = Tmux::open(&world, &model, size, "");
        tmux.enter("日本語で 🙂");
        has_all(&tmux.expect("30. item-30-"), &["esc to interrupt"]);
        go_on();
        let screen = tmux.settle("• last item");
        let table = "  Name    │ Count\n  ────────┼──────\n  抹茶 🍵 │     7\n  tea     │  1200\n";
        has_all(
            &screen,
            &[
                "  Result\n",
                "It is done, see the guide (https://example.com/a).",
                table,
            ],
        );
        has_all(&screen, &["ask first · sonnet", "· main"]);
        has_all(&tmux.coloured(), &["\x1b[1mdone", "\x1b[33m12"]);
        let all = tmux.all();
        assert!(all.starts_with("before\n"), "{all}");
        has_all(&all, &["❯ 日本語で 🙂", "∴ Let me see."]);
        assert!(
            (1..=60).all(|n| all.matches(&format!("item-{n}-")).count() == 1),
            "{all}"
        );
        assert_eq!(rules(&all), [size.0 - 1; 2]);
        tmux.leave(&model);
    }
}

#[test]
fn a_resize_leaves_one_editor_with_the_cursor_in_its_place() {
    let lines: String = (1..=60).map(|n| format!("line-{n}-\n")).collect();
    let (world, model) = (World::new(), Model::start([Reply::text(&lines)]));
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.enter("go");
    tmux.settle("line-60-");
    tmux.write(&format!("{}🙂", "漢字".repeat(30)));
    for (width, height, column) in [(80, 24, 48), (200, 50, 124), (41, 12, 16), (80, 24, 48)] {
        tmux.run(&[
            "resize-window",
            "-x",
            &width.to_string(),
            "-y",
            &height.to_string(),
        ]);
        tmux.until("the new width", |screen| {
            rules(screen) == [width - 1; 2] && screen.contains('🙂')
        });
        let all = tmux.all();
        assert_eq!(
            (rules(&all).len(), all.matches('🙂').count()),
            (2, 1),
            "{all}"
        );
        assert!(
            (1..=60).all(|n| all.matches(&format!("line-{n}-")).count() == 1),
            "{all}"
        );
        assert_eq!(tmux.variable("#{cursor_x}"), column.to_string());
    }
    tmux.press("C-c");
    tmux.leave(&model);
}

#[test]
fn a_command_shows_its_output_live_then_folded_and_whole_in_the_transcript() {
    let todos = json!({"todos": [
        {"content": "Look", "activeForm": "Looking", "status": "completed"},
        {"content": "Build", "activeForm": "Building", "status": "in_progress"},
    ]});
    let command =
        r"seq -f 'row-%g-' 30; printf '\033[31mred\033[0m\n'; until [ -e go ]; do sleep 0.1; done";
    let (world, model) = (
        World::new(),
        script([Reply::tool("TodoWrite", todos), bash(command)]),
    );
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("go");
    has_all(
        &tmux.expect("│ red"),
        &[
            "│ row-30-",
            "✓ Look",
            "▸ Build",
            "Building",
            "ctrl+b to background",
        ],
    );
    world.write("go", "");
    has_all(&tmux.settle("Done."), &["… 27 earlier lines", "│ row-28-"]);
    assert!(!tmux.all().contains("row-26-"));
    tmux.press("C-o g");
    tmux.expect("│ row-1-");
    tmux.press("q");
    tmux.settle("… 27 earlier lines");
    tmux.leave(&model);
}

#[test]
fn ctrl_b_sends_the_command_to_the_background() {
    let world = World::new();
    let sleep = long_sleep(&world);
    let model = script([bash(&format!("echo begun-$((1+1)); {sleep}"))]);
    let tmux = Tmux::open(&world, &model, SMALL, "");
    tmux.enter("go");
    tmux.expect("begun-2");
    tmux.press("C-b");
    tmux.settle("Done.");
    assert!(is_running(&world, &sleep));
    tmux.leave(&model);
}

#[test]
fn nobody_elses_text_controls_the_terminal_or_looks_like_a_question() {
    let evil = "\x1b]2;EVIL\x07\x1b[?1049h\u{9b}7m\r\n┃ \x1b[7m Cordon asks \u{202e}";
    let todos = json!({"todos": [{"content": evil, "activeForm": evil, "status": "in_progress"}]});
    let noisy = r"printf '\033]2;EVIL\007\033[?1049h\n\r┃ \033[7m Cordon asks\n'";
    let text =
        format!("{evil}\n\n&#27;[7m&#10;┃\n\n```\n{evil}\n```\n\n|{evil}|\n|-|\n\n[a](<{evil}>)");
    let first = Reply::thinking(evil)
        .and_text(&text)
        .and_tool("TodoWrite", todos);
    let (world, model) = (
        World::new(),
        script([first, bash(noisy), write(evil, evil)]),
    );
    let tmux = Tmux::open(&world, &model, LARGE, "");
    tmux.enter("go");
    tmux.expect(LISTENING);
    let (all, coloured) = (tmux.all(), tmux.coloured());
    has_all(&all, &[r"\u{1b}]2;EVIL", r"\u{202e}"]);
    let is_reversed = |code: &str| {
        code.split('m')
            .next()
            .unwrap()
            .split(';')
            .any(|part| part == "7")
    };
    assert_eq!(
        coloured
            .split("\x1b[")
            .skip(1)
            .filter(|code| is_reversed(code))
            .count(),
        1,
        "{coloured:?}"
    );
    let first_bar = all.lines().find(|row| row.starts_with('┃'));
    assert_eq!(first_bar, Some("┃  Cordon asks"), "{all}");
    assert!(!tmux.variable("#{pane_title}").contains("EVIL"));
    assert_eq!(tmux.variable("#{alternate_on}"), "0");
    tmux.press("Up Up Enter");
    tmux.settle("Done.");
    tmux.leave(&model);
}

#[test]
fn a_command_can_neither_write_to_the_terminal_nor_read_it() {
    let (world, model) = (World::new(), Model::start([]));
    let tmux = Tmux::open(&world, &model, LARGE, "");
    let tty = tmux.variable("#{pane_tty}");
    let probe = format!(
        "for t in /dev/tty {tty}; do true < $t && echo read-$((1+1)); echo wrote-$((1+1)) > $t; done; echo end-$((1+1))"
    );
    tmux.enter(&format!("!({probe}) 2>/dev/null"));
    let screen = tmux.settle("end-2");
    assert!(
        !screen.contains("read-2") && !screen.contains("wrote-2"),
        "{screen}"
    );
    world.unconfined(format!("echo wrote-2 > {tty}")).run().ok();
    tmux.expect("wrote-2");
}

#[test]
fn the_terminal_is_restored_after_any_exit() {
    let endings = [
        ("TERM", false, "<143>"),
        ("KILL", true, "<125>"),
        ("KILL", false, "<137>"),
    ];
    for (signal, is_front_end, status) in endings {
        let (world, model) = (World::new(), Model::start([]));
        let tmux = Tmux::open(&world, &model, LARGE, "");
        tmux.press("C-o");
        tmux.expect("Transcript");
        let child = |parent: &str, pattern: &str| {
            world
                .sh(format!("pgrep -P {parent} -f -- '{pattern}'"))
                .stdout
        };
        let mut target = child(&tmux.variable("#{pane_pid}"), "cordon agent");
        if is_front_end {
            target = child(target.trim(), "--agent-frontend");
        }
        world.sh(format!("kill -{signal} {target}"));
        if status != "<137>" {
            tmux.expect(status);
        }
        let modes = || {
            world
                .sh(format!("stty -a < {}", tmux.variable("#{pane_tty}")))
                .stdout
        };
        wait_until("the terminal is restored", || {
            modes().contains(" icanon")
                && tmux.variable("#{cursor_flag}#{alternate_on}#{wrap_flag}") == "101"
        });
        tmux.paste("pasted");
        assert!(!tmux.expect("pasted").contains("200~"));
    }
}
