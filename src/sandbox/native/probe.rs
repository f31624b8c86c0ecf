//! Tries what the broker needs of the kernel, before a backend is settled on.

use std::os::fd::{AsFd, AsRawFd};

use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;
use cordon_sys as sys;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::landlock::Abi;
use super::namespaces;
use crate::failure::{Needs, Step};
use crate::remedy::{LOOKUPS, NOTIFICATION, PTRACE};

pub const NO_LISTENER: &str = "cannot install a seccomp filter with a listener";
pub const NO_SIGHT: &str = "the broker could not look into the command";

/// For a broker that holds `CAP_SYS_PTRACE`. Only an outer filter or Yama's last level can stop
/// that one, so elsewhere the start is spared the fork.
pub fn broker() -> Result<Abi, Failure> {
    let abi = Abi::probe()?;
    let yama = std::fs::read("/proc/sys/kernel/yama/ptrace_scope");
    if sys::seccomp::is_filtered() || yama.is_ok_and(|level| level.starts_with(b"3")) {
        on_a_child(true)?;
    }
    sys::seccomp::check_flags().needs(NO_LISTENER, NOTIFICATION)?;
    Ok(abi)
}

/// Whether `pidfd_getfd` is let through. Docker's filter refuses it, whatever its arguments.
pub fn may_copy_descriptors() -> bool {
    let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
    own.is_ok_and(|own| {
        rustix::process::pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()).is_ok()
    })
}

/// Only a broker that `shares_the_host` can do without copies of its callers' descriptors.
pub fn broker_without_capabilities(shares_the_host: bool) -> Result<(), Failure> {
    Abi::probe()?;
    sys::process::withhold_inherited()
        .needs("cannot close inherited descriptors", "Allow close_range")?;
    let own = rustix::process::getpid().to_string();
    let is_own = std::fs::read_link("/proc/self").is_ok_and(|seen| seen == *own);
    let remedy = "Mount a /proc of this pid namespace";
    let proc = is_own.then_some(()).ok_or(Errno::NOENT);
    proc.needs("the broker could not find the command in /proc", remedy)?;
    // Root in a container has capabilities that its broker will not. The monitor needs them no more.
    namespaces::drop_privileges().step("dropping capabilities")?;
    on_a_child(!shares_the_host || may_copy_descriptors())
}

/// Has a child install a listener, and reaches that as the broker reaches descriptors.
fn on_a_child(copies: bool) -> Result<(), Failure> {
    static MARK: u8 = 1;
    super::locate("/".as_ref())
        .and_then(|root| rustix::fs::statx(root, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID))
        .needs("the broker could not look up a path", LOOKUPS)?;
    let (ours, theirs) = Channel::pair().step("making a socket pair")?;
    let ends = || rustix::net::shutdown(ours.as_fd(), rustix::net::Shutdown::Both);
    let child = sys::process::fork_to(|| {
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        let listener = rustix::thread::set_no_new_privs(true)
            .and_then(|()| sys::seccomp::install(&super::filter::allow_all()));
        let number = listener.as_ref().map(AsRawFd::as_raw_fd);
        let _ = theirs.send(&number.map_err(|errno| errno.raw_os_error()), &[]);
        let _ = theirs.receive::<()>();
    });
    let child = child.step("probing the kernel")?;
    drop(theirs);
    let look = |child: Pid, number| {
        if copies {
            let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
            rustix::process::pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?;
        } else {
            rustix::fs::open(
                format!("/proc/{child}/fd/{number}"),
                OFlags::PATH,
                Mode::empty(),
            )?;
        }
        sys::process::read_memory(child, std::ptr::from_ref(&MARK) as u64, &mut [0]).map(drop)
    };
    let outcome = match ours.receive::<Result<i32, i32>>() {
        Ok(Some((Ok(number), _))) => look(child, number).needs(NO_SIGHT, PTRACE),
        Ok(Some((Err(errno), _))) => {
            Err(Errno::from_raw_os_error(errno)).needs(NO_LISTENER, NOTIFICATION)
        }
        // An outer filter has killed it.
        _ => Err(Errno::PERM).needs(NO_LISTENER, NOTIFICATION),
    };
    let _ = ends();
    let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    outcome
}
