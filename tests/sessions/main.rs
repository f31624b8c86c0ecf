//! One process starts and stops many sessions, each with its own workspace, environment, streams
//! and notices, and is left with the descriptors, threads and children that it had.
//!
//! This has no harness, because a sandbox's first process and the parser are this program again, and
//! because other tests' threads would spoil the count.

#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;

use cordon_protocol::broker::Exit;
use cordon_protocol::control::Client;
use cordon_sandbox::Prepared;
use cordon_settings::Flags;
use cordon_supervisor::agent::AnyProgram;
use cordon_supervisor::{Context, Layers, Live, Notice, Notices, Outcome, Session, places};
use serde_json::json;
use support::{World, wait_until};

const NAME: &str = "one_process_starts_and_stops_many_sessions_and_leaks_nothing";
const EMBED: &str = "--embed";
const BACKENDS: [&str; 3] = ["native", "landlock", "bwrap"];
const REPORT: &str = r#"echo "$MARK $OURS $HOME $PWD $(ulimit -n)"; touch made"#;

fn main() -> ExitCode {
    let formats = [&cordon_workspace::git::FORMATS[..], &cordon_shell::FORMATS].concat();
    if let Some(status) = cordon_parser::serve(&formats) {
        return status;
    }
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(status) = args
        .first()
        .and_then(|first| cordon_sandbox::play_part(first))
    {
        return status;
    }
    let mut filters = args
        .iter()
        .flat_map(|arg| arg.to_str())
        .filter(|arg| !arg.starts_with('-'));
    match &args[..] {
        [first, root] if first == EMBED => embed(root.as_ref()),
        _ if !cfg!(target_os = "linux") => println!("test {NAME} ... ignored, it counts in /proc"),
        _ if args.iter().any(|arg| arg == "--ignored" || arg == "--list") => {}
        _ if filters.next().is_none_or(|filter| NAME.contains(filter)) => {
            let world = World::new();
            let program = world.bin.join("embedder");
            fs::copy(std::env::current_exe().unwrap(), &program).unwrap();
            let embedder = world.unconfined(r#"ulimit -Sn 512; exec "$0" "$@""#);
            let embedder = embedder.arg(program).arg(EMBED).arg(&world.outside);
            let embedder = embedder.deadline(std::time::Duration::from_secs(300));
            let output = embedder.env("OURS", "the process's own").run().ok();
            assert_eq!(output.stderr, "");
            assert_eq!(world.git_status(), "");
            assert!(!world.exists(world.state.join("cordon")));
            println!("test {NAME} ... ok");
        }
        _ => {}
    }
    ExitCode::SUCCESS
}

fn embed(root: &Path) {
    let count = |dir| fs::read_dir(dir).unwrap().count();
    let children = || fs::read_to_string("/proc/thread-self/children").unwrap();
    let held = || (count("/proc/self/fd"), count("/proc/self/task"), children());
    let before = held();
    for round in 0..2 {
        std::thread::scope(|scope| {
            for (at, backend) in BACKENDS.into_iter().enumerate() {
                let number = round * BACKENDS.len() + at;
                scope.spawn(move || sessions(&root.join(number.to_string()), number, backend));
            }
        });
        wait_until(
            &format!("it holds {before:?}, and no longer {:?}", held()),
            || held() == before,
        );
    }
}

/// A `cordon run`, and then a live session that is closed while its agent and a command run.
fn sessions(dir: &Path, number: usize, backend: &str) {
    let (home, cwd, out) = (dir.join("home"), dir.join("work"), dir.join("out"));
    [&home, &cwd]
        .into_iter()
        .for_each(|dir| fs::create_dir_all(dir).unwrap());
    let env = [
        ("HOME", home.clone().into()),
        ("MARK", number.to_string().into()),
        ("PATH", "/usr/bin:/bin".into()),
    ];
    let places = places(&cwd, env.map(|(name, value)| (name.into(), value)).into()).unwrap();
    let settings = json!({"cordon": {"backend": backend, "limits": {"memoryMiB": 500 + number}}});
    let flags = Flags {
        settings: vec![settings.to_string().into()],
        ..Flags::default()
    };
    let expected = format!("{number}  {} {} 512\n", home.display(), cwd.display());
    let (sender, heard) = mpsc::channel();
    let notices = || -> Notices {
        let sender = sender.clone();
        Box::new(move |(Notice::Sandbox(line) | Notice::Reload(line))| sender.send(line).unwrap())
    };
    let shell = |script: &str| ["sh", "-c", script].map(OsString::from);
    let (input, output) = (
        File::open("/dev/null").unwrap(),
        File::create(&out).unwrap(),
    );
    let stdio = [input.as_fd(), output.as_fd(), output.as_fd()];

    let context = Context::load(&flags, places.clone()).unwrap();
    let session = Session::open(&context, notices()).unwrap();
    let outcome = session.run(&context, Prepared::default(), &shell(REPORT), stdio, None);
    assert!(matches!(outcome.unwrap(), Outcome::Ended(Exit::Code(0))));
    session.log.finish().unwrap();
    fs::remove_file(cwd.join("made")).unwrap();

    let (layers, loaded) = Layers::read(flags, places).unwrap();
    let agent = Some((
        &AnyProgram as _,
        shell(&format!("{REPORT}; sleep 600")).into(),
    ));
    let live = Live::open(layers, loaded, Vec::new(), agent, notices()).unwrap();
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| live.run_agent(Prepared::default(), stdio, None));
        wait_until("the agent runs", || {
            cwd.join("made").exists() || agent.is_finished()
        });
        let mut client = Client::connect(&live.operator_socket()).unwrap();
        let script = format!("{REPORT}; sleep 600 > /dev/null 2>&1 &");
        let result = client.call("command.run", json!({"command": script}));
        live.close().unwrap();
        assert_eq!(result.unwrap()["stdout"], expected, "{backend}");
        let outcome = agent.join().unwrap().unwrap();
        assert!(matches!(
            outcome,
            Outcome::Ended(Exit::Signal(libc::SIGKILL))
        ));
    });
    live.log.finish().unwrap();
    assert_eq!(
        fs::read_to_string(out).unwrap(),
        expected.repeat(2),
        "{backend}"
    );
    let own = format!("at most {} MiB", 500 + number);
    let heard = Vec::from_iter(heard.try_iter().map(|line| line.starts_with(&own)));
    assert_eq!(heard, [true, true]);
}
