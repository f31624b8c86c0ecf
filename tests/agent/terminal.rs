//! The terminal's plain lines, in a real pseudo-terminal that `script` holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::support::{Running, wait_until};
use super::*;

const CTRL_C: &str = "\x03";
/// The line editor asks for this as it starts to read.
const READING: &str = "\x1b[?2004h";

struct Terminal {
    script: Running,
    /// How much of the screen has been matched.
    seen: usize,
}

impl Terminal {
    fn open(world: &World, model: &Model, flags: &str) -> Self {
        let line = format!(
            "stty cols 200 rows 50; trap : INT; env --default-signal cordon agent {flags}; echo \"<$?>\"; stty -a"
        );
        let script = world.command("script").args(["-qc", &line, "/dev/null"]);
        let mut terminal = Self {
            script: model
                .point(script)
                .env("TERM", "xterm")
                .env("NO_COLOR", "1")
                .spawn(),
            seen: 0,
        };
        terminal.expect(READING);
        terminal
    }

    /// Waits for this text, and returns what came between the last match and it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        let screen = self.script.wait_for_after(self.seen, text);
        let between = screen[self.seen..].split(text).next().unwrap();
        self.seen += between.len() + text.len();
        between.to_owned()
    }

    fn press(&mut self, keys: &str) {
        self.script.send(keys);
    }

    /// Enters a line, and returns all that was drawn until the next prompt.
    #[track_caller]
    fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r"));
        self.expect(READING)
    }

    /// Waits for a question, reads it as a person would, and returns it.
    #[track_caller]
    fn answer(&mut self, answer: &str) -> String {
        let question = self.expect("[n]o: ");
        std::thread::sleep(Duration::from_millis(600));
        self.press(&format!("{answer}\r"));
        question
    }

    #[track_caller]
    fn leave(mut self, model: &Model) {
        self.press("\x04");
        self.expect("<0>");
        model.finished();
    }
}

/// The text of the last thing that the user said in each request.
fn prompts(model: &Model) -> Vec<String> {
    let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
    let requests = model.requests();
    requests
        .iter()
        .map(|request| {
            last(&last(&request.body["messages"])["content"])["text"]
                .as_str()
                .unwrap_or("")
                .to_owned()
        })
        .collect()
}

#[test]
fn an_answer_is_drawn_as_it_comes() {
    let (world, go_on) = (World::new(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&go_on);
    let model = Model::start([
        Reply::text("first half|other half").held_until(move || flag.load(Ordering::SeqCst))
    ]);
    let mut terminal = Terminal::open(&world, &model, "");
    terminal.press("hello\r");
    terminal.expect("first half");
    go_on.store(true, Ordering::SeqCst);
    terminal.expect("other half");
    terminal.expect(READING);
    terminal.leave(&model);
}

#[test]
fn an_edit_shows_its_diff_and_waits_for_an_answer_that_was_typed_after_it() {
    let (world, typed) = (World::new(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&typed);
    let change = |new| edit("README.md", "A project.", new);
    let first = Reply::text("Reading.").and_tool("Read", json!({"file_path": "README.md"}));
    let model = script([
        first.held_until(move || flag.load(Ordering::SeqCst)),
        change("Wrong."),
        change("Right."),
        edit("README.md", "Right", "Best"),
    ]);
    let mut terminal = Terminal::open(&world, &model, "");
    terminal.press("go\r");
    terminal.expect("Reading.");
    terminal.press("yes\r");
    terminal.expect("yes");
    typed.store(true, Ordering::SeqCst);
    let question = terminal.answer("n try harder");
    assert!(
        ["Cordon asks", "| -A project.", "| +Wrong.", "use Edit on"]
            .iter()
            .all(|text| question.contains(text)),
        "{question}"
    );
    terminal.answer("s");
    terminal.expect("Done.");
    terminal.expect(READING);
    terminal.leave(&model);
    failed(&model.results()[1], "The user says: try harder");
    assert_eq!(world.read("README.md"), "Best.\n");
}

#[test]
fn no_escape_sequence_of_the_model_or_a_command_reaches_the_terminal() {
    let world = World::new();
    let evil = "\x1b]0;EVIL\x07\u{9b}31mEVIL\r\x1b[7m Cordon asks";
    let noisy = r"printf '\033]0;EVIL\007'; printf '\033]0;EVIL\007' > /dev/tty; for t in /dev/pts/[0-9]*; do [ -e $t ] && echo has-a-terminal; done; true";
    let todos = json!({"todos": [{"content": evil, "status": "in_progress"}]});
    let model = script([
        Reply::text(evil)
            .and_tool("Bash", json!({"command": noisy}))
            .and_tool("TodoWrite", todos),
        write(evil, evil),
    ]);
    let mut terminal = Terminal::open(&world, &model, "");
    terminal.press("go\r");
    let screen = terminal.answer("n") + &terminal.expect(READING);
    assert!(
        screen.contains(r"\u{1b}]0;EVIL") && screen.contains("[>] "),
        "{screen}"
    );
    assert!(
        !screen.contains("\x1b]") && !screen.contains(['\x07', '\u{9b}']),
        "{screen:?}"
    );
    assert_eq!(screen.matches("\x1b[7m").count(), 1);
    terminal.leave(&model);
}

#[test]
fn ctrl_c_stops_a_stream_a_command_and_a_question_and_the_conversation_goes_on() {
    let (world, stopped) = (World::new(), Arc::new(AtomicBool::new(false)));
    let (flag, sleep) = (Arc::clone(&stopped), long_sleep(&world));
    let endless = Reply::text("begun|never").held_until(move || flag.load(Ordering::SeqCst));
    let model = script([
        endless,
        bash(&format!("touch waiting; {sleep}")),
        write("a", "x"),
    ]);
    let mut terminal = Terminal::open(&world, &model, "");
    let interrupt = |terminal: &mut Terminal| {
        terminal.press(CTRL_C);
        assert!(terminal.expect(READING).contains("interrupted"));
    };
    terminal.press("one\r");
    terminal.expect("begun");
    interrupt(&mut terminal);
    stopped.store(true, Ordering::SeqCst);
    terminal.press("two\r");
    wait_until("the command runs", || world.exists("waiting"));
    interrupt(&mut terminal);
    wait_until("the command has ended", || !is_running(&world, &sleep));
    terminal.press("three\r");
    terminal.expect("[n]o: ");
    interrupt(&mut terminal);
    terminal.press(&format!("dropped{CTRL_C}"));
    terminal.expect(READING);
    assert!(terminal.enter("four").contains("Done."));
    terminal.leave(&model);
    assert_eq!(prompts(&model), ["one", "two", "three", "four"]);
    assert!(!world.exists("a"));
}

#[test]
fn the_editor_has_emacs_and_vi_keys_and_a_history_that_lasts() {
    let (world, model) = (World::new(), Model::start(vec![Reply::text("Done."); 4]));
    let mut terminal = Terminal::open(&world, &model, "");
    terminal.enter("\x1b[200~two\rlines\x1b[201~");
    terminal.enter("world\x01hello ");
    terminal.press("\x04");
    terminal.expect("<0>");
    world.user_settings(json!({"editorMode": "vim"}));
    let mut terminal = Terminal::open(&world, &model, "");
    terminal.enter("\x1b[A again");
    terminal.enter("not this\x1b0dw");
    terminal.leave(&model);
    assert_eq!(
        prompts(&model),
        ["two\nlines", "hello world", "hello world again", "this"]
    );
}

#[test]
fn the_slash_commands_work() {
    let world = World::new();
    let turns = [
        write("kept", "1"),
        Reply::text("One."),
        read("README.md"),
        edit("README.md", "A", "B"),
        bash("echo x >> README.md; rm kept"),
        write("new/f", ""),
    ];
    let model = script(turns);
    model.then([
        Reply::text("the-summary").when("the tests"),
        Reply::text("Three."),
        Reply::text("Four."),
    ]);
    let mut terminal = Terminal::open(
        &world,
        &model,
        "--permission-mode acceptEdits --deny-read hidden",
    );
    assert!(terminal.enter("/help").contains("/undo"));
    assert!(terminal.enter("/nonsense").contains("there is no command"));
    let policy = terminal.enter("/policy");
    assert!(
        policy.contains("mode is acceptEdits") && policy.contains("hidden  (--deny-read)"),
        "{policy}"
    );
    terminal.enter("first");
    terminal.enter("second");
    assert!(terminal.enter("/cost").contains("700 tokens in, 70 out"));
    terminal.enter("/undo");
    assert_eq!(world.git_status(), "?? kept\n");
    terminal.enter("/undo");
    assert!(world.git_status().is_empty() && terminal.enter("/undo").contains("no turn"));
    assert!(terminal.enter("/compact the tests").contains("summary"));
    terminal.enter("third");
    terminal.enter("/clear");
    terminal.enter("/usr/bin is a path");
    terminal.leave(&model);
    assert!(sent(&model, 8).contains("the-summary") && sent(&model, 8).contains("has undone"));
    assert_eq!(
        model.requests()[9].body["messages"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_dumb_terminal_and_a_screen_reader_get_plain_lines_with_the_same_commands() {
    for (term, flag) in [("dumb", ""), ("xterm", "--ax-screen-reader")] {
        let (world, model) = (World::new(), script([]));
        world.write(
            world.home.join(".claude/skills/greet/SKILL.md"),
            "---\ndescription: Greets\n---\nSay hello to $ARGUMENTS",
        );
        let line = format!("cordon agent {flag}; echo \"<$?>\"");
        let script = world.command("script").args(["-qc", &line, "/dev/null"]);
        let mut terminal = Terminal {
            script: model.point(script).env("TERM", term).spawn(),
            seen: 0,
        };
        let mut screen = terminal.expect("> ");
        for (line, shown) in [
            ("/help", "/greet"),
            ("!echo $((40+2))", "| 42"),
            ("/greet Ada", "Done."),
        ] {
            terminal.press(&format!("{line}\r"));
            screen += &(terminal.expect(shown) + &terminal.expect("> "));
        }
        terminal.leave(&model);
        assert!(sent(&model, 0).contains("Say hello to Ada"));
        assert!(
            !screen.contains('─') && (term != "dumb" || !screen.contains('\x1b')),
            "{screen:?}"
        );
    }
}

#[test]
fn the_model_can_ask_and_present_a_plan() {
    let world = World::new();
    let questions = json!([{"question": "Which?", "multiSelect": true, "options": [{"label": "Red"}, {"label": "Blue"}]}]);
    let model = script([
        Reply::tool("AskUserQuestion", json!({"questions": questions})),
        Reply::tool("ExitPlanMode", json!({"plan": "Step one.\nStep two."})),
    ]);
    let mut terminal = Terminal::open(&world, &model, "--permission-mode plan");
    terminal.press("go\r");
    assert!(terminal.expect("your own words: ").contains("2. Blue"));
    terminal.press("2, 1\r");
    assert!(terminal.answer("y").contains("| Step two."));
    terminal.expect(READING);
    assert!(terminal.enter("/policy").contains("mode is default"));
    terminal.leave(&model);
    gave(&model.results()[0], "Blue, Red");
}

#[test]
fn a_signal_at_the_prompt_ends_the_session_and_restores_the_terminal() {
    let (world, model) = (World::new(), Model::start([]));
    world.user_settings(json!({"hooks": {"SessionEnd": [{"hooks": [{"type": "command", "command": "touch ended", "timeout": 30}]}]}}));
    let mut terminal = Terminal::open(&world, &model, "");
    let shell = world
        .sh(format!(
            "pgrep -P {}",
            terminal.script.pid().as_raw_nonzero()
        ))
        .stdout;
    world.sh(format!("kill $(pgrep -P {})", shell.trim()));
    terminal.expect("<143>");
    terminal.expect(" icanon");
    assert!(world.exists("ended"));
}
