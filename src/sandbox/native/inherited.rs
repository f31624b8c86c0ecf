//! What the command inherits from the user, by way of the sandbox's first process.

use std::os::fd::{AsRawFd, OwnedFd};

use cordon_broker::{Inode, Stdio};
use cordon_protocol::broker::Failure;
use cordon_sys as sys;
use rustix::fs::{FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::failure::Step;

/// Makes these this process's standard input, output and error.
///
/// A directory would lead past the masks, and a socket that can still choose its peer would lead
/// past the gateway.
pub fn take_up([input, output, error]: [OwnedFd; 3]) -> Result<Stdio, Failure> {
    rustix::stdio::dup2_stdin(input)
        .and(rustix::stdio::dup2_stdout(output))
        .and(rustix::stdio::dup2_stderr(error))
        .step("taking up standard input and output")?;
    let stdio = Stdio::inspect().step("inspecting standard input and output")?;
    for (stream, name) in stdio.streams().iter().zip(["input", "output", "error"]) {
        let is_like_a_pipe = || {
            sockopt::socket_domain(stream.fd) == Ok(AddressFamily::UNIX)
                && sockopt::socket_type(stream.fd).is_ok_and(|kind| kind != SocketType::DGRAM)
                && rustix::net::getpeername(stream.fd).is_ok()
        };
        let what = match stream.kind {
            FileType::Directory => "a directory",
            FileType::Socket if !is_like_a_pipe() => "a socket on the host's network",
            _ => continue,
        };
        return Err(Failure::Setup(format!(
            "standard {name} is {what}, which would lead out of it; use a pipe or a file"
        )));
    }
    Ok(stdio)
}

/// A file that is standard input lies on the host's mount, where `/dev/stdin` would open it for
/// writing. This opens it again on the sandbox's.
pub fn reopen_input() -> Result<(), Failure> {
    let input = rustix::stdio::stdin();
    let reopen = || {
        let stat = rustix::fs::fstat(input)?;
        let is_named_file =
            FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile && stat.st_nlink > 0;
        if !is_named_file || rustix::fs::fcntl_getfl(input)? & OFlags::ACCMODE != OFlags::RDONLY {
            return Ok(());
        }
        let path =
            rustix::fs::readlink(format!("/proc/self/fd/{}", input.as_raw_fd()), Vec::new())?;
        let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        if Inode::of(&rustix::fs::fstat(&file)?) != Inode::of(&stat) {
            return Err(Errno::NOENT);
        }
        rustix::fs::seek(&file, SeekFrom::Start(rustix::fs::tell(input)?))?;
        rustix::stdio::dup2_stdin(file)
    };
    reopen().step("standard input is a file that the sandbox does not show; use a pipe")
}

/// The broker needs no umask and many descriptors. Returns the user's umask.
pub fn set_aside() -> Mode {
    let _ = limit_open_files(None);
    rustix::process::umask(Mode::empty())
}

pub fn restore(umask: Mode, open_files: Option<u64>) -> rustix::io::Result<()> {
    rustix::process::umask(umask);
    sys::signal::unblock_all();
    limit_open_files(open_files)
}

/// `None` is as many as the hard limit allows.
fn limit_open_files(most: Option<u64>) -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = most.into_iter().chain(maximum).min();
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
}
