//! What to do about each thing that a system can lack.

use std::fs;

use cordon_text::printable;

pub const FRESH_PROC: &str = "The kernel allows that only where no part of /proc is covered. In a container, \
    start it with `--security-opt systempaths=unconfined`";
pub const MOUNT_CALLS: &str = "Cordon needs Linux 5.12 or later, and in a container the calls fsopen, open_tree, \
    move_mount and mount_setattr";
pub const LANDLOCK: &str = "Cordon needs Linux 5.19 or later with Landlock. Add `landlock` to the `lsm=` boot \
    parameter, or in a container allow the landlock_* system calls";
pub const NOTIFICATION: &str = "Cordon needs Linux 5.19 or later with seccomp user notification, and no outer \
    sandbox that uses it already. On WSL2 with mirrored networking, set networkingMode=nat in .wslconfig";
pub const PTRACE: &str = "The broker reads each call's arguments from its caller. Set the sysctl \
    kernel.yama.ptrace_scope to 1 or less (2 will do for the native backend). In a container allow \
    process_vm_readv and, for any backend but landlock, pidfd_getfd";
pub const LOOKUPS: &str =
    "In a container allow the calls openat2 and statx, as Docker's own profile does";
pub const BUBBLEWRAP: &str = "Install the package bubblewrap, and on Ubuntu 24.04 or later enable the AppArmor \
    profile bwrap-userns-restrict";
pub const WSL1: &str = "WSL1 has no Linux kernel, so it can confine nothing. In Windows, run \
    `wsl --set-version DISTRIBUTION 2`";
pub const NESTED: &str = "Sandboxes do not nest. Run Cordon outside the other sandbox; `cordon supervise` \
    gives each of an agent's commands a sandbox of its own";

const USER_NAMESPACES: &str = "Cordon needs unprivileged user namespaces. Check that the sysctls \
    user.max_user_namespaces and kernel.unprivileged_userns_clone are not 0. In a container, allow `clone` and \
    `unshare` with CLONE_NEWUSER";

/// The profile that lets Cordon alone make user namespaces where AppArmor restricts them.
pub const APPARMOR_PROFILE: &str = include_str!("../../sandbox-profiles/apparmor/cordon");

fn sysctl(name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    Some(text.ok()?.trim().to_owned())
}

/// Names the very switch that is off, where the system shows one.
pub fn user_namespaces() -> String {
    for (name, value) in [
        ("user.max_user_namespaces", 10_000),
        ("kernel.unprivileged_userns_clone", 1),
    ] {
        if sysctl(name).as_deref() == Some("0") {
            return format!("Allow user namespaces: `sudo sysctl -w {name}={value}`");
        }
    }
    if sysctl("kernel.apparmor_restrict_unprivileged_userns").as_deref() != Some("1") {
        return USER_NAMESPACES.to_owned();
    }
    let binary = std::env::current_exe().unwrap_or_default();
    let is_covered = ["/usr/bin/cordon", "/usr/local/bin/cordon"].map(std::path::Path::new);
    let install = match is_covered.contains(&binary.as_path()) {
        true => String::new(),
        false => {
            let agent = Some(binary.with_file_name("cordon-agent")).filter(|agent| agent.exists());
            let install = |path: &std::path::Path, name| {
                let path = printable(path).replace('\'', r"'\''");
                format!("sudo install -m 755 '{path}' /usr/local/bin/{name} && ")
            };
            install(&binary, "cordon")
                + &agent.map_or_else(String::new, |agent| install(&agent, "cordon-agent"))
        }
    };
    format!(
        "AppArmor restricts user namespaces here. Allow them to a root-owned Cordon alone: `{install}cordon doctor \
         --apparmor-profile | sudo tee /etc/apparmor.d/cordon && sudo apparmor_parser -r /etc/apparmor.d/cordon`"
    )
}

/// WSL1 calls itself Linux 4.4.0-BUILD-Microsoft. This only words a refusal that probes have earned.
pub fn is_wsl1() -> bool {
    sysctl("kernel.osrelease").is_some_and(|release| release.ends_with("-Microsoft"))
}
