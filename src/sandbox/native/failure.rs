//! Why a sandbox could not be built, and what to do about it.

use std::fmt::Display;

use crate::protocol::broker::Failure;

pub const USER_NAMESPACES: &str = "Cordon needs unprivileged user namespaces. Check that the sysctls \
    user.max_user_namespaces and kernel.unprivileged_userns_clone are not 0. On Ubuntu 24.04 and later, give \
    Cordon an AppArmor profile with the `userns` right. In a container, allow `clone` and `unshare` with \
    CLONE_NEWUSER";
pub const FRESH_PROC: &str = "The kernel allows that only where no part of /proc is covered. In a container, \
    start it with `--security-opt systempaths=unconfined`";
pub const LANDLOCK: &str = "Cordon needs Linux 5.19 or later with Landlock. Add `landlock` to the `lsm=` boot \
    parameter, or in a container allow the landlock_* system calls";
pub const NOTIFICATION: &str = "Cordon needs Linux 5.19 or later with seccomp user notification, and no outer \
    sandbox that uses it already";
pub const PTRACE: &str = "The broker reads each call's arguments from its caller. Set the sysctl \
    kernel.yama.ptrace_scope to 2 or less, or in a container allow process_vm_readv and pidfd_getfd";

/// For a step that fails because of what the system lacks.
pub trait Needs<T> {
    fn needs(self, cause: &str, remedy: &str) -> Result<T, Failure>;
}

impl<T> Needs<T> for rustix::io::Result<T> {
    fn needs(self, cause: &str, remedy: &str) -> Result<T, Failure> {
        use rustix::io::Errno;
        self.map_err(|errno| match errno {
            // A shortage, which a confined process could bring about, is no reason to go without.
            Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE => {
                Failure::Setup(format!("{cause}: {errno}"))
            }
            _ => Failure::Unavailable {
                cause: format!("{cause}: {errno}"),
                remedy: remedy.to_owned(),
            },
        })
    }
}

/// For any other step.
pub trait Step<T> {
    fn step(self, doing: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, doing: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::Setup(format!("{doing}: {error}")))
    }
}
