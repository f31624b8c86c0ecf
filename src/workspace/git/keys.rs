//! Which git configuration a confined command may write.
//!
//! This is an allow list, because git and the tools around it keep gaining keys that run programs.

use std::fmt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::resolve;

use super::config::Entry;

/// Sections, and their keys that are harmless with any value. `section.*` has a subsection.
const HARMLESS: &[(&str, &str)] = &[
    ("advice", "*"),
    ("author", "email name"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    (
        "branch.*",
        "description gh-merge-base merge rebase vscode-merge-base",
    ),
    ("checkout", "defaultremote guess workers"),
    ("color", "*"),
    ("color.*", "*"),
    ("commit", "cleanup gpgsign verbose"),
    ("committer", "email name"),
    (
        "core",
        "abbrev autocrlf bare bigfilethreshold checkstat commentchar commitgraph compression eol filemode fscache ignorecase logallrefupdates longpaths multipackindex precomposeunicode preloadindex quotepath repositoryformatversion safecrlf sharedrepository sparsecheckout sparsecheckoutcone splitindex symlinks trustctime untrackedcache whitespace",
    ),
    (
        "diff",
        "algorithm colormoved context mnemonicprefix noprefix renamelimit renames",
    ),
    (
        "extensions",
        "compatobjectformat objectformat preciousobjects relativeworktrees worktreeconfig",
    ),
    ("feature", "manyfiles"),
    (
        "fetch",
        "fsckobjects parallel prune prunetags recursesubmodules writecommitgraph",
    ),
    ("gc", "auto autodetach autopacklimit writecommitgraph"),
    ("http", "lowspeedlimit lowspeedtime postbuffer version"),
    ("index", "skiphash sparse threads version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("lfs.*", "access locksverify"),
    ("log", "abbrevcommit date decorate excludedecoration follow"),
    ("maintenance", "auto autodetach"),
    (
        "merge",
        "autostash conflictstyle ff log renamelimit renames",
    ),
    ("pack", "compression depth threads window windowmemory"),
    ("protocol", "version"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    (
        "rebase",
        "abbreviatecommands autosquash autostash updaterefs",
    ),
    ("receive", "denydeletes denynonfastforwards fsckobjects"),
    (
        "remote.*",
        "fetch followremotehead gh-resolved mirror partialclonefilter promisor prune prunetags push skipdefaultupdate skipfetchall tagopt",
    ),
    ("rerere", "autoupdate enabled"),
    ("status", "branch short submodulesummary"),
    ("submodule", "active fetchjobs recurse"),
    (
        "submodule.*",
        "active branch fetchrecursesubmodules ignore shallow",
    ),
    ("tag", "gpgsign sort"),
    ("transfer", "fsckobjects"),
    (
        "uploadpack",
        "allowanysha1inwant allowfilter allowreachablesha1inwant",
    ),
    ("user", "email name signingkey useconfigonly"),
    ("worktree", "guessremote userelativepaths"),
];

/// Keys whose value is a remote's name or address.
const ADDRESSES: &[(&str, &str)] = &[
    ("branch.*", "pushremote remote"),
    ("extensions", "partialclone"),
    ("remote", "pushdefault"),
    ("remote.*", "pushurl url"),
    ("submodule.*", "url"),
];

/// Keys known to name a program. Being absent from here makes no key harmless.
const PROGRAMS: &[(&str, &str)] = &[
    ("alias", "*"),
    ("alias.*", "*"),
    ("browser.*", "cmd path"),
    (
        "core",
        "alternaterefscommand askpass editor fsmonitor gitproxy hookspath pager sshcommand",
    ),
    ("credential", "helper"),
    ("credential.*", "helper"),
    ("diff", "external"),
    ("diff.*", "command textconv"),
    ("difftool.*", "cmd path"),
    ("filter.*", "clean process smudge"),
    ("gc", "recentobjectshook"),
    ("gpg", "program"),
    ("gpg.*", "defaultkeycommand program"),
    ("hook.*", "command"),
    ("imap", "tunnel"),
    ("interactive", "difffilter"),
    ("man.*", "cmd path"),
    ("merge.*", "driver"),
    ("mergetool.*", "cmd path"),
    ("pager", "*"),
    ("remote.*", "receivepack uploadpack vcs"),
    ("sendemail", "cccmd headercmd sendmailcmd smtpserver tocmd"),
    ("sequence", "editor"),
    ("submodule.*", "update"),
    ("tar.*", "command"),
    ("trailer.*", "cmd command"),
];

/// Why an entry is not let through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Danger {
    Runs,
    Redirects,
    Unknown,
}

impl fmt::Display for Danger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs => "can make git run a program",
            Self::Redirects => "sends git elsewhere",
            Self::Unknown => "is not known to be harmless",
        })
    }
}

/// The git directory that a configuration belongs to, and the trees that the command may write.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub git_dir: &'a Path,
    pub trees: &'a [PathBuf],
}

impl Place<'_> {
    /// Git sets `core.worktree` for a submodule, whose tree lies within its superproject's.
    fn may_work_in(&self, tree: &Path) -> bool {
        let tree = resolve(&self.git_dir.join(tree));
        let in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        self.git_dir.iter().any(|name| name == "modules")
            && in_git(self.git_dir)
            && !in_git(&tree)
            && !self.git_dir.starts_with(&tree)
            && self
                .trees
                .iter()
                .any(|root| tree.starts_with(root) && tree != *root)
    }
}

pub fn danger(entry: &Entry, place: Place<'_>) -> Option<Danger> {
    let value = entry.bytes().to_ascii_lowercase();
    let one_of = |words: &str| words.split(' ').any(|word| word.as_bytes() == value);
    let is = |section, name| listed(&[(section, name)], entry);
    if listed(HARMLESS, entry)
        || is("core", "fsmonitor") && one_of("false true")
        || is("submodule.*", "update") && one_of("checkout rebase merge none")
        || is("extensions", "refstorage") && one_of("files reftable")
        || is("receive", "denycurrentbranch") && one_of("refuse warn ignore true false")
    {
        None
    } else if listed(ADDRESSES, entry) {
        (!is_plain_address(entry.bytes())).then_some(Danger::Runs)
    } else if is("core", "worktree") {
        (!place.may_work_in(entry.path())).then_some(Danger::Redirects)
    } else if listed(PROGRAMS, entry) {
        Some(Danger::Runs)
    } else if entry.is_include() || is("url.*", "insteadof pushinsteadof") {
        Some(Danger::Redirects)
    } else {
        Some(Danger::Unknown)
    }
}

fn listed(table: &[(&str, &str)], entry: &Entry) -> bool {
    table.iter().any(|(section, names)| {
        let stem = section.strip_suffix(".*");
        stem.unwrap_or(section) == entry.section
            && stem.is_some() == entry.subsection.is_some()
            && names
                .split(' ')
                .any(|name| name == "*" || name == entry.name)
    })
}

/// Whether git reaches this address by itself or by `ssh`. For `helper::address` and for an
/// unknown scheme it runs a helper, and `ext::` runs the address.
fn is_plain_address(address: &[u8]) -> bool {
    const SCHEMES: [&str; 9] = [
        "https", "http", "ssh", "git", "file", "git+ssh", "ssh+git", "ftp", "ftps",
    ];
    let is_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (scheme, rest) =
        address.split_at(address.iter().take_while(|byte| is_scheme(byte)).count());
    let (place, is_remote) = match rest.strip_prefix(b"://") {
        Some(_) if !SCHEMES.iter().any(|known| known.as_bytes() == scheme) => return false,
        Some(place) => (place, true),
        None => (address, address.contains(&b':')),
    };
    // Older versions of ssh paste the user and the host into the shell line of a `ProxyCommand`.
    let host = place.split_str("/").next().unwrap_or_default();
    let host = if scheme.starts_with(b"http") && rest.starts_with(b"://") {
        &[]
    } else {
        host
    };
    let host: Vec<u8> = percent_encoding::percent_decode(host).collect();
    let is_odd = address.iter().any(u8::is_ascii_control) || place.starts_with(b"-");
    !(is_odd
        || rest.starts_with(b"::")
        || is_remote && host.find_byteset(b"`$;|&<>(){}'\"\\ \n").is_some())
}
