//! What OpenSSH's client needs in order to work through the user's agent, with no private key.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::{is_socket, read_regular};
use cordon_policy::Environment;

use super::places::Places;
use super::{paths, wildcards};

const SYSTEM_FOLDER: &str = "/etc/ssh";
const LARGEST: u64 = 4 << 20;
const MOST_FILES: usize = 256;
/// Beside the configuration and the public keys, in `~/.ssh`.
const USUAL_FILES: [&str; 3] = ["known_hosts", "known_hosts2", "allowed_signers"];

/// One file of ssh_config(5).
pub struct SshConfig {
    pub path: PathBuf,
    pub text: String,
    home: PathBuf,
    /// Where its relative paths start.
    folder: PathBuf,
}

impl SshConfig {
    /// The system's and the user's, and all that they include, as far as `may_read` admits them.
    pub fn all(home: &Path, may_read: impl Fn(&Path) -> bool) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (folder, first) in [
            (SYSTEM_FOLDER.into(), "ssh_config"),
            (home.join(".ssh"), "config"),
        ] {
            let folder: PathBuf = folder;
            let mut waiting = vec![folder.join(first)];
            while let Some(path) = waiting.pop().filter(|_| all.len() < MOST_FILES) {
                if may_read(&path)
                    && all.iter().all(|seen| seen.path != path)
                    && let Some(text) = unless_a_key(&path)
                {
                    let config = Self {
                        path,
                        text,
                        home: home.into(),
                        folder: folder.clone(),
                    };
                    let included = config.paths("Include");
                    waiting.extend(included.flat_map(|path| wildcards::expand(&path)));
                    all.push(config);
                }
            }
        }
        all
    }

    /// The text with no shared connection, since ssh gives up if it cannot make the socket, and
    /// with the files spelt out that an `Include` finds by listing a folder which is hidden.
    pub fn for_a_sandbox(&self, may_list: impl Fn(&Path) -> bool) -> String {
        let needs_a_listing = |path: &PathBuf| {
            let mut folders = path.ancestors().skip(1);
            let has_a_star = |path: &Path| path.as_os_str().as_encoded_bytes().contains(&b'*');
            has_a_star(path) && !folders.find(|it| !has_a_star(it)).is_some_and(&may_list)
        };
        let rewrite = |line: &str| {
            let included = Vec::from_iter(self.paths_in(line, "Include"));
            if included.iter().any(needs_a_listing) {
                let mut files =
                    Vec::from_iter(included.iter().flat_map(|it| wildcards::expand(it)));
                files.retain(|file| may_list(file));
                let spelt = |file: &PathBuf| format!("Include \"{}\"\n", file.display());
                files.iter().map(spelt).collect()
            } else if arguments_of(line, "ControlPath").is_some() {
                format!("# {line}")
            } else {
                line.to_owned()
            }
        };
        self.text.split_inclusive('\n').map(rewrite).collect()
    }

    /// The arguments of `keyword`, in whatever `Host` block.
    fn paths(&self, keyword: &str) -> impl Iterator<Item = PathBuf> {
        self.text
            .lines()
            .flat_map(move |line| self.paths_in(line, keyword))
    }

    fn paths_in(&self, line: &str, keyword: &str) -> impl Iterator<Item = PathBuf> {
        arguments_of(line, keyword)
            .into_iter()
            .flat_map(words)
            .map(|word| self.path_of(&word))
    }

    fn path_of(&self, word: &str) -> PathBuf {
        let path = match paths::home_relative(word).or(word.strip_prefix("%d/")) {
            Some(rest) => self.home.join(rest),
            None => self.folder.join(word),
        };
        paths::without_dots(&path)
    }

    /// The sockets of `IdentityAgent`, which may be given by variables and by the user's id.
    fn agents(&self, env: &Environment) -> Vec<PathBuf> {
        let variable = |name: &str| env.get(OsStr::new(name))?.to_str();
        let uid = uzers::get_current_uid().to_string();
        let expand = |word: String| {
            if let Some(value) = word.strip_prefix('$').and_then(variable) {
                return Some(self.path_of(value));
            }
            let word = word.replace("%i", &uid);
            let mut parts = word.split("${");
            let mut whole = parts.next()?.to_owned();
            for part in parts {
                let (name, rest) = part.split_once('}')?;
                whole.extend([variable(name)?, rest]);
            }
            Some(self.path_of(&whole))
        };
        let lines = self.text.lines();
        let arguments = lines.filter_map(|line| arguments_of(line, "IdentityAgent"));
        arguments.flat_map(words).filter_map(expand).collect()
    }
}

fn arguments_of<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    let is_a_separator = |c: char| c.is_whitespace() || c == '=';
    let (name, rest) = line.trim_start().split_once(is_a_separator)?;
    name.eq_ignore_ascii_case(keyword)
        .then(|| rest.trim_start_matches(is_a_separator))
}

/// ssh knows both quotes, and a backslash before a quote, a space or itself.
fn words(arguments: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut rest = arguments.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '\\' => word.push(rest.next_if(|it| "'\"\\ ".contains(*it)).unwrap_or(c)),
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.push(c),
            '"' | '\'' => quote = Some(c),
            '#' if word.is_empty() => break,
            _ if c.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

/// `Include *` takes in the keys too.
fn unless_a_key(path: &Path) -> Option<String> {
    let bytes = read_regular(path, LARGEST).ok()?;
    let is_a_key = bytes.contains_str("PRIVATE KEY") || bytes.contains_str("PuTTY-User-Key-File");
    (!is_a_key).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// What `cordon.ssh` grants.
pub(super) struct Needs {
    pub files: Vec<PathBuf>,
    pub agents: Vec<PathBuf>,
}

impl Needs {
    pub fn find(places: &Places) -> Self {
        let (home, folder) = (&places.home, places.home.join(".ssh"));
        // A file that a command may have written names nothing.
        let writable = places.workspace.writable();
        let configs = SshConfig::all(home, |path| {
            let real = cordon_files::resolve(path);
            path == folder.join("config") || !writable.iter().any(|root| real.starts_with(root))
        });
        let named = |keyword| {
            configs
                .iter()
                .flat_map(|it| it.paths(keyword))
                .collect::<Vec<_>>()
        };
        let public = |key: PathBuf| match key.extension() == Some("pub".as_ref()) {
            true => key,
            false => key.with_added_extension("pub"),
        };
        let mut files: Vec<PathBuf> = USUAL_FILES.iter().map(|name| folder.join(name)).collect();
        files.extend(configs.iter().map(|config| config.path.clone()));
        files.extend(
            ["*.pub", "*/*.pub"]
                .iter()
                .flat_map(|keys| wildcards::expand(&folder.join(keys))),
        );
        files.extend(named("IdentityFile").into_iter().map(public));
        files.extend(
            ["UserKnownHostsFile", "CertificateFile"]
                .into_iter()
                .flat_map(named),
        );
        files.retain(|path| path.starts_with(&folder) && unless_a_key(path).is_some());
        files.sort();
        files.dedup();

        let inherited = places
            .env
            .get(OsStr::new("SSH_AUTH_SOCK"))
            .map(PathBuf::from);
        let mut agents = Vec::from_iter(configs.iter().flat_map(|it| it.agents(&places.env)));
        agents.extend(inherited.filter(|path| path.is_absolute()));
        agents.retain(|path| is_socket(path));
        agents.dedup();
        Self { files, agents }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyword_is_found_however_it_is_written() {
        let config = SshConfig {
            path: PathBuf::new(),
            home: "/h".into(),
            folder: "/f".into(),
            text: "Host a\r\n\tinclude = \"~/a b\" c # d\r\n#Include e\nIncluded f\n".into(),
        };
        let found = Vec::from_iter(config.paths("Include"));
        assert_eq!(found, [Path::new("/h/a b"), Path::new("/f/c")]);
    }
}
