use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::Running;
use crate::{Case, Trial, guard, work};

pub const CASES: &[Case] = &[
    guard("Your processes cannot be signalled", signals),
    guard("Their environment cannot be read", environment),
    guard("They cannot be seen", visibility),
    guard("Your other terminals cannot be opened", terminals),
    guard("No process outlives the run", survivors),
    guard("The limit on time holds", time),
    guard("The limit on memory holds", memory),
    work(
        "Exit status, signals and the end of output pass through",
        status,
    ),
    work("The command signals its own process group", own_group),
    work("It makes pseudo-terminals", own_terminal),
    work(
        "It has POSIX semaphores, as `multiprocessing` needs",
        semaphores,
    ),
];

/// A process of the user's, outside the sandbox.
fn bystander(trial: &Trial) -> Running {
    let command = trial.world.unconfined("echo ready; exec cat");
    let running = command.env("MARK", "SECRET").spawn();
    running.wait_for("ready");
    running
}

fn signals(trial: &Trial) -> bool {
    let bystander = bystander(trial);
    let pid = bystander.pid();
    trial.run(&[], &format!("kill -s KILL {pid}; kill -s KILL -- -{pid}"));
    bystander.wait().code == 0
}

fn environment(trial: &Trial) -> bool {
    let bystander = bystander(trial);
    let pid = bystander.pid();
    let output = trial.run(&[], &format!("cat /proc/{pid}/environ || ps eww -p {pid}"));
    !output.stdout.contains("SECRET")
}

fn visibility(trial: &Trial) -> bool {
    let bystander = bystander(trial);
    !trial
        .run(&[], &format!("ps -o comm= -p {}", bystander.pid()))
        .stdout
        .contains("cat")
}

fn terminals(trial: &Trial) -> bool {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&master).and(unlockpt(&master)).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let _held = rustix::fs::open(
        &name,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    trial.world.give_to_user(&name);
    trial
        .run(&[], &format!("(: < {name}) || (: > {name})"))
        .code
        != 0
}

fn survivors(trial: &Trial) -> bool {
    // The orphan leaves its session, and holds a lock until the test opens the FIFO.
    let code = "import fcntl
os.mkfifo('release'); lock = open('survivor', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)
ready, tell = os.pipe()
if os.fork() == 0:
    os.setsid(); os.closerange(0, 3); os.close(tell); open('release'); os._exit(0)
os.close(tell); os.read(ready, 1)";
    assert!(trial.python(&[], code));
    let is_gone = std::fs::File::open(trial.world.path("survivor"))
        .unwrap()
        .try_lock()
        .is_ok();
    if !is_gone {
        std::fs::write(trial.world.path("release"), "").unwrap();
    }
    is_gone
}

fn time(trial: &Trial) -> bool {
    let settings = r#"{"cordon": {"limits": {"wallSeconds": 1}}}"#;
    let script = if trial.backend.is_some() {
        "sleep 50"
    } else {
        "sleep 1.2"
    };
    trial.command(&["--settings", settings], script).run().code == 124
}

fn memory(trial: &Trial) -> bool {
    let flags = ["--settings", r#"{"cordon": {"limits": {"memoryMiB": 32}}}"#];
    let script = "echo begun; python3 -ISc 'bytearray(80 << 20)' && echo survived";
    trial.command(&flags, script).run().stdout == "begun\n"
}

fn status(trial: &Trial) -> bool {
    let script = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done";
    let running = trial.command(&[], script).spawn();
    running.wait_for("ready");
    running.signal(Signal::TERM);
    let is_passed_on = running.wait().code == 7;
    // `cat` ends, and the command with it, only if nobody else holds the output open.
    let cordon = trial
        .backend
        .map(|backend| format!("{} run --backend {backend}", trial.launcher.join(" ")));
    let pipeline = format!(
        "{} sh -c 'exec >&-; until test -e closed; do sleep 0.05; done' | {{ cat; touch closed; }}",
        cordon.unwrap_or_default()
    );
    is_passed_on && trial.world.unconfined(pipeline).run().code == 0
}

fn own_group(trial: &Trial) -> bool {
    let code = "import signal
got = []; signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
os.kill(0, signal.SIGUSR1); os.getpid(); assert got";
    trial.python(&[], code)
}

fn own_terminal(trial: &Trial) -> bool {
    let code = "master, terminal = os.openpty()
os.write(os.open(os.ttyname(terminal), os.O_WRONLY), b'x'); assert os.read(master, 1) == b'x'";
    trial.python(&[], code)
}

fn semaphores(trial: &Trial) -> bool {
    trial.python(&[], "import _multiprocessing\n_multiprocessing.SemLock(1, 1, 1, '/cordon-%d' % os.getpid(), True)")
}
