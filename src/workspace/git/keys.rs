//! Which git configuration a confined command may write.
//!
//! This is an allow list, because git and the tools around it keep gaining keys that run programs.
//! A key is judged whole. Git hands names and values to its own subcommands as arguments, so neither
//! a subsection nor a value may look like an option unless its row says so.

use std::fmt;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::config::Entry;

/// What a key's value is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value {
    /// A switch, a number, a date, a name, or a file of patterns.
    Word,
    /// Text that git only shows or stores.
    Text,
    /// A format or a sort key, which must not have git check signatures.
    Format,
    /// One of these words.
    OneOf(&'static str),
    /// Where a remote is, for fetching and pushing.
    Url,
    PushUrl,
    /// A remote's name, or else its address.
    Remote,
    /// Where a submodule is cloned from.
    Source,
    /// A file that git copies into the repository.
    Input,
    WorkTree,
}

use Value::{Format, Input, OneOf, PushUrl, Remote, Source, Text, Url, Word, WorkTree};

const SWITCH: &str = "true false yes no on off 1 0";

/// Sections, their keys, and the value that each may have. `section.*` has a subsection.
#[rustfmt::skip]
const ALLOWED: &[(&str, &str, Value)] = &[
    ("add", "ignore-errors ignoreerrors", Word),
    ("advice", "*", Word),
    ("am", "keepcr messageid threeway", Word),
    ("apply", "ignorewhitespace whitespace", Word),
    ("author", "email name", Text),
    ("blame", "blankboundary coloring date markignoredlines markunblamablelines showemail showroot", Word),
    ("blame", "ignorerevsfile", Word),
    ("branch", "autosetupmerge autosetuprebase", Word),
    ("branch", "sort", Format),
    ("branch.*", "description", Text),
    ("branch.*", "deletemerged gh-merge-base github-pr-base-branch github-pr-owner-number merge \
        rebase vscode-merge-base", Word),
    ("branch.*", "pushremote remote", Remote),
    ("checkout", "defaultremote guess thresholdforparallelism workers", Word),
    ("clean", "requireforce", Word),
    ("clone", "defaultremotename filtersubmodules rejectshallow", Word),
    ("color", "*", Text),
    ("color.*", "*", Text),
    ("column", "branch clean status tag ui", Word),
    ("commit", "cleanup gpgsign status verbose", Word),
    ("commit", "template", Input),
    ("commitgraph", "changedpaths changedpathsversion generationversion maxnewfilters readchangedpaths", Word),
    ("committer", "email name", Text),
    ("core", "abbrev autocrlf bare bigfilethreshold checkroundtripencoding checkstat commitgraph \
        compression deltabasecachelimit eol filemode filesreflocktimeout fscache fsyncmethod \
        fsyncobjectfiles hidedotfiles ignorecase ignorestat logallrefupdates longpaths \
        loosecompression multipackindex notesref packedgitlimit packedgitwindowsize \
        packedrefstimeout precomposeunicode preloadindex quotepath repositoryformatversion \
        safecrlf sharedrepository sparsecheckout sparsecheckoutcone splitindex symlinks trustctime \
        untrackedcache usereplacerefs warnambiguousrefs", Word),
    ("core", "commentchar commentstring fsync whitespace", Text),
    ("core", "attributesfile excludesfile", Word),
    ("core", "fsmonitor", OneOf(SWITCH)),
    ("core", "protecthfs protectntfs", OneOf("true yes on 1")),
    ("core", "worktree", WorkTree),
    ("diff", "algorithm autorefreshindex colormoved colormovedws context dirstat dstprefix \
        ignoresubmodules indentheuristic interhunkcontext mnemonicprefix noprefix relative \
        renamelimit renames srcprefix statgraphwidth statnamewidth submodule suppressblankempty \
        wserrorhighlight", Word),
    ("diff", "wordregex", Text),
    ("diff", "orderfile", Word),
    ("diff.*", "binary funcname wordregex xfuncname", Text),
    ("extensions", "compatobjectformat noop objectformat preciousobjects relativeworktrees worktreeconfig", Word),
    ("extensions", "partialclone", Remote),
    ("extensions", "refstorage", OneOf("files reftable")),
    ("feature", "experimental manyfiles", Word),
    ("fetch", "all followremotehead fsckobjects negotiationalgorithm output parallel prune prunetags \
        recursesubmodules showforcedupdates unpacklimit writecommitgraph", Word),
    ("format", "pretty", Format),
    ("format", "coverletter numbered signature signoff subjectprefix thread useautobase", Text),
    ("gc", "aggressivedepth aggressivewindow auto autodetach autopacklimit bigpackthreshold cruftpacks \
        logexpiry maxcruftsize packrefs pruneexpire reflogexpire reflogexpireunreachable \
        rerereresolved rerereunresolved worktreepruneexpire writecommitgraph", Word),
    ("gc.*", "reflogexpire reflogexpireunreachable", Word),
    ("gitflow.*", "bugfix develop feature hotfix master release support versiontag", Word),
    ("github", "user", Word),
    ("gitweb", "category description owner", Text),
    ("gpg", "format", OneOf("openpgp ssh x509")),
    ("grep", "column extendedregexp fullname linenumber patterntype threads", Word),
    ("gui", "blamehistoryctx commitmsgwidth copyblamethreshold diffcontext displayuntracked encoding \
        fastcopyblame gcwarning geometry matchtrackingbranch newbranchtemplate pruneduringfetch \
        trustmtime wmstate", Word),
    ("http", "lowspeedlimit lowspeedtime maxrequests postbuffer receivepack uploadpack version", Word),
    ("i18n", "commitencoding logoutputencoding", Word),
    ("index", "recordendofindexentries recordoffsettable skiphash sparse threads version", Word),
    ("init", "defaultbranch defaultobjectformat defaultrefformat", Word),
    ("interactive", "singlekey", Word),
    ("lfs", "concurrenttransfers fetchexclude fetchinclude locksverify repositoryformatversion", Word),
    ("lfs.*", "access locksverify", Word),
    ("log", "abbrevcommit date decorate diffmerges excludedecoration follow graphcolors mailmap showroot", Word),
    ("log", "showsignature", OneOf("false no off 0")),
    ("mailmap", "file", Word),
    ("maintenance", "auto autodetach strategy", Word),
    ("merge", "autostash branchdesc conflictstyle defaulttoupstream directoryrenames ff log \
        renamelimit renames renormalize stat verbosity", Word),
    ("mergetool", "keepbackup prompt", Word),
    ("notes", "displayref mergestrategy rewritemode rewriteref", Word),
    ("pack", "compression deltacachelimit deltacachesize depth indexversion packsizelimit threads \
        usebitmaps usepathwalk usesparse window windowmemory writebitmaphashcache writebitmaps \
        writereverseindex", Word),
    ("pretty", "*", Format),
    ("protocol", "version", Word),
    ("pull", "autostash ff rebase", Word),
    ("push", "autosetupremote default followtags negotiate recursesubmodules useforceifincludes", Word),
    ("rebase", "abbreviatecommands autosquash autostash backend forkpoint missingcommitscheck \
        rebasemerges stat updaterefs", Word),
    ("receive", "advertiseatomic advertisepushoptions autogc denydeletecurrent denydeletes \
        denynonfastforwards fsckobjects hiderefs shallowupdate unpacklimit updateserverinfo", Word),
    ("receive", "denycurrentbranch", OneOf("refuse warn ignore true false")),
    ("remote", "pushdefault", Remote),
    ("remote.*", "fetch followremotehead gh-resolved glab-resolved mirror partialclonefilter promisor \
        prune prunetags push skipdefaultupdate skipfetchall", Word),
    ("remote.*", "tagopt", OneOf("--no-tags --tags")),
    ("remote.*", "url", Url),
    ("remote.*", "pushurl", PushUrl),
    ("repack", "packkeptobjects updateserverinfo usedeltabaseoffset writebitmaps", Word),
    ("rerere", "autoupdate enabled", Word),
    ("revert", "reference", Word),
    ("sparse", "expectfilesoutsideofpatterns", Word),
    ("splitindex", "maxpercentchange sharedindexexpire", Word),
    ("stash", "index showincludeuntracked showpatch showstat", Word),
    ("status", "aheadbehind branch displaycommentprefix relativepaths renamelimit renames short \
        showstash showuntrackedfiles submodulesummary", Word),
    ("submodule", "active alternateerrorstrategy alternatelocation fetchjobs propagatebranches recurse", Word),
    ("submodule.*", "active branch fetchrecursesubmodules ignore shallow", Word),
    ("submodule.*", "update", OneOf("checkout rebase merge none")),
    ("submodule.*", "url", Source),
    ("tag", "forcesignannotated gpgsign", Word),
    ("tag", "sort", Format),
    ("transfer", "fsckobjects hiderefs unpacklimit", Word),
    ("uploadpack", "allowanysha1inwant allowfilter allowreachablesha1inwant allowrefinwant \
        allowtipsha1inwant hiderefs", Word),
    ("user", "email name", Text),
    ("user", "signingkey useconfigonly", Word),
    ("versionsort", "suffix", Text),
    ("worktree", "guessremote userelativepaths", Word),
];

/// Keys known to name a program. Being absent from here makes no key harmless.
#[rustfmt::skip]
const PROGRAMS: &[(&str, &str)] = &[
    ("alias", "*"),
    ("alias.*", "*"),
    ("browser.*", "cmd path"),
    ("core", "alternaterefscommand askpass editor fsmonitor gitproxy hookspath pager sshcommand"),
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

const REDIRECTS: &[(&str, &str)] = &[
    ("include", "path"),
    ("includeif.*", "path"),
    ("url.*", "insteadof pushinsteadof"),
];

/// Why something is not let through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Danger {
    Runs,
    Redirects,
    Unknown,
    /// Git can read it, and Cordon cannot.
    Unreadable,
}

impl fmt::Display for Danger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs => "can make git run a program",
            Self::Redirects => "sends git elsewhere",
            Self::Unknown => "is not known to be harmless",
            Self::Unreadable => "cannot be inspected",
        })
    }
}

/// What an entry's value is, if the entry is allowed. Where that is a path or an address, the
/// caller has yet to see where it leads.
pub fn vet(entry: &Entry) -> Result<Value, Danger> {
    let mut rows = ALLOWED.iter();
    let row = rows.find(|(section, names, _)| is_listed(section, names, entry));
    let is_in = |table: &[(&str, &str)]| {
        let mut rows = table.iter();
        rows.any(|(section, names)| is_listed(section, names, entry))
    };
    match row {
        Some(_) if !has_plain_subsection(entry) => Err(Danger::Runs),
        Some((_, _, kind)) if fits(&entry.value, *kind) => Ok(*kind),
        Some((_, _, Url | PushUrl | Remote | Source | Format)) => Err(Danger::Runs),
        _ if is_in(PROGRAMS) => Err(Danger::Runs),
        _ if is_in(REDIRECTS) => Err(Danger::Redirects),
        _ => Err(Danger::Unknown),
    }
}

pub(super) fn is_listed(section: &str, names: &str, entry: &Entry) -> bool {
    let stem = section.strip_suffix(".*");
    *stem.unwrap_or(section) == *entry.section
        && stem.is_some() == entry.subsection.is_some()
        && (names == "*" || names.split(' ').any(|name| name == entry.name))
}

fn has_plain_subsection(entry: &Entry) -> bool {
    let Some(name) = entry.subsection.as_deref() else {
        return true;
    };
    is_word(name)
        && match &*entry.section {
            // The name of a remote that has no address is its address.
            "remote" => Address::parse(name).is_some(),
            // It is a path beneath `modules`.
            "submodule" => !name.split_str("/").any(|part| part == b".."),
            _ => true,
        }
}

fn is_word(text: &[u8]) -> bool {
    let is_option = |rest: &[u8]| rest.is_empty() || !rest.iter().all(u8::is_ascii_digit);
    !text.iter().any(u8::is_ascii_control) && !text.strip_prefix(b"-").is_some_and(is_option)
}

fn fits(value: &[u8], kind: Value) -> bool {
    match kind {
        Text => true,
        Format => ["%G", "%+G", "%-G", "% G", "signature"]
            .iter()
            .all(|check| !bstr::ByteSlice::contains_str(value, check)),
        Word | Input | WorkTree => is_word(value),
        OneOf(words) => {
            let mut words = words.split(' ');
            words.any(|word| word.as_bytes().eq_ignore_ascii_case(value))
        }
        Url | PushUrl | Remote | Source => Address::parse(value).is_some(),
    }
}
