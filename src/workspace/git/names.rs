//! What a git directory may contain.
//!
//! The table has every name of gitrepository-layout(5) and of git's source, up to git 2.55. A name
//! that is not in it is [`Class::Unknown`], and does not outlast the run in a `.git`. Whatever its
//! class, nothing in a git directory may be a symbolic link: git would write through it.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// No content can make git run a program, or write anywhere else.
    Data,
    /// Data that git never writes in place, so that repositories may share it by hard links.
    Object,
    /// A link that a new repository makes and removes, to learn whether the file system has them.
    Probe,
    /// Its content decides.
    Vetted(Syntax),
    /// The folder of hooks itself.
    Hooks,
    /// An example of a hook, which git does not run.
    Sample,
    Refused,
    /// It belongs to another git directory, a submodule's or a linked worktree's.
    Nested,
    Unknown,
}

/// How a vetted file is read. `content` says what each may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    Alternates,
    ApplyOptions,
    CommonDir,
    Config,
    Index,
    Ref,
    RefNames,
    Rerere,
    SequencerOptions,
    Strategy,
    StrategyOptions,
    Tables,
    Todo,
    WorktreeLink,
}

use Class::{Data, Hooks, Nested, Object, Probe, Refused, Sample, Vetted};

/// The first match counts, in any letter case. `*` stands for any part of one name, and `/**` for
/// all that lies beneath. `NAME.lock` and `NAME.new` are data wherever `NAME` is known.
#[rustfmt::skip]
const TABLE: &[(Class, &str)] = &[
    // Objects. Git runs itself in the repositories that the alternates name.
    (Vetted(Syntax::Alternates), "objects/info/alternates"),
    (Data, "objects objects/loose-object-idx objects/pack/*.promisor"),
    (Object, "objects/** lfs/objects/**"),

    // References. A symbolic one has git write to the file that it names.
    (Data, "refs/**/*.lock"),
    (Vetted(Syntax::Ref), "HEAD *_HEAD refs/**"),
    (Vetted(Syntax::Tables), "reftable/tables.list"),
    (Data, "refs packed-refs reftable reftable/* ref_migration.* ref_migration.*/** logs logs/**"),
    (Data, "shallow shallow_*"),

    // The index. A checkout writes to whatever names it lists.
    (Vetted(Syntax::Index), "index"),
    (Data, "sharedindex.*.lock"),
    (Vetted(Syntax::Index), "sharedindex.*"),
    (Data, "index.* sharedindex_* next-index-*"),

    // What git runs, and where it finds that.
    (Vetted(Syntax::Config), "config config.worktree"),
    (Vetted(Syntax::CommonDir), "commondir"),
    (Vetted(Syntax::WorktreeLink), "gitdir"),
    (Hooks, "hooks"),
    (Sample, "hooks/*.sample"),
    (Refused, "hooks/**"),
    // Remotes in two forms that predate the configuration, and that git no longer writes.
    (Data, "remotes branches"),
    (Refused, "remotes/** branches/**"),
    // `git daemon` would serve the repository, and `git instaweb` run what is here.
    (Refused, "git-daemon-export-ok gitweb gitweb/**"),

    (Data, "modules worktrees locked"),
    (Nested, "modules/** worktrees/**"),

    // A stopped rebase, cherry-pick, revert or `am`, from which `--continue` takes its orders.
    (Vetted(Syntax::Todo), "rebase-merge/git-rebase-todo sequencer/todo"),
    (Vetted(Syntax::RefNames), "rebase-merge/update-refs rebase-merge/refs-to-delete"),
    (Vetted(Syntax::Strategy), "rebase-merge/strategy"),
    (Vetted(Syntax::StrategyOptions), "rebase-merge/strategy_opts"),
    (Vetted(Syntax::SequencerOptions), "sequencer/opts"),
    (Vetted(Syntax::ApplyOptions), "rebase-apply/apply-opt"),
    (Data, "sequencer sequencer/{abort-safety,head} rebased-patches"),
    (Data, "rebase-merge rebase-merge/{allow_rerere_autoupdate,amend,author-script,autostash,\
        cdate_is_adate,cmt.*,current,current-fixups,done,drop_redundant_commits,dropped,end,\
        git-rebase-todo.backup,gpg_sign_opt,head,head-name,ignore_date,interactive,\
        keep_redundant_commits,message,message-fixup,message-squash,msgnum,\
        no-reschedule-failed-exec,onto,onto_name,orig-head,patch,quiet,\
        reschedule-failed-exec,rewritten,rewritten-list,rewritten-pending,signoff,squash-onto,\
        stopped-sha,trailer,verbose}"),
    (Data, "rebase-apply rebase-apply/{0*,1*,2*,3*,4*,5*,6*,7*,8*,9*,abort-safety,\
        allow_rerere_autoupdate,applying,author-script,autostash,dirtyindex,final-commit,\
        gpg_sign_opt,head-name,info,keep,last,messageid,msg,next,onto,orig-head,original-commit,\
        patch,patch-merge-index,quiet,quoted-cr,rebasing,rerere-autoupdate,rewritten,scissors,sign,\
        signoff,stopped-sha,threeway,utf8,verbose}"),

    // Merges. Rerere reads and rewrites the files that its list names.
    (Vetted(Syntax::Rerere), "MERGE_RR"),
    (Data, "rr-cache rr-cache/** MERGE_MODE NOTES_MERGE_WORKTREE NOTES_MERGE_WORKTREE/*"),
    (Data, "BISECT_*.lock NOTES_MERGE_*.lock"),
    (Vetted(Syntax::Ref), "AUTO_MERGE MERGE_AUTOSTASH BISECT_* NOTES_MERGE_*"),

    // Text on its way to and from an editor, and what editors leave beside it.
    (Data, "*_EDITMSG *_MSG EDIT_DESCRIPTION REPLACE_EDITOBJ ADD_EDIT.patch addp-hunk-edit.diff"),
    (Data, ".gitsendemail.* *.swp *.swo *~ .DS_Store"),

    // Patterns choose among the user's own drivers and filters, as a `.gitattributes` can.
    (Data, "info info/{attributes,exclude,grafts,refs,refs_*,rev-cache,sparse-checkout}"),
    (Data, "info/fast-import info/fast-import/* fast_import_crash_* lost-found lost-found/**"),
    (Data, "description common common/** gc.log gc.pid fsmonitor--daemon* fsmonitor--daemon/**"),

    // `git svn` loads its caches as Perl objects.
    (Class::Unknown, "svn/.caches svn/.caches/**"),
    (Data, "svn svn/**"),

    // Git's own, libgit2's and JGit's.
    (Probe, "t?????? _git2_* tmplink"),

    // The records of tools that work beside git, and take no orders from them.
    (Data, "lfs lfs/** filter-repo filter-repo/** subtree-cache subtree-cache/** git-p4-tmp"),
    (Data, "git-crypt git-crypt/** gitk.cache GITGUI_* info/lefthook.checksum opencode"),
    (Data, ".probe-* .watchman-cookie-* .graphite_cache_persist .graphite_pr_info"),
];

/// The table with one pattern in each row.
static PATTERNS: LazyLock<Vec<(Class, String)>> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    for (class, words) in TABLE {
        for word in words.split(' ') {
            let (start, ends) = word.split_once('{').unwrap_or((word, ""));
            let ends = ends.trim_end_matches('}').split(',');
            patterns.extend(ends.map(|end| (*class, format!("{start}{end}"))));
        }
    }
    patterns
});

/// What `name`, a path within a git directory, is to it.
pub fn classify(name: &Path) -> Class {
    let find = |name: &[u8]| {
        let mut rows = PATTERNS.iter();
        let row = rows.find(|(_, pattern)| matches(pattern.as_bytes(), name));
        row.map(|(class, _)| *class)
    };
    let name = name.as_os_str().as_encoded_bytes();
    let draft = || {
        let stem = name.strip_suffix(b".lock").or(name.strip_suffix(b".new"));
        find(stem?).map(|_| Data)
    };
    // Scripts keep references of their own here, named as git's are.
    let is_root_ref = name.iter().all(|c| c.is_ascii_uppercase() || *c == b'_');
    let other = is_root_ref.then_some(Vetted(Syntax::Ref));
    find(name)
        .or_else(draft)
        .or(other)
        .unwrap_or(Class::Unknown)
}

/// The vetted files that have one fixed name, and that are small enough to read on every visit.
pub fn control_files() -> &'static [(&'static str, Syntax)] {
    static FILES: LazyLock<Vec<(&str, Syntax)>> = LazyLock::new(|| {
        let mut files = Vec::new();
        for (class, names) in TABLE {
            match *class {
                Vetted(Syntax::Ref | Syntax::Index) => {}
                Vetted(syntax) => files.extend(names.split(' ').map(|name| (name, syntax))),
                _ => {}
            }
        }
        files
    });
    &FILES
}

/// The hooks of githooks(5) that the far end of a fetch or a push can come to run.
pub const SERVER_HOOKS: [&str; 9] = [
    "post-index-change",
    "post-receive",
    "post-update",
    "pre-auto-gc",
    "pre-receive",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "update",
];

/// The hooks of githooks(5).
pub fn hooks() -> impl Iterator<Item = &'static str> {
    const LOCAL: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist \
        p4-post-changelist p4-pre-submit p4-prepare-changelist post-applypatch post-checkout \
        post-commit post-merge post-rewrite pre-applypatch pre-commit pre-merge-commit pre-push \
        pre-rebase prepare-commit-msg sendemail-validate";
    LOCAL.split(' ').chain(SERVER_HOOKS)
}

/// Whether a file of this name in a hooks directory could be run. Later versions of git add
/// hooks, and hook managers run further files, so only the samples are known to be idle.
pub fn is_hook(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    !name.ends_with(b".sample") && !name.ends_with(crate::quarantine::SUFFIX.as_bytes())
}

pub fn is_dot_git(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// Whether `path` is a `.git`, or lies in one.
pub fn in_dot_git(path: &Path) -> bool {
    path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', b'*'], _) => true,
        ([b'*', b'*', b'/', b'*', end @ ..], _) => name.ends_with(end),
        ([b'*', rest @ ..], _) => {
            let length = name.iter().take_while(|byte| **byte != b'/').count();
            (0..=length).any(|skip| matches(rest, &name[skip..]))
        }
        ([wanted, pattern @ ..], [byte, name @ ..]) => {
            (wanted.eq_ignore_ascii_case(byte) || *wanted == b'?' && *byte != b'/')
                && matches(pattern, name)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_of_gits_layout_page_has_its_class() {
        for (class, names) in [
            (
                Object,
                "objects/ab/cd objects/pack objects/info/packs objects/info/http-alternates",
            ),
            (
                Vetted(Syntax::Alternates),
                "objects/info/alternates Objects/INFO/alternates",
            ),
            (
                Vetted(Syntax::Ref),
                "HEAD ORIG_HEAD MY_REF refs/heads/config refs/replace/a",
            ),
            (Vetted(Syntax::Config), "config CONFIG config.worktree"),
            (Vetted(Syntax::Index), "index sharedindex.ab"),
            (
                Data,
                "packed-refs packed-refs.new config.lock refs/heads/a/b.lock info/refs",
            ),
            (
                Data,
                "info/grafts info/exclude logs/refs/heads/a shallow common COMMIT_EDITMSG",
            ),
            (
                Data,
                "rebase-apply/0001 rebase-merge/done rebase-merge/git-rebase-todo.lock",
            ),
            (
                Refused,
                "hooks/pre-commit hooks/a/b.sample hooks/a.lock remotes/a branches/a",
            ),
            (Nested, "modules/a/b worktrees/a/gitdir"),
            (Probe, "tAb12Cd"),
            (
                Class::Unknown,
                "safe sl/config info/next rebase-merge/next-year a/b.swp a.lock",
            ),
        ] {
            for name in names.split(' ') {
                assert_eq!(classify(Path::new(name)), class, "{name}");
            }
        }
    }
}
