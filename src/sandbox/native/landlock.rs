//! The two Landlock domains: the broker's, and the command's inside it. Walls alone have one
//! where the kernel allows.
//!
//! Neither handles reads, which masks and the broker judge. Nesting also keeps the command from
//! tracing the broker, or anything else outside its own domain.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cordon_broker::Stdio;
use cordon_policy::{Backing, Effect, View};
use cordon_protocol::broker::Failure;
use cordon_sys as sys;
use landlock::{
    AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, FsWord};
use rustix::io::Errno;

use super::locate;
use super::survey::Survey;
use crate::Plan;
use crate::failure::{Needs, Step};
use crate::remedy::LANDLOCK;

const MAKE_AND_REMOVE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
const PIPEFS_MAGIC: FsWord = 0x5049_5045;

/// What this kernel's Landlock can do.
#[derive(Clone, Copy)]
pub struct Abi(i32);

impl Abi {
    /// Version 2 is the first that lets the broker move a file between directories.
    pub fn probe() -> Result<Self, Failure> {
        let version = sys::process::landlock_abi().and_then(|abi| {
            if abi < 2 {
                Err(Errno::OPNOTSUPP)
            } else {
                Ok(abi)
            }
        });
        version
            .map(Self)
            .needs("Landlock (ABI 2 or later) is not available", LANDLOCK)
    }

    pub fn scopes_signals(self) -> bool {
        self.0 >= 6
    }

    pub fn scopes_socket_paths(self) -> bool {
        self.0 >= 9
    }

    fn writing(self) -> BitFlags<AccessFs> {
        if self.0 >= 3 {
            AccessFs::WriteFile | AccessFs::Truncate
        } else {
            AccessFs::WriteFile.into()
        }
    }

    fn ruleset(self, is_commands: bool, shares_the_host: bool) -> Result<Domain, Failure> {
        let mut handled =
            self.writing() | MAKE_AND_REMOVE | AccessFs::MakeChar | AccessFs::MakeBlock;
        // The broker connects to the host's sockets that a rule grants.
        if is_commands && self.scopes_socket_paths() {
            handled |= AccessFs::ResolveUnix;
        }
        if is_commands && shares_the_host {
            handled |= AccessFs::Execute;
        }
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(handled);
        // A datagram reaches an abstract name with no `connect`.
        if is_commands && shares_the_host && self.scopes_socket_paths() {
            ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::AbstractUnixSocket));
        }
        // A second wall behind the filter: only the broker connects.
        if is_commands && shares_the_host && self.0 >= 4 {
            ruleset = ruleset.and_then(|ruleset| ruleset.handle_access(AccessNet::ConnectTcp));
        }
        if self.scopes_signals() {
            ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::Signal));
        }
        ruleset
            .and_then(Ruleset::create)
            .map(Domain)
            .step("making a Landlock ruleset")
    }
}

/// A ruleset that is ready to be entered.
pub struct Domain(RulesetCreated);

impl Domain {
    /// The broker may write wherever any rule could let the command.
    pub fn for_broker(abi: Abi, view: &View, writable: &[PathBuf]) -> Result<Self, Failure> {
        let mut domain = abi.ruleset(false, false)?;
        domain.grant_kernels_files(abi, view, false)?;
        let own = view
            .places()
            .iter()
            .filter(|place| place.backing != Backing::Kernel)
            .map(|place| place.path());
        for path in writable.iter().map(PathBuf::as_path).chain(own) {
            domain.grant_path(path, abi.writing() | MAKE_AND_REMOVE)?;
        }
        Ok(domain)
    }

    /// The command may open files for writing only where no rule can apply, and make sockets.
    pub fn for_command(abi: Abi, plan: &Plan, survey: &Survey) -> Result<Self, Failure> {
        let (view, shares_the_host) = (&plan.view, plan.backend.shares_the_host());
        let mut domain = abi.ruleset(true, shares_the_host)?;
        domain.grant_kernels_files(abi, view, shares_the_host)?;
        if shares_the_host {
            for path in crate::landlock::executable::trees(plan, survey) {
                domain.grant_path(&path, AccessFs::Execute.into())?;
            }
        }
        for path in &survey.writable {
            domain.grant_path(path, AccessFs::MakeSock.into())?;
        }
        for place in view
            .places()
            .iter()
            .filter(|place| place.backing != Backing::Kernel)
        {
            let opening = if place.is_plain {
                abi.writing() | AccessFs::MakeReg
            } else {
                BitFlags::empty()
            };
            domain.grant_path(place.path(), opening | AccessFs::MakeSock)?;
        }
        Ok(domain)
    }

    /// For walls alone, if the kernel has Landlock. A read-only mount does not keep a FIFO on it
    /// from being written.
    pub fn for_walls(view: &View) -> Result<Option<Self>, Failure> {
        let Ok(abi) = Abi::probe() else {
            return Ok(None);
        };
        let mut domain = Self::for_broker(abi, view, &[])?;
        let grants = view
            .files
            .rules()
            .filter(|rule| rule.effect == Effect::AllowWrite);
        // A rule that is spelt through a symlink has a twin with the real path.
        for (file, rule) in grants.filter_map(|rule| Some((locate(rule.base).ok()?, rule))) {
            match rule.base.symlink_metadata() {
                Ok(found) if found.is_dir() => domain.grant_changes(abi, file)?,
                _ => domain.grant(file, abi.writing())?,
            }
        }
        let stdio = Stdio::inspect().step("inspecting standard input and output")?;
        domain.grant_streams(abi, &stdio)?;
        Ok(Some(domain))
    }

    /// For the maker of an overlay that must open no file.
    pub fn reading_nothing() -> Result<Self, Failure> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute | WriteFile}))
            .and_then(Ruleset::create)
            .map(Self)
            .step("making a Landlock ruleset")
    }

    /// Grants every change beneath `dir`.
    pub fn grant_changes(&mut self, abi: Abi, dir: impl AsFd) -> Result<(), Failure> {
        self.grant(dir, abi.writing() | MAKE_AND_REMOVE)
    }

    /// Grants `rights` on `file`, or on all that lies beneath it.
    pub fn grant(&mut self, file: impl AsFd, rights: BitFlags<AccessFs>) -> Result<(), Failure> {
        (&mut self.0)
            .add_rule(PathBeneath::new(file, rights))
            .map(drop)
            .step("adding a Landlock rule")
    }

    /// Confines the calling thread, and sets its `no_new_privs`.
    pub fn enter(self) -> Result<(), Failure> {
        // With a hard requirement, anything short of full enforcement is an error.
        self.0
            .restrict_self()
            .map(drop)
            .step("entering a Landlock domain")
    }

    fn grant_kernels_files(
        &mut self,
        abi: Abi,
        view: &View,
        but_terminals: bool,
    ) -> Result<(), Failure> {
        for place in view
            .places()
            .iter()
            .filter(|place| place.backing == Backing::Kernel)
        {
            let is_terminals = ["/dev/pts", "/dev/ptmx"]
                .map(Path::new)
                .contains(&place.path());
            if view.write(place.path()).allowed && !(but_terminals && is_terminals) {
                self.grant_path(place.path(), abi.writing())?;
            }
        }
        Ok(())
    }

    /// Lets the command open again, as `/dev/stdout`, the files that it was given to write to.
    pub fn grant_streams(&mut self, abi: Abi, stdio: &Stdio) -> Result<(), Failure> {
        for stream in stdio.streams().iter().filter(|stream| stream.writable) {
            let is_in_a_tree = match stream.kind {
                FileType::CharacterDevice => true,
                FileType::RegularFile => {
                    rustix::fs::fstat(stream.fd).is_ok_and(|stat| stat.st_nlink > 0)
                }
                FileType::Fifo => {
                    rustix::fs::fstatfs(stream.fd).is_ok_and(|fs| fs.f_type != PIPEFS_MAGIC)
                }
                _ => false,
            };
            if is_in_a_tree {
                self.grant(stream.fd, abi.writing())?;
            }
        }
        Ok(())
    }

    fn grant_path(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), Failure> {
        match locate(path) {
            Ok(file) => self.grant(file, rights),
            // It lies under a mask, or this host has no such device, or only a link to it.
            Err(Errno::NOENT | Errno::ACCESS | Errno::LOOP) => Ok(()),
            Err(errno) => Err(errno).step("adding a Landlock rule"),
        }
    }
}
