//! `cordon guard`: a hook that blocks an agent which runs outside Cordon.
//!
//! Claude Code and Codex both take the status 2 with a reason on standard error as a block, and
//! any other failure as none. So nothing here may fail or wait for long, and neither the hook's
//! input nor a setting has a say.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};

const BLOCK: u8 = 2;
/// Well under any hook's timeout.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn run() -> ExitCode {
    let is_confined = is_confined();
    if !is_confined {
        say!(
            "this agent runs outside Cordon, which your administrator does not allow. Start it \
             with `cordon supervise -- AGENT`"
        );
    }
    let (done, finished) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        if !is_confined {
            let _ = log_block();
        }
        // The agent may take a broken pipe for a failure of the hook.
        if !io::stdin().is_terminal() {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
        drop(done);
    });
    let _ = finished.recv_timeout(PATIENCE);
    ExitCode::from(if is_confined { 0 } else { BLOCK })
}

/// Asks for the priority of a process that cannot exist. Only Cordon's filter of system calls,
/// which every child inherits and none can shed, lets that succeed.
#[cfg(target_os = "linux")]
fn is_confined() -> bool {
    /// As in `sandbox-profiles/linux-syscalls.toml`.
    const MARK: i32 = 0x636f_7264;
    rustix::process::Pid::from_raw(MARK)
        .is_some_and(|pid| rustix::process::getpriority_process(Some(pid)).is_ok())
}

/// Seatbelt does not say whose profile a process is under.
#[cfg(not(target_os = "linux"))]
fn is_confined() -> bool {
    false
}

fn log_block() -> anyhow::Result<()> {
    let log = cordon_supervisor::open_own_log(&crate::state_dir()?)?;
    let caller = std::os::unix::process::parent_id();
    let name = std::fs::read_to_string(format!("/proc/{caller}/comm"));
    let rule = Rule::built_in("guard", "agents must run under Cordon");
    log.record(Event {
        process: name.ok().map(|name| name.trim_end().to_owned()),
        pid: Some(caller),
        ..Event::new(Kind::Unconfined, Decision::Deny, rule)
    });
    log.finish()?;
    Ok(())
}
