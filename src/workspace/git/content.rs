//! What each vetted file of a git directory may hold. Nothing here touches the file system.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use cordon_parser::{Format, Limits};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::address::Address;
use super::config::{self, Entry, MAX_SIZE, Stop};
use super::index::is_stray;
use super::keys::{self, Danger, Value};
use super::layout::line;
use super::names::Syntax;

/// Stands for one line, so that the scrub can tell the user's from a command's.
pub type Mark = [u8; 16];

/// A file with more lines of note than this is refused whole.
const MAX_LINES: usize = 100_000;

/// A line that is not plainly harmless.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    pub mark: Mark,
    pub meaning: Meaning,
    /// Fit for a terminal. The reason for a danger, or what names a path.
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Meaning {
    Danger(Danger),
    /// Whether it is harmless depends on where the path leads.
    Path(Role, OsString),
    /// A path in a line that is a danger already.
    Source(Source, OsString),
    /// Git then follows relative paths, that of the hooks too, from whichever folder the user is in.
    Bare,
    /// Harmless, but it decides how git reads the index.
    ObjectFormat {
        is_sha256: bool,
    },
}

/// What git does with a path that a command may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Fetches from the repository there, and pushes to it.
    Remote,
    PushOnly,
    /// Clones it, or reaches it through `ssh`.
    Origin,
    /// Borrows its objects.
    Alternate,
    /// Checks files out there. With `is_shared`, linked worktrees do so too, each from its own place.
    WorkTree {
        is_shared: bool,
    },
    /// Takes it for the `.git` of a linked worktree.
    Backlink,
    /// Copies or rewrites that file of the working tree.
    File,
}

/// Where else git takes orders from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Include,
    Hooks,
    Monitor,
    Template,
}

impl Line {
    fn new(line: &[u8], meaning: Meaning, text: impl Into<String>) -> Self {
        let mut mark = Mark::default();
        mark.copy_from_slice(&Sha256::digest(line)[..16]);
        let text = text.into();
        Self {
            mark,
            meaning,
            text,
        }
    }

    pub fn danger(line: &[u8], danger: Danger, why: impl Into<String>) -> Self {
        Self::new(line, Meaning::Danger(danger), why)
    }

    fn path(role: Role, path: &[u8], text: &str) -> Self {
        Self::new(
            path,
            Meaning::Path(role, OsStr::from_bytes(path).into()),
            text,
        )
    }
}

/// A vetted file, after one byte for its [`Syntax`].
pub struct ControlFile;

impl ControlFile {
    pub fn input(syntax: Syntax, bytes: &[u8]) -> Vec<u8> {
        [&postcard::to_stdvec(&syntax).unwrap_or_default(), bytes].concat()
    }
}

impl Format for ControlFile {
    const NAME: &'static str = "git control file";
    const LIMITS: Limits = Limits {
        input: MAX_SIZE as usize + 1,
        output: 128 << 20,
        memory: 512 << 20,
        time: Duration::from_secs(60),
    };
    type Output = Option<Vec<Line>>;

    fn parse(input: &[u8]) -> Self::Output {
        let (syntax, bytes) = postcard::take_from_bytes(input).ok()?;
        Some(inspect(syntax, bytes))
    }
}

/// The lines of note in a file. An index is for [`super::index`] to read.
pub fn inspect(syntax: Syntax, bytes: &[u8]) -> Vec<Line> {
    let runs = |line: &[u8], why: &str| Line::danger(line, Danger::Runs, why);
    let elsewhere = |line: &[u8], why: &str| Line::danger(line, Danger::Redirects, why);
    let split = |separator: u8| {
        let parts = bytes.split(move |byte| *byte == separator);
        parts.filter(|part| !part.is_empty())
    };
    let lines: Box<dyn Iterator<Item = Line>> = match syntax {
        Syntax::Config => Box::new(in_config(bytes).into_iter()),
        Syntax::SequencerOptions => Box::new(in_sequencer_options(bytes).into_iter()),
        Syntax::Todo => Box::new(
            split(b'\n')
                .filter(|line| !is_plain_step(line))
                .map(|line| {
                    runs(
                        line.trim_ascii(),
                        "`git rebase --continue` would run its exec lines",
                    )
                }),
        ),
        Syntax::Strategy => Box::new(strategy(bytes.trim_ascii_end()).into_iter()),
        Syntax::StrategyOptions => {
            let words = bytes.split(|byte| b" \t\r\n'\"".contains(byte));
            Box::new(words.filter_map(strategy_option))
        }
        Syntax::ApplyOptions => {
            const KNOWN: &str = "-C -p -v --whitespace= --ignore- --exclude= --include= \
                --directory= --reject --quiet";
            let is_known =
                |option: &[u8]| KNOWN.split(' ').any(|known| option.starts_with_str(known));
            let options = split(b'\'').map(<[u8]>::trim_ascii);
            let unknown = options.filter(move |option| !option.is_empty() && !is_known(option));
            Box::new(
                unknown
                    .map(|option| runs(option, "it has an option that `git am` never passes on")),
            )
        }
        Syntax::Alternates => Box::new(split(b'\n').filter(|path| path[0] != b'#').map(|path| {
            match path[0] == b'"' || path.iter().any(u8::is_ascii_control) {
                true => elsewhere(path, "it spells a path in a way that is not followed"),
                false => Line::path(Role::Alternate, path, "it"),
            }
        })),
        Syntax::Rerere => Box::new(split(0).map(|record| {
            let path = record.split_once_str("\t").map_or(record, |(_, path)| path);
            match is_stray(path) {
                true => elsewhere(record, "it names a file outside the working tree"),
                false => Line::path(Role::File, path, "it"),
            }
        })),
        Syntax::Tables => Box::new(
            (split(b'\n').filter(|name| name.contains(&b'/')))
                .map(|name| elsewhere(name, "it names a table outside its folder")),
        ),
        Syntax::WorktreeLink => {
            let path = line(bytes.trim_ascii_end()).as_os_str().as_bytes();
            Box::new([Line::path(Role::Backlink, path, "it")].into_iter())
        }
        Syntax::CommonDir => {
            let is_usual = line(bytes) == Path::new("../..");
            Box::new(
                (!is_usual)
                    .then(|| elsewhere(bytes, STRAY_COMMON_DIR))
                    .into_iter(),
            )
        }
        Syntax::Ref => {
            let target = bytes.strip_prefix(b"ref:").map(<[u8]>::trim_ascii);
            let stray = target.filter(|target| !is_ref_name(target));
            Box::new(
                stray
                    .map(|target| elsewhere(target, NO_REFERENCE))
                    .into_iter(),
            )
        }
        Syntax::RefNames => {
            let is_plain =
                |line: &&[u8]| is_ref_name(line) || line.iter().all(u8::is_ascii_hexdigit);
            Box::new(
                split(b'\n')
                    .filter(move |line| !is_plain(line))
                    .map(|line| elsewhere(line, NO_REFERENCE)),
            )
        }
        Syntax::Index => Box::new(std::iter::empty()),
    };
    let mut lines: Vec<_> = lines.take(MAX_LINES + 1).collect();
    if lines.len() > MAX_LINES {
        let why = format!("it has over {MAX_LINES} lines to vet");
        lines.push(Line::danger(bytes, Danger::Unreadable, why));
    }
    lines
}

const NO_REFERENCE: &str = "git would write to the file that it names, which is no reference";
pub const STRAY_COMMON_DIR: &str = "it sends git to another directory's configuration and hooks";

fn is_ref_name(name: &[u8]) -> bool {
    (name == b"HEAD" || name.starts_with(b"refs/"))
        && !name.contains_str("..")
        && !name.iter().any(u8::is_ascii_control)
}

fn in_config(bytes: &[u8]) -> Vec<Line> {
    let (entries, stop) = config::parse(bytes);
    let mut lines = Vec::from_iter(in_encoding(bytes, stop));
    lines.extend(in_entries(&entries));
    lines
}

fn in_encoding(bytes: &[u8], stop: Option<Stop>) -> Option<Line> {
    let (danger, why) = match stop {
        Some(stop @ Stop::Limit) => (Danger::Unreadable, stop.to_string()),
        Some(stop @ Stop::Syntax(_)) => (Danger::Unknown, stop.to_string()),
        None => return None,
    };
    Some(Line::danger(bytes, danger, why))
}

pub fn in_entries(entries: &[Entry]) -> Vec<Line> {
    let urls = entries
        .iter()
        .filter(|entry| &*entry.section == "remote" && entry.name == "url");
    // An empty address makes git forget those before it.
    let (set, unset): (Vec<_>, Vec<_>) = urls.partition(|entry| !entry.value.is_empty());
    let names = |urls: Vec<&Entry>| -> HashSet<_> {
        urls.into_iter()
            .filter_map(|entry| entry.subsection.clone())
            .collect()
    };
    let remotes = &names(set) - &names(unset);
    let is_shared = entries
        .iter()
        .any(|entry| entry.is("extensions", "worktreeconfig"));
    let mut lines = Vec::new();
    for entry in entries {
        let subsection = entry.subsection.as_deref().unwrap_or_default();
        let mut push = |meaning, text: &dyn Fn() -> String| {
            let key = [
                entry.section.as_bytes(),
                subsection,
                entry.name.as_bytes(),
                &entry.value,
            ];
            // An address is the same one when its remote has been renamed.
            let marked = match &meaning {
                Meaning::Path(role @ (Role::Remote | Role::PushOnly), path) => {
                    [format!("{role:?} ").as_bytes(), path.as_bytes()].concat()
                }
                _ => key.join(&0),
            };
            lines.push(Line::new(&marked, meaning, text()));
        };
        let key = || entry.to_string();
        let path = || OsStr::from_bytes(&entry.value).to_owned();
        let address = |role, text: &[u8]| match Address::parse(text)? {
            Address::Local(path) => Some(Meaning::Path(role, OsStr::from_bytes(&path).into())),
            Address::Ssh(path) => {
                Some(Meaning::Path(Role::Origin, OsStr::from_bytes(&path).into()))
            }
            Address::Server => None,
        };
        // Git takes the name of a remote that has no address for an address.
        let remote = |name: &[u8]| address(Role::Remote, name).filter(|_| !remotes.contains(name));
        let meaning = match keys::vet(entry) {
            Ok(Value::Url) => address(Role::Remote, &entry.value),
            Ok(Value::PushUrl) => address(Role::PushOnly, &entry.value),
            Ok(Value::Source) => address(Role::Origin, &entry.value),
            Ok(Value::Remote) => remote(&entry.value),
            Ok(Value::WorkTree) => Some(Meaning::Path(Role::WorkTree { is_shared }, path())),
            Ok(Value::Input) => Some(Meaning::Path(Role::File, path())),
            Ok(_) if entry.is("extensions", "objectformat") => {
                let is_sha256 = entry.value == b"sha256";
                Some(Meaning::ObjectFormat { is_sha256 })
            }
            Ok(_) if entry.is("core", "bare") => {
                let is_false = ["false", "no", "off", "0"]
                    .iter()
                    .any(|word| word.as_bytes() == entry.value);
                (!is_false).then_some(Meaning::Bare)
            }
            Ok(Value::Word | Value::Text | Value::Format | Value::OneOf(_)) => None,
            Err(danger) => {
                push(Meaning::Danger(danger), &|| format!("{entry} {danger}"));
                source(entry).map(|source| Meaning::Source(source, path()))
            }
        };
        let unnamed =
            (&*entry.section == "remote" && !subsection.is_empty()).then(|| remote(subsection));
        for meaning in meaning.into_iter().chain(unnamed.flatten()) {
            push(meaning, &key);
        }
    }
    lines
}

fn source(entry: &Entry) -> Option<Source> {
    match (
        &*entry.section,
        entry.subsection.is_some(),
        entry.name.as_str(),
    ) {
        _ if entry.value.is_empty() => None,
        // A command can make a condition true, by changing the branch, so none is weighed.
        ("include" | "includeif", _, "path") => Some(Source::Include),
        ("core", false, "hookspath") => Some(Source::Hooks),
        ("core", false, "fsmonitor") if entry.value.contains(&b'/') => Some(Source::Monitor),
        ("init", false, "templatedir") => Some(Source::Template),
        _ => None,
    }
}

fn in_sequencer_options(bytes: &[u8]) -> Vec<Line> {
    let (entries, stop) = config::parse(bytes);
    // Git refuses a key that it does not know, and its other keys are switches.
    let lines = entries
        .iter()
        .filter_map(|entry| match entry.name.as_str() {
            "strategy" => strategy(&entry.value),
            "strategy-option" => strategy_option(&entry.value),
            _ => None,
        });
    lines.chain(in_encoding(bytes, stop)).collect()
}

/// For a strategy that it does not know, git runs `git-merge-NAME`, slashes and all.
fn strategy(name: &[u8]) -> Option<Line> {
    let mut known = "ort recursive resolve octopus ours subtree".split(' ');
    let why = "it names a merge strategy that git would run as a program";
    (!known.any(|known| known.as_bytes() == name)).then(|| Line::danger(name, Danger::Runs, why))
}

/// Some strategies hand their options on to other commands of git's.
fn strategy_option(word: &[u8]) -> Option<Line> {
    const KNOWN: &str = "ours theirs patience histogram diff-algorithm ignore-space-change \
        ignore-all-space ignore-space-at-eol ignore-cr-at-eol renormalize no-renormalize \
        no-renames find-renames rename-threshold subtree";
    let option = word.strip_prefix(b"--").unwrap_or(word);
    let name = option.split_str("=").next().unwrap_or_default();
    let is_known = KNOWN.split(' ').any(|known| known.as_bytes() == name)
        && !option
            .iter()
            .any(|byte| byte.is_ascii_whitespace() || b"\\*?[".contains(byte));
    let why = "it has a merge option that is not known to be harmless";
    (!word.is_empty() && !is_known).then(|| Line::danger(word, Danger::Unknown, why))
}

/// Whether a line of a todo list is a comment, or a command that runs nothing.
fn is_plain_step(line: &[u8]) -> bool {
    const KNOWN: &str = "pick p revert edit e reword r fixup f squash s break b label l reset t \
        merge m noop drop d";
    let line = line.trim_ascii_start();
    if let Some(name) = line
        .strip_prefix(b"update-ref ")
        .or(line.strip_prefix(b"u "))
    {
        return is_ref_name(name.trim_ascii());
    }
    let length = line
        .iter()
        .take_while(|byte| !byte.is_ascii_whitespace())
        .count();
    !line.first().is_some_and(u8::is_ascii_alphabetic)
        || KNOWN
            .split(' ')
            .any(|known| known.as_bytes() == &line[..length])
}

/// A todo list less its exec lines, with which the user can still finish the rebase.
pub fn without_exec(todo: &[u8]) -> Vec<u8> {
    let lines = todo.split_inclusive(|&byte| byte == b'\n');
    lines
        .filter(|line| is_plain_step(line))
        .flatten()
        .copied()
        .collect()
}
