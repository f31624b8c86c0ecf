//! Reads git's files as the user's own git would: with their home, their configuration, and their
//! variables. The parsing is done by the confined helper.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::{read_regular, resolve};
use cordon_parser::{Failure, Format, Parser};
use cordon_policy::Environment;
use uzers::os::unix::UserExt;

use super::config::{Entry, MAX_SIZE};
use super::content::{self, ControlFile, Line, Meaning, Source};
use super::index::{self, Summary};
use super::keys::Danger;
use super::layout::{GitDir, is_missing};
use super::names::Syntax;

#[derive(Clone)]
pub struct HostGit {
    pub parser: Parser,
    /// A real path.
    pub home: PathBuf,
    /// The files that configure git for all of the user's repositories.
    files: Vec<PathBuf>,
    /// Where git may be installed.
    prefixes: Vec<PathBuf>,
    /// What the variables configure.
    overrides: Vec<Line>,
}

impl std::fmt::Debug for HostGit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGit").finish_non_exhaustive()
    }
}

/// A file, by the path that git would open, and its lines of note.
pub type Inspected = (PathBuf, Vec<Line>);

impl HostGit {
    pub fn new(home: &Path, env: &Environment) -> Self {
        let variable = |name: &str| env.get(OsStr::new(name)).filter(|value| !value.is_empty());
        let on_path = variable("PATH").into_iter().flat_map(std::env::split_paths);
        let gits = on_path
            .map(|dir| dir.join("git"))
            .filter(|git| git.is_absolute());
        let prefixes = gits
            .filter(|git| git.is_file())
            .map(|git| resolve(&git.with_file_name("..")));
        let mut prefixes: Vec<_> = prefixes.chain(["/usr".into()]).collect();
        prefixes.sort();
        prefixes.dedup();

        let mut files = vec![
            PathBuf::from("/etc/gitconfig"),
            home.join(".config/git/config"),
            home.join(".gitconfig"),
        ];
        files.extend(prefixes.iter().map(|prefix| prefix.join("etc/gitconfig")));
        files.extend(variable("XDG_CONFIG_HOME").map(|dir| Path::new(dir).join("git/config")));
        let chosen = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].map(variable);
        files.extend(chosen.into_iter().flatten().map(PathBuf::from));
        files.retain(|file| file.is_absolute());

        let numbered = (0..).map_while(|number| {
            let key = variable(&format!("GIT_CONFIG_KEY_{number}"))?.as_bytes();
            Some((key, variable(&format!("GIT_CONFIG_VALUE_{number}"))))
        });
        let template = (&b"init.templatedir"[..], variable("GIT_TEMPLATE_DIR"));
        let entries = numbered.chain([template]);
        let entries = entries.filter_map(|(key, value)| Some(Entry::new(key, value?.as_bytes())));
        Self {
            parser: Parser::confined(),
            home: home.to_owned(),
            files,
            prefixes,
            overrides: content::in_entries(&entries.collect::<Vec<_>>()),
        }
    }

    /// The configuration that holds in every repository. That of the variables has an empty path.
    pub fn user_config(&self) -> io::Result<Vec<Inspected>> {
        let mut files = self.files.clone();
        files.extend(self.included(Path::new(""), &self.overrides));
        files.retain(|file| file.is_absolute());
        let mut all = self.config(files)?;
        all.push((PathBuf::new(), self.overrides.clone()));
        Ok(all)
    }

    /// These configuration files and all that they include, whether or not they exist.
    pub fn config(&self, files: impl Into<Vec<PathBuf>>) -> io::Result<Vec<Inspected>> {
        let (mut waiting, mut seen, mut all) = (files.into(), HashSet::new(), Vec::new());
        while let Some(file) = waiting.pop() {
            // A relative include starts from where the link is, and not from its target.
            let dir = resolve(&file.with_file_name(""));
            if seen.insert(dir.join(file.file_name().unwrap_or_default())) {
                let mut lines = self.inspect(Syntax::Config, &file)?;
                waiting.extend(self.included(&dir, &lines));
                let unknown = lines.iter().find(|line| {
                    matches!(&line.meaning, Meaning::Source(_, path) if self.expand(path).is_empty())
                });
                let why =
                    unknown.map(|line| format!("{} names the home of an unknown user", line.text));
                lines.extend(why.map(|why| Line::danger(why.as_bytes(), Danger::Unreadable, &why)));
                all.push((file, lines));
            }
        }
        Ok(all)
    }

    fn included(&self, dir: &Path, lines: &[Line]) -> Vec<PathBuf> {
        let paths = self
            .sources(lines)
            .filter(|(source, _)| *source == Source::Include);
        paths.map(|(_, path)| dir.join(path)).collect()
    }

    /// The paths that these lines have git take orders from. They may be relative.
    pub fn sources<'a>(
        &'a self,
        lines: &'a [Line],
    ) -> impl Iterator<Item = (Source, PathBuf)> + 'a {
        let named = lines.iter().filter_map(|line| match &line.meaning {
            Meaning::Source(source, path) => Some((*source, path)),
            _ => None,
        });
        named.flat_map(|(source, path)| {
            self.expand(path)
                .into_iter()
                .map(move |path| (source, path))
        })
    }

    /// Each path that some version of git takes this value for. None, if that cannot be told.
    fn expand(&self, value: &OsStr) -> Vec<PathBuf> {
        let value = value.as_bytes();
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let under =
            |dir: &Path, rest: &[u8]| path(&[dir.as_os_str().as_bytes(), b"/", rest].concat());
        let mut paths = if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
            self.prefixes
                .iter()
                .map(|prefix| prefix.join(path(rest)))
                .collect()
        } else if let Some(rest) = value.strip_prefix(b"~") {
            let (name, rest) = rest.split_once_str("/").unwrap_or((rest, b""));
            let home = match name {
                [] => Some(self.home.clone()),
                _ => uzers::get_user_by_name(OsStr::from_bytes(name))
                    .map(|user| user.home_dir().into()),
            };
            Vec::from_iter(home.map(|home| under(&home, rest)))
        } else {
            vec![path(value)]
        };
        if let Some(rest) = value
            .strip_prefix(b":(optional)")
            .filter(|rest| !rest.starts_with(b":("))
        {
            paths.extend(self.expand(OsStr::from_bytes(rest)));
        }
        // Before 2.45, git read all white space within a value as spaces.
        if value.contains(&b'\t') || value.contains(&b'\r') {
            let spaced = value.replace("\t", " ").replace("\r", " ");
            paths.extend(self.expand(OsStr::from_bytes(&spaced)));
        }
        paths
    }

    /// The lines of note in a file, through any link. A missing file has none, and one that cannot
    /// be read has one that says so. Fails only if there is no helper.
    pub fn inspect(&self, syntax: Syntax, file: &Path) -> io::Result<Vec<Line>> {
        let danger = |danger, why: &str| Ok(vec![Line::danger(why.as_bytes(), danger, why)]);
        let lines = match syntax {
            Syntax::Index => match self.index(file)? {
                Ok(index) if !index.is_understood[usize::from(self.is_sha256(file)?)] => {
                    Err(io::Error::other("it is not laid out as git would"))
                }
                Ok(index) if index.has_stray_name => {
                    return danger(
                        Danger::Redirects,
                        "it lists a file outside the working tree",
                    );
                }
                index => index.map(|_| Vec::new()),
            },
            _ => match read_regular(file, MAX_SIZE) {
                Ok(bytes) => {
                    let lines = self.parse::<ControlFile>(&ControlFile::input(syntax, &bytes))?;
                    lines.and_then(|lines| lines.ok_or(io::ErrorKind::InvalidData.into()))
                }
                Err(error) => Err(error),
            },
        };
        let is_empty = |node: fs::Metadata| node.is_dir() || node.file_type().is_char_device();
        match lines {
            Ok(lines) => Ok(lines),
            Err(error) if is_missing(&error) || fs::metadata(file).is_ok_and(is_empty) => {
                Ok(Vec::new())
            }
            Err(error) => {
                // Then git cannot read it either, for now.
                let is_shut = error.kind() == io::ErrorKind::PermissionDenied
                    || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
                let kind = if is_shut {
                    Danger::Unknown
                } else {
                    Danger::Unreadable
                };
                danger(kind, &format!("it cannot be inspected: {error}"))
            }
        }
    }

    fn is_sha256(&self, index: &Path) -> io::Result<bool> {
        let dir = index.with_file_name("");
        let git = GitDir::assume(&dir).unwrap_or_else(|_| GitDir::alone(&dir));
        let lines = self.inspect(Syntax::Config, &git.common.join("config"))?;
        let last = lines.iter().rev().find_map(|line| match line.meaning {
            Meaning::ObjectFormat { is_sha256 } => Some(is_sha256),
            _ => None,
        });
        Ok(last.unwrap_or(false))
    }

    /// The outer error is the helper's, and the inner one the file's.
    pub fn index(&self, file: &Path) -> io::Result<io::Result<Summary>> {
        match read_regular(file, index::MAX_SIZE) {
            Ok(bytes) => self.parse::<Summary>(&bytes),
            Err(error) => Ok(Err(error)),
        }
    }

    fn parse<F: Format>(&self, input: &[u8]) -> io::Result<io::Result<F::Output>> {
        // A helper that was killed while idle says nothing against this file.
        let parsed = match self.parser.parse::<F>(input) {
            Err(Failure::Died) => self.parser.parse::<F>(input),
            parsed => parsed,
        };
        match parsed {
            Err(failure @ Failure::Unavailable(_)) => Err(io::Error::other(failure)),
            parsed => Ok(parsed.map_err(io::Error::other)),
        }
    }
}
