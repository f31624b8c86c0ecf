//! Puts programs where a world's user can run them.
//!
//! Under root, the checkout and the Rust toolchain may lie in a home that nobody else can enter.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::World;
use super::world::other_user;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

impl World {
    /// Compiles a C program, and returns its path. It is on `PATH` under this name.
    #[track_caller]
    pub fn compile_c(&self, name: &str, source: &str) -> PathBuf {
        let program = self.bin.join(name);
        let flags = ["-D_GNU_SOURCE", "-Wall", "-pthread", "-xc", "-", "-o"];
        let gcc = self.command("gcc").args(flags).arg(&program);
        gcc.stdin(source).run().ok();
        program
    }

    /// Puts `sshd` and `rsyslogd` on `PATH`, if `ci/setup` has unpacked them. Else the machine's serve.
    pub fn add_servers(&self) {
        let (unpacked, root) = (installed("servers"), self.root.join("servers"));
        if !unpacked.is_dir() || root.exists() {
            return;
        }
        share(&unpacked, &root);
        let (root, machine) = (root.display(), env::consts::ARCH);
        let libraries = format!("{root}/usr/lib/{machine}-linux-gnu");
        // Newer versions of OpenSSH have these programs besides.
        let parts = [("Session", "session"), ("Auth", "auth")].map(|(option, name)| {
            let path = format!("{root}/usr/lib/openssh/sshd-{name}");
            Path::new(&path)
                .exists()
                .then(|| format!(" -o Sshd{option}Path={path}"))
        });
        let parts: String = parts.into_iter().flatten().collect();
        let modules = format!(" -M {libraries}/rsyslog");
        for (name, options) in [("sshd", parts), ("rsyslogd", modules)] {
            let script = format!(
                "#!/bin/sh\nLD_LIBRARY_PATH={libraries}:{root}/lib/{machine}-linux-gnu \
                 exec {root}/usr/sbin/{name}{options} \"$@\"\n"
            );
            self.write_executable(self.bin.join(name), script);
        }
    }

    /// Puts an installed file or tree at `name` in the world's root.
    pub fn share(&self, from: &Path, name: &str) {
        assert!(from.exists(), "{from:?} is missing");
        share(from, &self.root.join(name));
    }

    /// Puts the `cargo` and `rustc` that built the suite on `PATH`.
    pub fn add_rust(&self) {
        let rustc = Command::new("rustc").args(["--print", "sysroot"]).output();
        let sysroot = String::from_utf8(rustc.unwrap().stdout).unwrap();
        let mut sysroot = PathBuf::from(sysroot.trim_end());
        if !is_reachable(&sysroot) {
            let copy = self.mkdir(self.root.join("rust"));
            for part in ["bin", "lib"] {
                share(&sysroot.join(part), &copy.join(part));
            }
            sysroot = copy;
        }
        for tool in ["cargo", "rustc"] {
            symlink(sysroot.join("bin").join(tool), self.bin.join(tool)).unwrap();
        }
    }
}

/// The `cordon` under test, beside which its other programs lie. `ci/test --release` names the folder.
pub fn cordon_under_test() -> PathBuf {
    let built = || env!("CARGO_BIN_EXE_cordon").into();
    env::var_os("CORDON_TEST_PROGRAMS").map_or_else(built, |dir| Path::new(&dir).join("cordon"))
}

/// Where `ci/setup` puts what it installs for the user.
pub fn installed(name: &str) -> PathBuf {
    let usual = || PathBuf::from(env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(usual, PathBuf::from);
    cache.join("cordon-ci").join(name)
}

/// The world's own programs, the system's, and what else of ours the user can reach.
pub(super) fn search_path(bin: &Path) -> OsString {
    let ours = env::var_os("PATH").unwrap_or_default();
    let ours = env::split_paths(&ours).filter(|dir| dir.is_absolute() && is_reachable(dir));
    let system = env::split_paths(SYSTEM_PATH);
    env::join_paths([bin.to_owned()].into_iter().chain(system).chain(ours)).unwrap()
}

/// Links a file or a tree, or copies it where links would not do.
pub(super) fn share(from: &Path, to: &Path) {
    let succeeds = |command: &mut Command| command.output().unwrap().status.success();
    if is_open_to_user(from) && succeeds(Command::new("cp").arg("-al").args([from, to])) {
        return;
    }
    let _ = fs::remove_dir_all(to);
    assert!(succeeds(Command::new("cp").arg("-a").args([from, to])));
    assert!(succeeds(Command::new("chmod").args(["-R", "a+rX"]).arg(to)));
}

fn is_reachable(path: &Path) -> bool {
    path.ancestors().all(is_open_to_user)
}

fn is_open_to_user(path: &Path) -> bool {
    let is_open = |file: fs::Metadata| other_user().is_none() || file.mode() & 0o001 != 0;
    path.metadata().is_ok_and(is_open)
}
