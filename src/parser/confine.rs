//! What the helper gives up before it reads anything. It needs no namespace and no privilege, so it
//! works inside a sandbox too.

pub use platform::enter;

#[cfg(target_os = "linux")]
mod platform {
    use std::io;

    use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
        SeccompFilter, SeccompRule,
    };

    /// Parsers recurse. The kernel leaves at least 128 MiB free below the first thread's stack.
    const STACK: u64 = 64 << 20;
    /// Address space for the stack, the program and its libraries.
    const OVERHEAD: u64 = STACK + (128 << 20);

    pub struct Confined {
        most_address_space: u64,
    }

    pub fn enter(most_memory: usize) -> io::Result<Confined> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        rustix::thread::set_name(c"cordon-parser")?;
        cap(Resource::Stack, STACK)?;
        let most_address_space = cap(Resource::As, most_memory as u64 + OVERHEAD)?;
        // This also sets `no_new_privs`.
        seccompiler::apply_filter(&filter().map_err(io::Error::other)?)
            .map_err(io::Error::other)?;
        Ok(Confined { most_address_space })
    }

    impl Confined {
        /// A helper that was taken over can undo this, as far as the limit given to [`enter`].
        pub fn limit_memory(&self, memory: usize) -> io::Result<()> {
            let limit = Rlimit {
                current: Some(self.most_address_space.min(memory as u64 + OVERHEAD)),
                maximum: Some(self.most_address_space),
            };
            Ok(process::setrlimit(Resource::As, limit)?)
        }
    }

    /// Sets a limit for good, to `wanted` or as near as is allowed, and returns it.
    fn cap(resource: Resource, wanted: u64) -> io::Result<u64> {
        let value = wanted.min(process::getrlimit(resource).maximum.unwrap_or(wanted));
        let (current, maximum) = (Some(value), Some(value));
        process::setrlimit(resource, Rlimit { current, maximum })?;
        Ok(value)
    }

    fn filter() -> Result<BpfProgram, BackendError> {
        let argument = |index, comparison, value| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
        };
        let not_executable = argument(2, SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64), 0)?;
        let not_executable = vec![SeccompRule::new(vec![not_executable])?];
        let own_address_space = vec![SeccompRule::new(vec![
            argument(0, SeccompCmpOp::Eq, 0)?,
            argument(1, SeccompCmpOp::Eq, Resource::As as u64)?,
        ])?];
        let allowed = [
            // The channel is the only descriptor.
            (libc::SYS_read, vec![]),
            (libc::SYS_write, vec![]),
            // The allocator.
            (libc::SYS_brk, vec![]),
            (libc::SYS_mmap, not_executable.clone()),
            (libc::SYS_mprotect, not_executable),
            (libc::SYS_mremap, vec![]),
            (libc::SYS_munmap, vec![]),
            (libc::SYS_prlimit64, own_address_space),
            // The seeds of hash tables.
            (libc::SYS_getrandom, vec![]),
            (libc::SYS_exit_group, vec![]),
        ];
        // Refused and not fatal, because C libraries try calls that they can do without.
        let refuse = SeccompAction::Errno(libc::EPERM as u32);
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(allowed.into(), refuse, SeccompAction::Allow, architecture)?.try_into()
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use std::io;
    use std::os::unix::process::parent_id;
    use std::time::Duration;

    pub struct Confined;

    pub fn enter(_most_memory: usize) -> io::Result<Confined> {
        // No signal tells of a parent's death.
        let parent = parent_id();
        std::thread::Builder::new().spawn(move || {
            while parent_id() == parent {
                std::thread::sleep(Duration::from_secs(1));
            }
            std::process::exit(1)
        })?;
        cordon_sys::helper::allow_only_computation().map(|()| Confined)
    }

    impl Confined {
        /// macOS has no limit on memory that can be relied on. The limit on time bounds it.
        pub fn limit_memory(&self, _memory: usize) -> io::Result<()> {
            Ok(())
        }
    }
}
