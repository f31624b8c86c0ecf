//! A cgroup v2 for one sandbox, inside the cgroup that was delegated to Cordon.
//!
//! A cgroup that hands controllers to its children may hold no process itself. So Cordon must be
//! alone in its own, and moves to one child while the sandbox goes into another.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::Access;
use rustix::process::{Pid, getpid};

const MOUNT: &str = "/sys/fs/cgroup";
const SUPERVISOR: &str = "supervisor";
const SANDBOX: &str = "sandbox";

/// Dropping it leaves the delegated cgroup as it was found.
pub struct Cgroup {
    delegated: PathBuf,
    controllers: Vec<&'static str>,
}

impl Cgroup {
    /// Moves `init` under these limits. The error says why that cannot be done here.
    pub fn enclose(init: Pid, bytes: Option<u64>, threads: Option<u64>) -> anyhow::Result<Self> {
        let controllers = [bytes.and(Some("memory")), threads.and(Some("pids"))];
        let controllers: Vec<_> = controllers.into_iter().flatten().collect();
        let delegated = own_cgroup()
            .filter(|dir| is_delegated(dir, &controllers, &[getpid(), init]))
            .context("no cgroup v2 is delegated")?;
        let cgroup = Self {
            delegated,
            controllers,
        };
        let built = cgroup.build(init, bytes, threads);
        built.context("the delegated cgroup cannot be used")?;
        Ok(cgroup)
    }

    fn build(&self, init: Pid, bytes: Option<u64>, threads: Option<u64>) -> anyhow::Result<()> {
        let (ours, theirs) = (
            self.delegated.join(SUPERVISOR),
            self.delegated.join(SANDBOX),
        );
        fs::create_dir(&ours)?;
        fs::create_dir(&theirs)?;
        write(&ours, "cgroup.procs", getpid())?;
        write(&theirs, "cgroup.procs", init)?;
        self.hand_down('+')?;
        if let Some(bytes) = bytes {
            write(&theirs, "memory.max", bytes)?;
            // A build with one process missing is no use, and the broker could be that one.
            write(&theirs, "memory.oom.group", 1)?;
            if theirs.join("memory.swap.max").exists() {
                write(&theirs, "memory.swap.max", 0)?;
            }
        }
        threads.map_or(Ok(()), |threads| write(&theirs, "pids.max", threads))
    }

    fn hand_down(&self, sign: char) -> anyhow::Result<()> {
        let changes: Vec<_> = self
            .controllers
            .iter()
            .map(|name| format!("{sign}{name}"))
            .collect();
        write(&self.delegated, "cgroup.subtree_control", changes.join(" "))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.count("memory.events", "oom_kill") > 0
    }

    pub fn refused_forks(&self) -> u64 {
        self.count("pids.events", "max")
    }

    fn count(&self, file: &str, event: &str) -> u64 {
        let text = fs::read_to_string(self.delegated.join(SANDBOX).join(file)).unwrap_or_default();
        let mut lines = text.lines().filter_map(|line| line.split_once(' '));
        let found = lines.find(|(name, _)| *name == event);
        found.and_then(|(_, count)| count.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = self.hand_down('-');
        let _ = write(&self.delegated, "cgroup.procs", getpid());
        for child in [SUPERVISOR, SANDBOX] {
            let _ = fs::remove_dir(self.delegated.join(child));
        }
    }
}

fn own_cgroup() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = memberships
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))?;
    Some(Path::new(MOUNT).join(path))
}

/// Whether `dir` may be changed, has these controllers, and holds no process but ours.
fn is_delegated(dir: &Path, controllers: &[&str], ours: &[Pid]) -> bool {
    let words = |file| {
        let text = fs::read_to_string(dir.join(file)).unwrap_or_default();
        Vec::from_iter(text.split_whitespace().map(String::from))
    };
    let is_writable = |file| rustix::fs::access(dir.join(file), Access::WRITE_OK).is_ok();
    let offered = words("cgroup.controllers");
    let is_ours = |member: &String| ours.iter().any(|pid| pid.to_string() == *member);
    controllers
        .iter()
        .all(|wanted| offered.iter().any(|name| name == wanted))
        && [".", "cgroup.procs", "cgroup.subtree_control"]
            .into_iter()
            .all(is_writable)
        && words("cgroup.procs").iter().all(is_ours)
}

fn write(dir: &Path, file: &str, value: impl ToString) -> anyhow::Result<()> {
    fs::write(dir.join(file), value.to_string()).with_context(|| format!("writing {file}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_used_only_with_every_controller_and_no_strangers() {
        let dir = tempfile::tempdir().unwrap();
        let ours = [7, 8].map(|pid| Pid::from_raw(pid).unwrap());
        let usable = |offered, members| {
            write(dir.path(), "cgroup.controllers", offered).unwrap();
            write(dir.path(), "cgroup.procs", members).unwrap();
            write(dir.path(), "cgroup.subtree_control", "").unwrap();
            is_delegated(dir.path(), &["memory", "pids"], &ours)
        };
        assert!(usable("cpu memory pids\n", "7\n8\n"));
        assert!(!usable("cpu pids\n", "7\n8\n"));
        assert!(!usable("cpu memory pids\n", "7\n8\n78\n"));
    }
}
