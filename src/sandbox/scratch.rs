//! A session's folder on the host's disk, for the backends that cannot mount one of their own.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_policy::{Effect, FileRule, Pattern, Reads, Rule, Standing};

use super::{Plan, SUPPORT_DIR};

/// The command's temporary folder. The names are short, since a socket's path must be.
pub const TEMPORARY: &str = "t";
const SUPPORT: &str = "support";

/// It lies in Cordon's state, which every command is denied, and goes when this is dropped.
pub struct Scratch {
    dir: PathBuf,
    /// A lock, by which a later session knows that the folder is in use.
    _claim: File,
}

impl Scratch {
    /// Makes the folder, and removes those of sessions that were killed.
    pub fn new(state_dir: &Path) -> io::Result<Self> {
        let all = state_dir.join("tmp");
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&all)?;
        // Nobody may find a new folder before it is locked.
        let turn = File::open(&all)?;
        turn.lock()?;
        for other in fs::read_dir(&all)?.flatten().map(|entry| entry.path()) {
            if File::open(&other).is_ok_and(|other| other.try_lock().is_ok()) {
                remove(&other);
            }
        }
        let mut names = (std::process::id()..).map(|number| all.join(number.to_string()));
        let dir = names.find(|dir| !dir.exists()).unwrap_or_default();
        builder.create(dir.join(TEMPORARY))?;
        builder.create(dir.join(SUPPORT))?;
        let claim = File::open(&dir)?;
        claim.lock()?;
        Ok(Self { dir, _claim: claim })
    }

    /// Makes `plan` use this folder. It comes after the gateway has had its say.
    pub fn furnish(&self, plan: &mut Plan) -> io::Result<()> {
        if plan.backend.shares_the_host() {
            for overlay in &plan.overlays {
                if let Ok(name) = Path::new(&overlay.path).strip_prefix(SUPPORT_DIR) {
                    fs::write(self.dir.join(SUPPORT).join(name), &overlay.bytes)?;
                }
            }
        }
        plan.settle_in(&self.dir);
        Ok(())
    }
}

impl Plan {
    /// Puts what a mount would have given into the scratch folder `dir`.
    pub fn settle_in(&mut self, dir: &Path) {
        self.scratch = Some(dir.into());
        if !self.backend.shares_the_host() {
            return;
        }
        // With no masks, a read that was judged must not be left to the kernel.
        self.reads = Reads::Exact;
        let (temporary, support) = (dir.join(TEMPORARY), dir.join(SUPPORT));
        self.view.share_the_host(&temporary);
        for variable in ["TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"] {
            if variable == "TMPDIR" || self.env.contains_key(&OsString::from(variable)) {
                self.redirect(variable, &temporary);
            }
        }
        let rule = Rule::built_in("default", "the sandbox's own files");
        let files = &mut self.view.files;
        files.deny_too(Effect::DenyWrite, &support, rule.clone());
        files.add(FileRule {
            standing: Standing::Absolute,
            ..FileRule::new(Effect::AllowRead, Pattern::literal(&support), rule)
        });
        self.overlays
            .retain(|overlay| !Path::new(&overlay.path).starts_with(SUPPORT_DIR));
        self.replace_in_env(SUPPORT_DIR, support.as_os_str().as_bytes());
    }

    pub(super) fn replace_in_env(&mut self, old: &str, new: &[u8]) {
        for value in self.env.values_mut() {
            *value = OsString::from_vec(value.as_bytes().replace(old, new));
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.dir);
    }
}

/// No command is running in `dir`, but one may have left folders that their owner cannot empty.
fn remove(dir: &Path) {
    if fs::remove_dir_all(dir).is_ok() {
        return;
    }
    let mut folders = vec![dir.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(dir);
}
