//! The processes of a sandbox: all the others in its pid namespace or, where it has none, the
//! descendants of this process.

use std::collections::HashMap;

use bstr::ByteSlice;
use cordon_sys as sys;

fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

fn parent_of(pid: i32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The process chose its name, which may hold anything.
    let parent = stat.rsplit_str(")").next()?.fields().nth(1)?;
    parent.to_str().ok()?.parse().ok()
}

/// Whether the process or thread `pid` is the sandbox's. A pid outside the namespace reads as 0.
pub fn includes(pid: i32) -> bool {
    let own = own_pid();
    if own == 1 {
        return pid > 1;
    }
    let mut ancestors = std::iter::successors(parent_of(pid), |&pid| parent_of(pid));
    ancestors.any(|ancestor| ancestor == own)
}

pub fn members() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let own = own_pid();
    if own == 1 {
        return all.filter(|&pid| pid > 1).collect();
    }
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for (pid, parent) in all.filter_map(|pid| Some((pid, parent_of(pid)?))) {
        children.entry(parent).or_default().push(pid);
    }
    let mut members = children.remove(&own).unwrap_or_default();
    let mut next = 0;
    while let Some(&pid) = members.get(next) {
        members.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    members
}

pub fn signal_all(signal: i32) {
    // Anywhere but in a pid namespace of our own, -1 would be every process of the user's.
    let targets = if own_pid() == 1 { vec![-1] } else { members() };
    for target in targets {
        let _ = sys::signal::send(target, signal);
    }
}
