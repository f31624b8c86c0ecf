//! The backend for hosts where only bubblewrap may make namespaces.
//!
//! Bubblewrap is told the native backend's mounts. It finds them by name, so the stage that it
//! starts checks each one before any command runs. That stage gets no capability: a host that
//! reserves namespaces for bubblewrap withholds those from its children.

mod find;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use find::find;

use super::failure::Step;
use super::native::layout::{self, Mount, Mounts, Source};
use super::native::locate;
use super::native::survey::Survey;
use super::plan::{Plan, TEMPORARY};
use cordon_broker::Inode;
use cordon_policy::Backing;
use cordon_protocol::broker::Failure;
use cordon_text::printable;

/// Bubblewrap takes no more.
const MOST_ARGUMENTS: usize = 9000;
const NAMESPACES: [&str; 8] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--as-pid-1",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];

/// What the stage must find at a path.
#[derive(Serialize, Deserialize)]
pub enum Expected {
    /// This file of the host's.
    Shown(OsString, Inode),
    /// Anything read-only but this file of the host's.
    Masked(OsString, Inode),
}

struct Line {
    command: Command,
    inherited: Vec<OwnedFd>,
    expected: Vec<Expected>,
}

/// The least that shows whether bubblewrap can build a sandbox.
pub fn for_probe(program: &OsStr) -> Result<(Command, Vec<OwnedFd>), Failure> {
    let line = Line::new(program, false).finish()?;
    Ok((line.command, line.inherited))
}

pub fn for_plan(
    program: &OsStr,
    plan: &Plan,
    survey: &Survey,
    stdio: &[OwnedFd],
) -> Result<(Command, Vec<OwnedFd>, Vec<Expected>), Failure> {
    let is_writable = |path: &Path| {
        plan.asks_for_folders || survey.writable.iter().any(|root| path.starts_with(root))
    };
    let mut line = Line::new(program, is_writable(Path::new("/")));
    for root in survey
        .writable
        .iter()
        .filter(|root| root.parent().is_some())
    {
        if !root.starts_with("/dev") {
            line.show(root, true);
        }
    }
    let terminal = stdio.iter().find(|fd| rustix::termios::isatty(fd));
    if let Some(Ok(name)) =
        terminal.map(|fd| std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())))
    {
        line.command
            .arg("--dev-bind-try")
            .arg(name)
            .arg("/dev/console");
    }
    let mounts = lay_out(plan, survey);
    let mut masks = vec![Path::new("/dev")];
    for (path, mount) in &mounts {
        match &mount.source {
            _ if ["/dev", "/proc"].map(Path::new).contains(&path.as_path()) => {}
            Source::Host => {
                line.show(path, is_writable(path));
                // What lies in a read-only part that shows through may be writable all the same.
                let inner = survey.writable.iter().filter(|root| root.starts_with(path));
                inner
                    .filter(|root| *root != path)
                    .for_each(|root| line.show(root, true));
            }
            Source::Temporary => line.temporary(path, plan),
            &Source::Hollow(mode) => {
                let has_children = mounts.range(path.clone()..).nth(1);
                let has_children = has_children.is_some_and(|(next, _)| next.starts_with(path));
                if line.mask(
                    path,
                    mount.is_directory,
                    if has_children { mode } else { 0 },
                ) {
                    masks.push(path);
                }
            }
            Source::Text(bytes) => line.text(path, bytes).step("preparing the stand-ins")?,
            Source::Symlink(target) => drop(line.command.arg("--symlink").args([target, path])),
            Source::Ready(_) | Source::Private(_) => {}
        }
    }
    for mask in masks {
        line.command.arg("--remount-ro").arg(mask);
    }
    let line = line.finish()?;
    Ok((line.command, line.inherited, line.expected))
}

fn lay_out<'a>(plan: &'a Plan, survey: &Survey) -> Mounts<'a> {
    let mut mounts = Mounts::new();
    let mut add = |path: &Path, source| mounts.insert(path.into(), Mount::directory(source));
    add(Path::new("/dev"), Source::Hollow(0o755));
    add(Path::new("/dev/shm"), Source::Host);
    for place in plan.view.places() {
        if place.backing == Backing::Temporary {
            add(place.path(), Source::Temporary);
        }
    }
    layout::add_edges(plan, survey, &mut mounts);
    mounts
}

impl Line {
    fn new(program: &OsStr, is_all_writable: bool) -> Self {
        let mut command = Command::new(program);
        let root = if is_all_writable {
            "--bind"
        } else {
            "--ro-bind"
        };
        command.args(NAMESPACES).args([root, "/", "/"]);
        command.args(["--dev", "/dev", "--proc", "/proc", "--chdir", "/"]);
        Self {
            command,
            inherited: Vec::new(),
            expected: Vec::new(),
        }
    }

    fn show(&mut self, path: &Path, is_writable: bool) {
        let Some(inode) = inode_at(path) else { return };
        let option = if is_writable { "--bind" } else { "--ro-bind" };
        self.command.arg(option).args([path, path]);
        // A later mount may cover it, and then it is that one which is checked.
        self.expect(path, Some(Expected::Shown(path.into(), inode)));
    }

    /// Says whether it made a tmpfs, which has yet to become read-only.
    fn mask(&mut self, path: &Path, is_directory: bool, mode: u32) -> bool {
        let Some(inode) = inode_at(path) else {
            return false;
        };
        match is_directory {
            true => self
                .command
                .args(["--perms", &format!("{mode:04o}"), "--tmpfs"]),
            // On a mount without devices, nobody can open it.
            false => self.command.args(["--ro-bind", "/dev/null"]),
        };
        self.command.arg(path);
        self.expect(path, Some(Expected::Masked(path.into(), inode)));
        is_directory
    }

    fn temporary(&mut self, path: &Path, plan: &Plan) {
        match plan.scratch.as_ref().filter(|_| path == Path::new("/tmp")) {
            Some(shared) => {
                let shared = Path::new(shared).join(TEMPORARY);
                self.command.arg("--bind").arg(shared)
            }
            None => {
                if let Some(limit) = &plan.limits.tmp_mib {
                    self.command.args(["--size", &limit.bytes().to_string()]);
                }
                self.command.args(["--perms", "1777", "--tmpfs"])
            }
        };
        self.command.arg(path);
        self.expect(path, None);
    }

    fn text(&mut self, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
        let mut file = File::from(rustix::fs::memfd_create(c"stand-in", MemfdFlags::empty())?);
        file.write_all(bytes).and_then(|()| file.rewind())?;
        let number = file.as_raw_fd().to_string();
        let mode = if bytes.starts_with(b"#!") {
            "0500"
        } else {
            "0400"
        };
        self.command
            .args(["--perms", mode, "--ro-bind-data", &number])
            .arg(path);
        self.inherited.push(file.into());
        self.expect(
            path,
            inode_at(path).map(|inode| Expected::Masked(path.into(), inode)),
        );
        Ok(())
    }

    fn expect(&mut self, path: &Path, what: Option<Expected>) {
        self.expected
            .retain(|earlier| !earlier.path().starts_with(path));
        self.expected.extend(what);
    }

    /// Cordon's binary may be hidden inside, so it is run by descriptor.
    fn finish(mut self) -> Result<Self, Failure> {
        let binary = rustix::fs::open(c"/proc/self/exe", OFlags::PATH, Mode::empty());
        let binary = binary.step("opening Cordon's binary")?;
        self.command
            .arg("--")
            .arg(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        self.inherited.push(binary);
        if self.command.get_args().len() + 2 > MOST_ARGUMENTS {
            return Err(Failure::Setup(
                "the read rules match more files than bubblewrap can mask; deny their folders instead".into(),
            ));
        }
        Ok(self)
    }
}

impl Expected {
    fn path(&self) -> &Path {
        let (Self::Shown(path, _) | Self::Masked(path, _)) = self;
        Path::new(path)
    }
}

fn inode_at(path: &Path) -> Option<Inode> {
    Some(Inode::of(&rustix::fs::fstat(locate(path).ok()?).ok()?))
}

/// Fails if a name led bubblewrap to another file than the one that was surveyed. Returns the
/// device that the stand-ins are on.
pub fn verify(expected: &[Expected], plan: &Plan) -> Result<u64, Failure> {
    for what in expected {
        let holds = locate(what.path()).and_then(|found| {
            let inode = Inode::of(&rustix::fs::fstat(&found)?);
            Ok(match what {
                Expected::Shown(_, host) => inode == *host,
                Expected::Masked(_, host) => {
                    let flags = rustix::fs::fstatvfs(&found)?.f_flag;
                    inode != *host && flags.contains(StatVfsMountFlags::RDONLY)
                }
            })
        });
        let checked = holds.and_then(|holds| holds.then_some(()).ok_or(Errno::STALE));
        checked.step(format_args!(
            "checking bubblewrap's mount on {}",
            printable(what.path())
        ))?;
    }
    let mut stand_ins = plan
        .stand_ins
        .iter()
        .map(|stand_in| PathBuf::from(&stand_in.path));
    let first = stand_ins.find_map(|path| rustix::fs::lstat(path).ok());
    Ok(first
        .filter(|_| !plan.backend.shares_the_host())
        .map_or(0, |stat| stat.st_dev))
}
