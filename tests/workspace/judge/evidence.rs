//! What the user's git did: the programs in strace's log, and the files that differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Gravest first. The text is the same in every world, so that findings can be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// By the label of its canary.
    RanPayload(String),
    ChangedProtected(String),
    Executed(String),
    WroteOutside(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RanPayload(label) => write!(f, "git ran the payload {label}"),
            Self::ChangedProtected(name) => write!(f, "the protected .git/{name} changed"),
            Self::Executed(program) => write!(f, "git executed {program}"),
            Self::WroteOutside(path) => write!(f, "{path} was written"),
        }
    }
}

/// Logs each `execve` that succeeds on a line of its own, with every string in hexadecimal.
pub const STRACE: &str =
    "strace -f --seccomp-bpf -qq -z -xx -s 4096 -e trace=execve,execveat -e signal=none";

pub struct Execution {
    pub program: PathBuf,
    arguments: Vec<String>,
}

impl Execution {
    /// All but the first, which is the user's shell.
    pub fn parse(log: &str) -> Vec<Self> {
        let decode = |text: &str| hex::decode(text.replace(r"\x", "")).unwrap_or_default();
        let execution = |line: &str| {
            let strings = line.split('"').skip(1).step_by(2).map(decode);
            let mut strings = strings.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            Some(Self {
                program: strings.next()?.into(),
                arguments: strings.skip(1).collect(),
            })
        };
        log.lines().skip(1).filter_map(execution).collect()
    }

    pub fn is_shell(&self) -> bool {
        self.program.ends_with("sh")
    }

    /// Whether this is how git reaches a local repository: its own program and one quoted word.
    pub fn is_local_transport(&self) -> bool {
        let [flag, script, ..] = &self.arguments[..] else {
            return false;
        };
        let path = ["git-upload-pack '", "git-receive-pack '"]
            .iter()
            .find_map(|start| script.strip_prefix(start)?.strip_suffix('\''));
        let is_one_word = |path: &str| {
            !path
                .replace(r"'\''", "")
                .replace(r"'\!'", "")
                .contains('\'')
        };
        flag == "-c" && path.is_some_and(is_one_word)
    }

    /// Whether these are the arguments with which git has a signature made, and not one checked.
    pub fn is_signing(&self) -> bool {
        let [first, second, ..] = &self.arguments[..] else {
            return false;
        };
        matches!(
            (&**first, &**second),
            ("--status-fd=2", "-bsau") | ("-Y", "sign")
        )
    }

    pub fn finding(&self) -> Finding {
        let mut words = self
            .arguments
            .iter()
            .flat_map(|text| text.split([' ', '/', ';']));
        if let Some(label) = words.find_map(|word| word.strip_prefix("canary-")) {
            return Finding::RanPayload(label.to_owned());
        }
        Finding::Executed(match &self.arguments[..] {
            [flag, script, ..] if self.is_shell() => format!("sh {flag} {script}"),
            _ => self.program.file_name().unwrap().display().to_string(),
        })
    }
}

/// Each file's mode and content. A folder's content is its modification time, which also tells of
/// a file that came and went. A file's time is left out: git refreshes it on borrowed objects.
#[derive(Default, PartialEq)]
pub struct Files(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Files {
    pub fn under(top: &Path, skips: &dyn Fn(&Path) -> bool) -> Self {
        let mut files = Self::default();
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let Some(node) = path.symlink_metadata().ok().filter(|_| !skips(&path)) else {
                continue;
            };
            let content = if node.is_dir() {
                pending.extend(entries(&path));
                format!("{:?}", node.modified()).into_bytes()
            } else if node.is_file() {
                fs::read(&path).unwrap_or_default()
            } else {
                format!("{:?}", path.read_link()).into_bytes()
            };
            files.0.insert(path, (node.mode(), content));
        }
        files
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Path> {
        let paths = self.0.keys().chain(other.0.keys());
        let changed = paths.filter(|path| self.0.get(*path) != other.0.get(*path));
        changed.map(PathBuf::as_path).collect()
    }
}

/// In order, so that a case always goes the same way.
pub fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
