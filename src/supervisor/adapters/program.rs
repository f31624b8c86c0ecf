//! The agent's program: where it is, and which version, without starting it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_files::read_regular;
use cordon_policy::Effect;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::agent::{Agent, fixed};
use crate::context::{Context, make_folder};

/// Programs that run the one that their arguments name.
pub const LAUNCHERS: [&str; 7] = ["env", "npx", "bunx", "pnpx", "node", "bun", "timeout"];

/// What an adapter was written for.
pub struct Releases<'a, T> {
    pub title: &'a str,
    /// By their names on npm or PyPI.
    pub packages: &'a [T],
    /// Each stands for the versions that start so.
    pub versions: &'a [T],
}

pub struct Program {
    /// As the search path has it.
    pub found: PathBuf,
    pub real: PathBuf,
}

impl Program {
    pub fn find(name: &OsStr, context: &Context) -> Option<Self> {
        let path = context.variable("PATH").cloned().unwrap_or_default();
        let found = match Path::new(name).components().count() {
            1 => std::env::split_paths(&path)
                .map(|dir| context.cwd.join(dir).join(name))
                .find(|file| file.is_file())?,
            _ => context.cwd.join(name),
        };
        let real = found.canonicalize().ok()?;
        Some(Self { found, real })
    }

    /// From its package's manifest, or else from a folder that an installer has named after it.
    fn version(&self, packages: &[impl AsRef<str>]) -> Option<String> {
        let folders = || self.real.ancestors().skip(1).take(3);
        let mut of_packages = packages.iter().filter_map(|package| {
            let package = package.as_ref();
            let of_npm = folders().find_map(|folder| in_manifest(folder, package));
            of_npm.or_else(|| in_site_packages(folders().nth(1)?, package))
        });
        of_packages.next().or_else(|| {
            let names = self.real.iter().rev().take(4).filter_map(OsStr::to_str);
            let mut numbers = names.filter_map(|name| name.split('-').next());
            let is_version = |text: &&str| {
                let parts = text.split('.').map(|part| part.parse::<u32>().is_ok());
                parts.eq([true; 3])
            };
            // A folder above `bin` may be Python's or Node's.
            let is_runtimes = self.real.iter().any(|it| it == ".pyenv" || it == "python");
            numbers
                .find(is_version)
                .filter(|_| !is_runtimes)
                .map(str::to_owned)
        })
    }
}

fn in_manifest(folder: &Path, package: &str) -> Option<String> {
    let bytes = read_regular(&folder.join("package.json"), 1 << 20).ok()?;
    let manifest: Value = serde_json::from_slice(&bytes).ok()?;
    let version = manifest["version"].as_str()?;
    (manifest["name"].as_str()?.starts_with(package)).then(|| version.to_owned())
}

fn in_site_packages(prefix: &Path, package: &str) -> Option<String> {
    let start = format!("{}-", package.replace('-', "_"));
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let pythons = entries(prefix.join("lib"));
    let pythons = pythons.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"python"));
    let mut installed = pythons.flat_map(|it| entries(it.path().join("site-packages")));
    installed.find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some(
            name.strip_prefix(&start)?
                .strip_suffix(".dist-info")?
                .to_owned(),
        )
    })
}

impl Agent {
    /// Protects the program, which a project may have among its dependencies, and warns of a
    /// version that the adapter does not know.
    pub(crate) fn adopt(
        &mut self,
        program: Option<&Program>,
        releases: &Releases<impl AsRef<str>>,
        context: &Context,
    ) {
        if let Some(program) = program {
            let rule = fixed(Effect::DenyWrite, &program.real, "the agent's program");
            self.shared_rules.push(rule.clone());
            self.own_rules.push(rule);
        }
        let known = Vec::from_iter(releases.versions.iter().map(AsRef::as_ref));
        if known.is_empty() {
            return;
        }
        let (title, list) = (releases.title, known.join(", "));
        match program.and_then(|it| it.version(releases.packages)) {
            Some(version) => {
                let covers = |known: &&str| format!("{version}.").starts_with(&format!("{known}."));
                if !known.iter().any(covers) {
                    self.notices.push(format!(
                        "warning: this is {title} {version}, and its adapter knows {list}. It is confined all the same"
                    ));
                }
            }
            None => {
                let notice =
                    format!("the version of {title} is not known, and its adapter knows {list}");
                self.say_once(notice, context);
            }
        }
    }

    /// For what would be the same at every start in this workspace.
    pub(super) fn say_once(&mut self, notice: String, context: &Context) {
        let said = context.store().join("said");
        let name = hex::encode(&Sha256::digest(&notice)[..8]);
        if !said.join(&name).exists() {
            let _ = make_folder(&said).map(|()| fs::write(said.join(name), ""));
            self.notices.push(notice);
        }
    }
}
