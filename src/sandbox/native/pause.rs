//! Holds every process of the sandbox still while the user is asked something.
//!
//! `SIGSTOP` would not do: a program can have a timer send it `SIGCONT`, and a shell would report
//! its job as stopped. So a thread traces them all, and lets them go by exiting.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use cordon_broker::process_tree;
use cordon_protocol::Channel;
use rustix::net::{Shutdown, shutdown};

/// How long a thread may take to leave the processor.
const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(1);

/// While it lasts, its process must not `wait`, which would take the traced threads' signals.
pub struct Pause {
    line: Arc<Channel>,
    /// Gives its thread id.
    tracer: Option<JoinHandle<i32>>,
    ended: UnixStream,
}

impl Pause {
    /// `line` is the other end of a [`crate::Paused`].
    pub fn begin(line: OwnedFd) -> io::Result<Self> {
        let (line, (ended, alive)) = (Arc::new(Channel::from(line)), UnixStream::pair()?);
        let supervisor = Arc::clone(&line);
        let tracer = thread::Builder::new().spawn(move || {
            let _ = trace(&supervisor);
            drop(alive);
            rustix::thread::gettid().as_raw_pid()
        })?;
        Ok(Self {
            line,
            tracer: Some(tracer),
            ended,
        })
    }

    /// Has the supervisor take its question back, if `signal` is meant to end the command.
    pub fn yield_to(&self, signal: i32) {
        if [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&signal) {
            let _ = shutdown(&*self.line, Shutdown::Write);
        }
    }
}

/// Readable once the supervisor is done.
impl AsFd for Pause {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let _ = shutdown(&*self.line, Shutdown::Both);
        if let Some(Ok(tracer)) = self.tracer.take().map(JoinHandle::join) {
            // A thread is joined a moment before the kernel releases what it traced.
            while Path::new(&format!("/proc/self/task/{tracer}")).exists() {
                thread::sleep(GLANCE);
            }
        }
    }
}

fn trace(supervisor: &Channel) -> io::Result<()> {
    let mut seized = HashSet::new();
    supervisor.send(&seize_all(&mut seized), &[])?;
    while supervisor.receive::<()>()?.is_some() {
        let has_held = threads().all(|(thread, _)| seized.contains(&thread));
        supervisor.send(&has_held, &[])?;
    }
    Ok(())
}

/// A thread that is not running can start no other, so two quiet rounds have seen them all.
fn seize_all(seized: &mut HashSet<i32>) -> Result<(), String> {
    let (start, mut quiet_rounds) = (Instant::now(), 0);
    while quiet_rounds < 2 {
        quiet_rounds += 1;
        for (thread, state) in threads() {
            if !seized.contains(&thread) {
                quiet_rounds = 0;
                match cordon_sys::trace::seize(thread) {
                    Ok(()) => drop(seized.insert(thread)),
                    Err(_) if state_of(thread).is_none() => {}
                    Err(errno) => {
                        return Err(format!(
                            "process {thread} cannot be paused, as under a debugger: {errno}"
                        ));
                    }
                }
            } else if state == b'R' {
                quiet_rounds = 0;
            }
        }
        if start.elapsed() > PATIENCE && quiet_rounds == 0 {
            return Err("the command does not come to rest".to_owned());
        }
        thread::sleep(GLANCE);
    }
    Ok(())
}

/// Every living thread of the sandbox, with its state.
fn threads() -> impl Iterator<Item = (i32, u8)> {
    let processes = process_tree::members().into_iter();
    let lists = processes.flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")));
    lists.flatten().filter_map(|entry| {
        let thread = entry.ok()?.file_name().to_str()?.parse().ok()?;
        Some((thread, state_of(thread)?))
    })
}

fn state_of(thread: i32) -> Option<u8> {
    let stat = std::fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    // The thread chose its name, which may hold anything.
    let state = *stat.rsplit_str(")").next()?.trim_ascii_start().first()?;
    (!b"ZX".contains(&state)).then_some(state)
}
