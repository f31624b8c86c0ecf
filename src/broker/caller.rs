//! Looking into the thread that made a call.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;
use cordon_sys::{self as sys, errno_of, signal::Ticker};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::host::descriptors;
use super::object::PATH_MAX;
use super::request::Request;
use super::umask::Adopted;

/// How long a blocked call may take to notice that its caller has a signal or is gone.
const PATIENCE: Duration = Duration::from_millis(20);
/// The kernel's own "restart the call if the handler has `SA_RESTART`, else `EINTR`".
const ERESTARTSYS: i32 = 512;

/// The text of a `/proc/PID/status` file.
pub struct Status(Vec<u8>);

impl Status {
    fn number(&self, field: &str, radix: u32) -> Result<u64> {
        // The first line holds a name that the process chose, with its newlines escaped.
        let mut lines = self.0.lines().skip(1);
        let value = lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"));
        let text = value.and_then(|value| value.trim().to_str().ok());
        text.and_then(|text| u64::from_str_radix(text, radix).ok())
            .ok_or(Errno::SRCH)
    }
}

impl Request<'_> {
    /// Fails if the caller is gone: what was read under its id may then be another thread's.
    pub fn check_waiting(&self) -> Result<()> {
        self.broker.listener.check_waiting(self.id)
    }

    pub fn read_bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 && sys::process::read_memory(self.thread, address, &mut bytes)? < length {
            return Err(Errno::FAULT);
        }
        Ok(bytes)
    }

    /// Reads a C string of fewer than [`PATH_MAX`] bytes.
    pub fn read_string(&self, address: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < PATH_MAX {
            let start = text.len();
            // Most paths are short, and a read that crosses into an unmapped page may fail whole.
            let next = address.wrapping_add(start as u64);
            let wanted = if start == 0 { 256 } else { PATH_MAX - start };
            text.resize(start + wanted.min(4096 - next as usize % 4096), 0);
            let count = sys::process::read_memory(self.thread, next, &mut text[start..])?;
            text.truncate(start + count);
            match text[start..].find_byte(0) {
                Some(end) => {
                    text.truncate(start + end);
                    return Ok(text);
                }
                None if count == 0 => return Err(Errno::FAULT),
                None => {}
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// A copy of one of the caller's descriptors, sharing its open file. Where none can be copied,
    /// this only finds the file.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        if number < 0 {
            return Err(Errno::BADF);
        } else if self.fresh_sockets().is_some() {
            return descriptors::locate(self, number);
        }
        // Before Linux 6.9 only a whole process has a pidfd.
        let open = || {
            let flags = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
            pidfd_open(self.thread, flags)
                .or_else(|_| pidfd_open(self.process()?, PidfdFlags::empty()))
        };
        let copy = |pidfd: &OwnedFd| pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty());
        self.worker.pidfds.with(self.thread, open, copy)
    }

    /// The directory that a relative path starts from.
    pub fn directory(&self, number: i32) -> Result<OwnedFd> {
        if number != libc::AT_FDCWD {
            return self.descriptor(number);
        }
        rustix::fs::openat(
            &self.broker.proc,
            format!("{}/cwd", self.thread),
            OFlags::PATH,
            Mode::empty(),
        )
    }

    /// The path that the kernel gives for that directory.
    pub fn directory_path(&self, number: i32) -> Result<PathBuf> {
        let link = match number {
            libc::AT_FDCWD => format!("{}/cwd", self.thread),
            _ => format!("{}/fd/{number}", self.thread),
        };
        let target = rustix::fs::readlinkat(&self.broker.proc, link, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Makes the caller's umask this thread's. The kernel applies it, unless a default ACL
    /// overrides it.
    pub fn adopt_umask(&self) -> Result<Adopted> {
        // The field is in the second line, and a name has at most 64 bytes.
        let read = |status: &OwnedFd| {
            let mut start = vec![0; 128];
            let count = rustix::io::pread(status, &mut start, 0)?;
            start.truncate(count);
            Status(start).number("Umask", 8)
        };
        let open = || self.open_proc(self.thread, "status");
        let mask = self.worker.statuses.with(self.thread, open, read)?;
        Ok(self.worker.umask.set(Mode::from_bits_retain(mask as u32)))
    }

    /// The process that the calling thread belongs to.
    pub fn process(&self) -> Result<Pid> {
        Pid::from_raw(self.status()?.number("Tgid", 10)? as i32).ok_or(Errno::SRCH)
    }

    /// That process's pid in the sandbox and its name, for the log.
    pub fn identity(&self) -> (u32, Option<String>) {
        let process = self.process().unwrap_or(self.thread);
        let name = self.read_proc(process, "comm").ok();
        let name = name
            .map(|name| String::from_utf8_lossy(name.trim_end_with(|c| c == '\n')).into_owned());
        (process.as_raw_pid() as u32, name)
    }

    /// Runs a call that may wait for another process, such as opening a FIFO. Other callers are
    /// served meanwhile, and a signal for the caller interrupts it as it would the real call.
    pub fn blocking<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let _ticker = Ticker::start(PATIENCE)?;
        self.worker.step_aside(|| {
            loop {
                match attempt() {
                    Err(Errno::INTR) if self.check_waiting().is_err() => break Err(Errno::SRCH),
                    Err(Errno::INTR) if self.has_signal() => {
                        break Err(Errno::from_raw_os_error(ERESTARTSYS));
                    }
                    Err(Errno::INTR) => {}
                    result => break result,
                }
            }
        })
    }

    /// Whether the calling thread will handle a signal as soon as its call returns. Only then may
    /// it be told to restart the call, so a signal that a sibling thread could take does not count.
    fn has_signal(&self) -> bool {
        let pending = |status: Status| {
            let is_first = status.number("Tgid", 10)? == self.thread.as_raw_pid() as u64;
            let is_alone = is_first && status.number("Threads", 10)? == 1;
            let shared = if is_alone {
                status.number("ShdPnd", 16)?
            } else {
                0
            };
            Ok((status.number("SigPnd", 16)? | shared) & !status.number("SigBlk", 16)?)
        };
        self.status()
            .and_then(pending)
            .is_ok_and(|signals| signals != 0)
    }

    /// One of the numbers that follow the name and state in the caller's `stat` file, from 0.
    pub fn stat_field(&self, index: usize) -> Result<u64> {
        let stat = self.read_proc(self.thread, "stat")?;
        let after_name = stat.rsplit_str(")").next().unwrap_or_default();
        let field = after_name
            .fields()
            .nth(index + 1)
            .and_then(|field| field.to_str().ok());
        field
            .and_then(|field| field.parse().ok())
            .ok_or(Errno::SRCH)
    }

    fn status(&self) -> Result<Status> {
        self.read_proc(self.thread, "status").map(Status)
    }

    fn open_proc(&self, pid: Pid, file: &str) -> Result<OwnedFd> {
        rustix::fs::openat(
            &self.broker.proc,
            format!("{pid}/{file}"),
            OFlags::RDONLY,
            Mode::empty(),
        )
    }

    fn read_proc(&self, pid: Pid, file: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(2048);
        let mut file = std::fs::File::from(self.open_proc(pid, file)?);
        file.read_to_end(&mut bytes)
            .map_err(|error| errno_of(&error))?;
        Ok(bytes)
    }
}
