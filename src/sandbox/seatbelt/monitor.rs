//! The monitor on macOS. It starts the command under `sandbox-exec`, and stands in for its parent.
//!
//! An orphan goes to launchd, so descent says nothing of who is in the sandbox. The profile does:
//! it alone allows one service name and denies another, and no process can leave it.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Limit, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Exit, Failure, Order, Report};
use cordon_protocol::net::PROXY_PORT;
use cordon_sys::{self as sys, signal::Signals};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions};

use super::{Particulars, Profile, violation};
use crate::failure::Step;
use crate::monitor::sockets::free_sockets;
use crate::wire::{Charge, Config, borrow};
use crate::{Plan, Task, remedy};

/// Both are on the sealed system volume.
const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const LOG: &str = "/usr/bin/log";

const PERIOD: Duration = Duration::from_millis(100);
/// How long the system log may take to open, and to deliver the last reports.
const LOG_OPENS: Duration = Duration::from_secs(2);
const LOG_LAGS: Duration = Duration::from_millis(200);
/// How far apart this process's and the supervisor's copies of one signal may arrive.
const SAME_SIGNAL: Duration = Duration::from_secs(1);
/// The time that a command has to clean up when its time is over, and its status then.
const GRACE: Duration = Duration::from_secs(2);
const TIMED_OUT: Exit = Exit::Code(124);

/// Cordon's profile must load, let a program run, and stop a read.
pub fn probe(_: &Config) -> Result<(), Failure> {
    let profile = Profile::for_probe();
    let run = |script| under(&profile).args(["/bin/sh", "-c", script]).output();
    let cause = match (run(": > /dev/null"), run(": < /private/etc/passwd")) {
        (Ok(open), Ok(closed)) if open.status.success() && !closed.status.success() => {
            return Ok(());
        }
        (Ok(open), _) => printable(String::from_utf8_lossy(&open.stderr).trim()),
        (Err(error), _) => error.to_string(),
    };
    Err(Failure::Unavailable {
        cause: format!("{SANDBOX_EXEC} does not work with Cordon's profile: {cause}"),
        remedy: remedy::NESTED.to_owned(),
    })
}

/// `sandbox-exec`, to which the command's words are still to be added.
fn under(profile: &Profile) -> Command {
    let mut command = Command::new(SANDBOX_EXEC);
    command.arg("-p").arg(&profile.text);
    for (number, value) in profile.parameters.iter().enumerate() {
        let mut definition = OsString::from(format!("P{number}="));
        definition.push(value);
        command.arg("-D").arg(definition);
    }
    command.arg("--");
    command
}

/// A profile that does not compile would otherwise pass for a command that has failed.
fn check_loads(profile: &Profile) -> io::Result<()> {
    const EX_DATAERR: i32 = 65;
    let tried = under(profile).arg("/usr/bin/true").output()?;
    match tried.status.code() {
        Some(EX_DATAERR) => Err(io::Error::other(printable(
            String::from_utf8_lossy(&tried.stderr).trim(),
        ))),
        _ => Ok(()),
    }
}

pub fn watch_over(
    charge: Charge,
    supervisor: &Channel,
    signals: &Signals,
) -> Result<Option<Report>, Failure> {
    let (plan, mut task) = (charge.plan, charge.assignment.task);
    let is_sibling = charge.config.sibling.is_some();
    task.start_directory(&plan.view)?;
    if let Err(errno) = find_program(&task) {
        return Ok(Some(Report::NotStarted(errno)));
    }
    let (sockets, _control, _inward) = free_sockets(true).step("making the gateway's sockets")?;
    let proxy = rustix::net::getsockname(&sockets.proxy).and_then(SocketAddr::try_from);
    let proxy = proxy.step("making the gateway's sockets")?;
    task.replace_in_env(
        &format!("127.0.0.1:{PROXY_PORT}"),
        proxy.to_string().as_bytes(),
    );
    let random = sys::random::<16>().step("making a tag")?;
    let terminal = charge
        .stdio
        .iter()
        .find_map(|fd| rustix::termios::ttyname(fd, Vec::new()).ok());
    let particulars = Particulars {
        tag: format!("cordon-{}", hex::encode(random)),
        proxy_port: proxy.port(),
        terminal: terminal
            .and_then(|name| name.into_string().ok())
            .map(PathBuf::from),
    };
    let (plan, tag) = (&plan, particulars.tag.as_str());

    std::thread::scope(|scope| {
        let mut log = open_log(tag).ok();
        let (opened, is_open) = mpsc::channel();
        if let Some(lines) = log.as_mut().and_then(|log| log.stdout.take()) {
            scope.spawn(move || {
                for line in BufReader::new(lines).lines().map_while(Result::ok) {
                    // The first line says that the filter is in place.
                    let _ = opened.send(());
                    if let Some(event) = violation::event(&line, tag, &plan.view) {
                        let _ = supervisor.send(&Report::Event(Box::new(event)), &[]);
                    }
                }
            });
        }
        if log.is_none() || is_open.recv_timeout(LOG_OPENS).is_err() {
            let rule = Rule::built_in("default", "refusals are read from the system log");
            let event = Event {
                detail: Some(
                    "`log stream` does not work for this user, so refused files go unlogged".into(),
                ),
                ..Event::new(Kind::Limit, Decision::Allow, rule)
            };
            let _ = supervisor.send(&Report::Event(Box::new(event)), &[]);
        }
        let run = || {
            if let Some(gateway) = &charge.gateway {
                sockets
                    .send_listeners(gateway)
                    .step("joining the gateway")?;
            }
            while signals.take().is_some() {}
            let first = start(plan, &task, &particulars, charge.stdio, is_sibling)
                .step("starting sandbox-exec")?;
            let sockets = sockets.into_list();
            if !is_sibling {
                supervisor
                    .send(&Report::Started, &borrow(&sockets))
                    .step("reporting the start")?;
            }
            let mut attendant = Attendant {
                first,
                tag,
                supervisor,
                lifeline: charge.lifeline.as_ref(),
                time: plan.limits.wall_seconds.clone(),
            };
            attendant.attend(signals).step("waiting for the command")
        };
        let exit = run();
        while signal_all(tag, libc::SIGKILL) {
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some(mut log) = log {
            std::thread::sleep(LOG_LAGS);
            // One that has ended may have been reaped above.
            if matches!(log.try_wait(), Ok(None)) {
                let _ = log.kill().and_then(|()| log.wait());
            }
        }
        exit.map(|exit| Some(Report::Ended(exit)))
    })
}

/// `sandbox-exec` has one status for every failure, so the usual two are told apart beforehand.
fn find_program(task: &Task) -> Result<(), i32> {
    let name = Path::new(task.argv.first().ok_or(libc::ENOENT)?);
    let path = task.env.get(&OsString::from("PATH"));
    let folders = match name.as_os_str().as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => std::env::split_paths(path.map_or("/usr/bin:/bin".as_ref(), OsString::as_os_str))
            .collect(),
    };
    let files = folders
        .iter()
        .map(|folder| Path::new(&task.cwd).join(folder).join(name));
    let mut files = files.filter(|file| file.exists()).peekable();
    files.peek().ok_or(libc::ENOENT)?;
    let runs = |file: PathBuf| {
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    };
    files.any(runs).then_some(()).ok_or(libc::EACCES)
}

fn open_log(tag: &str) -> io::Result<Child> {
    let predicate = format!("processIdentifier == 0 AND eventMessage ENDSWITH \"{tag}\"");
    let mut command = Command::new(LOG);
    command.args(["stream", "--style", "ndjson", "--predicate", &predicate]);
    // In a group of its own, what is typed for the command does not reach it.
    command
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
}

fn start(
    plan: &Plan,
    task: &Task,
    particulars: &Particulars,
    stdio: [OwnedFd; 3],
    detached: bool,
) -> io::Result<Pid> {
    let profile = Profile::new(plan, particulars);
    check_loads(&profile)?;
    let mut command = under(&profile);
    let [input, output, error] = stdio;
    command.args(&task.argv).current_dir(&task.cwd);
    command
        .env_clear()
        .envs(&task.env)
        .stdin(input)
        .stdout(output)
        .stderr(error);
    if detached {
        command.process_group(0);
    }
    sys::process::spawn_unblocked(&mut command).map(|child| Pid::from_child(&child))
}

/// Says whether the sandbox had any process.
fn signal_all(tag: &str, signal: i32) -> bool {
    let [Ok(inside), Ok(outside)] =
        ["inside", "outside"].map(|end| CString::new(format!("{tag}.{end}")))
    else {
        return false;
    };
    let mut members = sys::process::all_pids();
    members.retain(|&pid| {
        sys::process::may_look_up(pid, &inside) && !sys::process::may_look_up(pid, &outside)
    });
    members.retain(|&pid| sys::signal::send(pid, signal).is_ok());
    !members.is_empty()
}

struct Attendant<'a> {
    first: Pid,
    tag: &'a str,
    supervisor: &'a Channel,
    /// Only a sibling has one. Its sandbox lasts until its last process ends.
    lifeline: Option<&'a OwnedFd>,
    time: Option<Limit>,
}

impl Attendant<'_> {
    fn attend(&mut self, signals: &Signals) -> io::Result<Exit> {
        let (started, mut timed_out, mut ended) = (Instant::now(), None::<Instant>, None);
        let mut sent_to_group: HashMap<i32, Instant> = HashMap::new();
        loop {
            let lifeline = self.lifeline.map_or(self.supervisor.as_fd(), AsFd::as_fd);
            let mut sources = [self.supervisor.as_fd(), lifeline, signals.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            retry_on_intr(|| poll(&mut sources, PERIOD.try_into().ok().as_ref()))?;
            let [has_order, is_cut, _] = sources.map(|source| !source.revents().is_empty());
            while let Some(arrival) = signals.take() {
                sent_to_group.insert(arrival.signal, Instant::now());
            }
            if let Some(limit) = self
                .time
                .take_if(|limit| started.elapsed().as_secs() >= limit.value)
            {
                signal_all(self.tag, libc::SIGTERM);
                signal_all(self.tag, libc::SIGCONT);
                let event =
                    Event::limit(&limit, "the command ran out of time, and was ended".into());
                self.supervisor.send(&Report::Event(Box::new(event)), &[])?;
                timed_out = Some(Instant::now());
            }
            if timed_out.is_some_and(|time| time.elapsed() >= GRACE) {
                return Ok(TIMED_OUT);
            }
            let was_running = ended.is_none();
            if was_running {
                ended = self
                    .reap()?
                    .map(|exit| timed_out.map_or(exit, |_| TIMED_OUT));
            }
            if let Some(exit) = ended {
                if self.lifeline.is_none() || !signal_all(self.tag, 0) {
                    return Ok(exit);
                } else if was_running {
                    self.supervisor.send(&Report::Outlived(exit), &[])?;
                }
            }
            let order = if has_order {
                self.supervisor.receive()?
            } else {
                None
            };
            match order {
                Some((Order::Signal(signal), _)) if ended.is_some() => {
                    _ = signal_all(self.tag, signal)
                }
                Some((Order::Signal(signal), _)) => {
                    let time = sent_to_group.remove(&signal);
                    self.deliver(
                        signal,
                        time.is_some_and(|time| time.elapsed() < SAME_SIGNAL),
                    );
                }
                Some((Order::Pause, _)) => {}
                None if has_order || is_cut && self.lifeline.is_some() => {
                    // It may not have entered its sandbox yet.
                    if ended.is_none() {
                        self.deliver(libc::SIGKILL, false);
                    }
                    return Ok(Exit::Signal(libc::SIGKILL));
                }
                None => {}
            }
        }
    }

    /// A signal that went to this process's whole group has reached the command, if that is in it.
    fn deliver(&self, signal: i32, went_to_group: bool) {
        let _ = match sys::group::visible_group(self.first.as_raw_pid()) {
            group if went_to_group && group == sys::group::visible_group(0) => Ok(()),
            Ok(Some(group)) if group == self.first => {
                sys::signal::send(-group.as_raw_pid(), signal)
            }
            _ => sys::signal::send(self.first.as_raw_pid(), signal),
        };
    }

    fn reap(&self) -> io::Result<Option<Exit>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let Some((_, status)) = rustix::process::waitpid(Some(self.first), options)? else {
            return Ok(None);
        };
        if let Some(signal) = status.stopping_signal() {
            self.supervisor.send(&Report::Stopped(signal), &[])?;
        }
        let code = status.exit_status().map(|code| Exit::Code(code as u8));
        Ok(code.or(status.terminating_signal().map(Exit::Signal)))
    }
}
