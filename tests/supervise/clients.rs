//! `cordon serve --stdio`, through the Python and TypeScript clients as a user installs them.

use crate::support::{Cmd, World, wait_until};

/// Copies these files of `clients/` into the world, and gives the command that runs a script there.
macro_rules! unpack {
    ($world:expr, $($file:literal),+) => {{
        $($world.write($world.outside.join($file), include_str!(concat!("../../clients/", $file)));)+
        |script: &str| $world.unconfined(&format!("cd ../outside; {script}"))
    }};
}

fn install_python(world: &World) -> impl Fn(&[&str]) -> Cmd {
    let outside = unpack!(
        world,
        "python/pyproject.toml",
        "python/example.py",
        "python/example_terminal.py",
        "python/cordon_client/__init__.py",
        "python/cordon_client/command.py",
        "python/cordon_client/connection.py",
        "python/cordon_client/py.typed"
    );
    let pip =
        "/usr/bin/python3 -m pip install -q --no-index --no-build-isolation --target site ./python";
    outside(&format!(
        "{pip} && rm -r python/cordon_client && test -e site/cordon_client/py.typed"
    ))
    .run()
    .ok();
    |arguments| {
        let python = world.command("/usr/bin/python3").args(arguments);
        python.env("PYTHONPATH", world.outside.join("site"))
    }
}

#[track_caller]
fn check_examples(world: &World, plain: Cmd, terminal: Cmd) {
    plain
        .run()
        .ok()
        .stdout_has("1 built\n")
        .stdout_has("cordon: refused to write");
    assert!(!world.home.join("planted").exists());
    terminal
        .run()
        .ok()
        .stdout_has("50 132\r\n")
        .stdout_has("status 3");
}

const PYTHON: &str = r#"
import faulthandler, os, signal, subprocess
from cordon_client import Cordon, CordonError, Refused

faulthandler.dump_traceback_later(200)
# As in a background job.
signal.signal(signal.SIGINT, signal.SIG_IGN)

def until(command, text):
    seen = b""
    for chunk in command:
        seen += chunk.data
        if text in seen:
            return
    raise AssertionError(seen)

with Cordon("--settings", '{"permissions": {"deny": ["Bash(rm *)"]}}') as cordon:
    # More than the limits on waiting input and on collected output, both ways at once.
    data = os.urandom(20 << 20)
    copier = cordon.start(["cat"])
    copier.write(data)
    copier.end_input()
    assert b"".join(chunk.data for chunk in copier) == data
    assert cordon.run(["true"], input=data).status == 0

    talk = cordon.start("echo ready >&2; read line; echo got $line")
    until(talk, b"ready")
    talk.write("this\n")
    assert talk.wait().stdout == "got this\n"

    sleeper = cordon.start("echo on > /dev/tty; exec sleep 600", terminal=(24, 80))
    until(sleeper, b"on")
    sleeper.write("\x03")
    assert sleeper.wait().status == 130
    assert cordon.run("sleep 600", timeout=0.1).timed_out

    try:
        cordon.run("rm README.md")
        raise AssertionError("it ran")
    except Refused as refusal:
        assert "Bash(rm *)" in refusal.data["rule"]
    left = cordon.start("flock lock sh -c 'echo held; sleep 600'")
    until(left, b"held")
subprocess.run(["flock", "-w20", "lock", "true"], check=True)
try:
    Cordon("--no-such-flag")
except CordonError as error:
    print(error)
"#;

#[test]
fn the_python_client_streams_output_input_and_a_terminal() {
    let world = World::new();
    let python = install_python(&world);
    check_examples(
        &world,
        python(&["../outside/python/example.py"]),
        python(&["../outside/python/example_terminal.py"]),
    );
    python(&["-c", PYTHON])
        .deadline(std::time::Duration::from_secs(240))
        .run()
        .ok()
        .stdout_has("status 125");
}

const JAVASCRIPT: &str = r#"
import assert from "node:assert";
import { Cordon, Refused } from "cordon-client";
const cordon = await Cordon.open({ flags: ["--settings", '{"permissions": {"deny": ["Bash(rm *)"]}}'] });
const text = "é".repeat(9 << 20);
assert((await cordon.run(["cat"], { input: text })).stdout === text);
const results = await Promise.all([1, 2, 3].map((n) => cordon.run(`echo ${n}; exit ${n}`)));
assert.deepEqual(results.map((it) => [it.status, it.stdout]), [[1, "1\n"], [2, "2\n"], [3, "3\n"]]);
await assert.rejects(cordon.run("rm README.md"), Refused);
await cordon.close();
await assert.rejects(cordon.run("true"), /has ended/);
await assert.rejects(Cordon.open({ program: "no-such-program" }), /cannot start/);
"#;

#[test]
fn the_typescript_client_installs_and_its_examples_pass_the_compiler_and_run() {
    let world = World::new();
    let modules = world.add_npm_packages();
    let outside = unpack!(
        world,
        "typescript/package.json",
        "typescript/tsconfig.json",
        "typescript/example.mts",
        "typescript/example-terminal.mts",
        "typescript/src/index.ts",
        "typescript/src/command.ts",
        "typescript/src/connection.ts"
    );
    world.write(world.outside.join("app/more.mjs"), JAVASCRIPT);
    let script = format!(
        "set -e; PATH={}/.bin:$PATH; cd app; echo {{}} > package.json; cp ../typescript/*.mts .
         npm install --offline --no-audit --install-links ../typescript
         tsc --strict --skipLibCheck --types node --module nodenext --target es2023 *.mts",
        modules.display()
    );
    outside(&script)
        .deadline(std::time::Duration::from_secs(240))
        .run()
        .ok();
    let node = |file: &str| {
        world
            .command("node")
            .arg(world.outside.join("app").join(file))
    };
    check_examples(&world, node("example.mjs"), node("example-terminal.mjs"));
    node("more.mjs").run().ok();
}

#[test]
fn a_server_on_standard_input_ends_with_its_parent_though_the_input_stays_open() {
    let world = World::new();
    let requests = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"version":1}}
{"jsonrpc":"2.0","id":2,"method":"command.run","params":{"argv":["flock","lock","sh","-c","touch held; sleep 600"]}}
"#;
    let parent = "exec 3<&0; sh -c 'cordon serve --stdio <&3 & until [ -e go ]; do sleep 0.05; done'; sleep 600";
    let mut holder = world.unconfined(parent).spawn();
    holder.send(requests);
    wait_until("the command runs", || world.exists("held"));
    world.unconfined("flock -n lock true").run().fails();
    world.write("go", "");
    world.unconfined("flock -w 30 lock true").run().ok();
    assert!(!holder.has_exited());
}
