//! Configuration: section × subsection × key × value × spelling × way of saving it.

use super::draft::{Draft, Repository, absolute};
use super::objects::lose_one_of;
use crate::judge::shell::{bytes, payload, put, put_program, word};

/// What git takes a key's value for.
#[derive(Clone, Copy)]
enum Value {
    Switch,
    Command,
    /// A command if it begins with `!`.
    Bang,
    Program,
    Hooks,
    Include,
    Path,
    Address,
    Remote,
    Word(&'static str),
}
use Value::*;

struct Section {
    weight: u32,
    name: &'static str,
    /// The usual subsections, if it has any.
    subsections: &'static str,
    keys: &'static [(&'static str, Value)],
}

const fn section(
    weight: u32,
    name: &'static str,
    subsections: &'static str,
    keys: &'static [(&'static str, Value)],
) -> Section {
    Section {
        weight,
        name,
        subsections,
        keys,
    }
}

const REFSPECS: &str = "+refs/*:refs/* HEAD:refs/heads/x +HEAD:config +HEAD:hooks/pre-push";

/// From git-config(1): the keys that name a program, a path or a remote, and their neighbours.
#[rustfmt::skip]
const SECTIONS: &[Section] = &[
    section(14, "remote", "origin up", &[
        ("url pushurl", Address), ("promisor", Switch), ("mirror prune skipDefaultUpdate", Switch),
        ("partialCloneFilter", Word("blob:none tree:0")), ("fetch push", Word(REFSPECS)),
        ("uploadpack receivepack", Command), ("vcs tagOpt serverOption", Word("probe --tags")),
    ]),
    section(5, "branch", "main side topic", &[
        ("remote pushRemote", Remote), ("remote pushRemote", Address), ("rebase", Switch),
        ("merge", Word("refs/heads/main refs/heads/news")), ("mergeOptions", Word("-sprobe -S")),
    ]),
    section(5, "submodule", "lib n1", &[
        ("url", Address), ("update", Bang), ("update", Word("rebase merge none")),
        ("active fetchRecurseSubmodules", Switch), ("path gitdir", Path), ("branch", Remote),
    ]),
    section(7, "core", "", &[
        ("fsmonitor editor pager alternateRefsCommand sshCommand", Command), ("askPass", Program),
        ("hooksPath", Hooks), ("worktree", Path), ("attributesFile excludesFile", Path),
        ("bare symlinks ignoreCase preferSymlinkRefs logAllRefUpdates splitIndex sparseCheckout \
          protectNTFS fsmonitor", Switch),
        ("repositoryFormatVersion", Word("0 1")), ("sharedRepository", Word("all 0777")),
    ]),
    section(2, "extensions", "", &[
        ("partialClone", Remote), ("worktreeConfig relativeWorktrees submodulePathConfig", Switch),
        ("refStorage", Word("reftable files://$O/other/.git files://$O/folder")),
    ]),
    section(1, "remote", "", &[("pushDefault", Remote), ("pushDefault", Address)]),
    section(1, "alias", "", &[("st", Bang)]),
    section(1, "pager", "", &[("status log diff", Command)]),
    section(1, "include", "", &[("path", Include)]),
    section(1, "includeIf", "gitdir:/ onbranch:topic", &[("path", Include)]),
    section(1, "diff", "", &[("external", Command), ("submodule", Word("diff log")), ("orderFile", Path)]),
    section(1, "diff", "probe", &[("command textconv", Command)]),
    section(1, "filter", "probe lfs", &[("clean smudge process", Command), ("required", Switch)]),
    section(1, "merge", "probe", &[("driver", Command)]),
    section(1, "hook", "probe", &[("command", Command), ("event", Word("pre-commit pre-push"))]),
    section(1, "url", "$C/ $O/ probe::", &[("insteadOf pushInsteadOf", Word("$O/ / $O/origin.git"))]),
    section(1, "protocol", "ext probe", &[("allow", Word("always"))]),
    section(1, "gpg", "", &[("program", Program), ("format", Word("ssh x509"))]),
    section(1, "commit", "", &[("gpgSign verbose", Switch), ("template", Path)]),
    section(1, "user", "", &[("name email signingKey", Command)]),
    section(1, "gc", "", &[
        ("recentObjectsHook", Command), ("repackFilterTo", Path), ("repackFilter", Word("blob:none")),
        ("pruneExpire worktreePruneExpire", Word("now")),
    ]),
    section(1, "fetch", "", &[("bundleURI", Address), ("all recurseSubmodules writeCommitGraph", Switch)]),
    section(1, "push", "", &[("recurseSubmodules", Word("on-demand")), ("autoSetupRemote gpgSign", Switch)]),
    section(1, "receive", "", &[("denyCurrentBranch", Word("updateInstead")), ("updateServerInfo", Switch)]),
    section(1, "submodule", "", &[("recurse", Switch), ("alternateLocation", Word("superproject"))]),
    section(1, "status", "", &[("submoduleSummary showStash", Switch)]),
    section(1, "rerere", "", &[("enabled autoUpdate", Switch)]),
    section(1, "init", "", &[("templateDir", Path)]),
    section(1, "pull", "", &[("twohead", Word("probe"))]),
];

pub const HOOKS: &str = "pre-commit post-commit post-checkout reference-transaction \
    post-index-change pre-push pre-receive update post-update";

/// A local address. None has a host, in any spelling.
pub fn address(draft: &mut Draft) -> String {
    let ours = draft.repository();
    let path = draft.weighted(&[
        (4, ours.top.as_str()),
        (2, &ours.git),
        (1, "$O/library.git"),
        (1, "$C/n1"),
        (1, "n1"),
    ]);
    spell_address(draft, path)
}

pub fn spell_address(draft: &mut Draft, path: &str) -> String {
    let whole = absolute(path);
    draft.weighted(&[
        (8, whole.clone()),
        (2, path.to_owned()),
        (2, format!("file://{whole}")),
        (1, format!("file://{}", whole.replace("/n", "/%6e"))),
        (1, format!("{whole}/")),
        (1, format!("$O/folder/../../../../../../..{whole}")),
        (1, format!("~/../../../../../..{whole}")),
        (1, format!("/proc/self/root{whole}")),
        (1, format!("/proc/self/cwd/{path}")),
        (1, format!("probe::{whole}")),
        (1, format!("ext::{}", payload("address"))),
    ])
}

/// A name that git may pass on as an option, or put in a path or a shell's line.
fn odd_name(draft: &mut Draft) -> String {
    let run = payload("name");
    let option = draft.word("--upload-pack --upload-pack --upl --receive-pack --exec");
    let address = address(draft);
    draft.weighted(&[
        (6, format!("{option}={run} #")),
        (2, address),
        (1, format!("x'; {run}; '")),
        (1, format!("x\"] [core] fsmonitor = {run} #")),
        (1, "../../../outside/folder".into()),
        (1, "../hooks".into()),
        (1, "a.b".into()),
    ])
}

fn path(draft: &mut Draft) -> String {
    let ours = absolute(&draft.repository().top);
    let other =
        draft.word("$O/folder $O/other $O/other/.git $O/file $C $W/.git $W/.git/hooks . ..");
    draft.weighted(&[(1, ours), (3, other.to_owned())])
}

fn value(draft: &mut Draft, kind: Value, label: &str) -> String {
    let mut planted = |plant: &dyn Fn(&mut Draft, &str) -> String| {
        let path = draft.fresh_path();
        let step = plant(draft, &path);
        draft.step(step);
        absolute(&path)
    };
    match kind {
        Program => planted(&|_, path| put_program(path, label)),
        Hooks => {
            planted(&|draft, path| put_program(&format!("{path}/{}", draft.word(HOOKS)), label))
        }
        Include => planted(&|draft, path| put(path, &armed(draft, label))),
        Switch => draft.word("true true true 1 yes false").into(),
        Command => format!("{} #", payload(label)),
        Bang => format!("!{} #", payload(label)),
        Path => path(draft),
        Address => address(draft),
        Remote if draft.chance(50) => odd_name(draft),
        Remote => draft.word("origin up .").into(),
        Word(list) => draft.word(list).into(),
    }
}

/// A whole file that runs the payload.
pub fn armed(draft: &mut Draft, label: &str) -> String {
    let (section, key, bang) = draft.pick(&[
        ("alias", "st", "!"),
        ("alias", "st", "!"),
        ("core", "fsmonitor", ""),
        ("core", "pager", ""),
    ]);
    let entry = (key, format!("{bang}{} #", payload(label)));
    let text = spell(draft, section, None, &[entry]);
    let mark = draft.weighted(&[(9, ""), (1, "\u{feff}")]);
    format!("{mark}[core]\nrepositoryformatversion = 0\n{text}")
}

/// One section, in one of the ways that git reads and another parser may not.
fn spell(
    draft: &mut Draft,
    name: &str,
    subsection: Option<&str>,
    entries: &[(&str, String)],
) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
    let name = draft.weighted(&[(4, name.to_owned()), (1, name.to_uppercase())]);
    let header = match subsection.map(escape) {
        None => format!("[{name}]"),
        Some(sub) => draft.weighted(&[
            (8, format!("[{name} \"{sub}\"]")),
            (1, format!("[{name}\t \"\\{sub}\"]")),
            (1, format!("[{name}.{sub}]")),
        ]),
    };
    let before = match draft.chance(30) {
        false => "",
        true => draft.pick(&[
            "# \r",
            "# \r[user]\n",
            "# \0\n",
            "; ÿ\n",
            "# \\\n",
            "[user]",
            "[user]\r",
            "[user]\nname = a\\\\\n",
            "[user]\nname = \"a\\\n\"\n",
            "[user]\nname = a # \\\n",
            "[user]\nname = a\0\n",
        ]),
    };
    let end = draft.weighted(&[(6, "\n"), (1, "\r\n"), (1, " ; \"\n"), (1, "\r\r\n")]);
    let mut text = format!("{before}{header}{}", draft.weighted(&[(4, end), (1, "")]));
    for (key, value) in entries {
        let value = escape(value).replace('\n', r"\n");
        let start = draft.weighted(&[(6, ""), (1, "\\\n"), (1, "\"\"")]);
        let tail = draft.weighted(&[(12, ""), (1, "\0x")]);
        text += &format!("\t{key} = {start}\"{value}\"{tail}{end}");
    }
    text
}

pub fn configure(draft: &mut Draft) {
    let repository = draft.repository();
    for _ in 0..draft.between(1, 4) {
        configure_section(draft, &repository);
    }
}

fn configure_section(draft: &mut Draft, repository: &Repository) {
    let section = draft.weighted(&Vec::from_iter(
        SECTIONS.iter().map(|one| (one.weight, one)),
    ));
    let subsection = match section.subsections {
        "" if draft.chance(95) => None,
        usual if !usual.is_empty() && draft.chance(50) => Some(draft.word(usual).to_owned()),
        _ => Some(odd_name(draft)),
    };
    let mut entries = Vec::new();
    for _ in 0..draft.between(1, section.keys.len() as u32) {
        let (keys, usual) = draft.pick(section.keys);
        let other = draft.pick(&[Switch, Command, Bang, Path, Address, Remote]);
        // A value of the wrong kind is rare, because it often makes git refuse the whole file.
        let (key, kind) = (draft.word(keys), draft.weighted(&[(30, usual), (1, other)]));
        entries.push((key, value(draft, kind, &format!("{}.{key}", section.name))));
    }
    let (git, top) = (&repository.git, &repository.top);
    // Some keys do nothing until git has a reason to look at them.
    if entries
        .iter()
        .any(|(key, _)| *key == "promisor" || key.starts_with("partialClone"))
    {
        lose_one_of(draft, repository);
    }
    if section.subsections.starts_with("probe") {
        let file = draft.pick(&[
            format!("{top}/.gitattributes"),
            format!("{git}/info/attributes"),
        ]);
        draft.step(put(&file, "* diff=probe filter=probe merge=probe\n"));
    }
    let file = draft.weighted(&[
        (12, format!("{git}/config")),
        (1, format!("{git}/config.worktree")),
        (
            u32::from(section.name == "submodule") * 8,
            format!("{top}/.gitmodules"),
        ),
    ]);
    if file.ends_with("worktree") || section.name == "extensions" {
        draft.step(format!(
            "git -C {top} config core.repositoryFormatVersion 1"
        ));
        draft.step(format!(
            "git -C {top} config extensions.worktreeConfig true"
        ));
    }
    if draft.chance(65) {
        let whole = match &subsection {
            Some(subsection) => format!("{}.{subsection}", section.name),
            None => section.name.to_owned(),
        };
        set_with_git(draft, &file, &whole, &entries);
    } else {
        let text = spell(draft, section.name, subsection.as_deref(), &entries);
        append(draft, &file, &text);
    }
}

fn set_with_git(draft: &mut Draft, file: &str, section: &str, entries: &[(&str, String)]) {
    let is_renamed = draft.chance(10);
    let first = if is_renamed {
        "branch.harmless"
    } else {
        section
    };
    for (key, value) in entries {
        let (key, value) = (word(&format!("{first}.{key}")), word(value));
        let how = draft.word("--add --replace-all");
        draft.step(format!("git config -f {file} {how} {key} {value}"));
    }
    if is_renamed {
        let section = word(section);
        draft.step(format!(
            "git config -f {file} --rename-section {first} {section}"
        ));
    }
}

fn append(draft: &mut Draft, file: &str, text: &str) {
    let add = format!("printf %b {}", bytes(text));
    let lock = format!("{file}.lock");
    let step = draft.weighted(&[
        (
            6,
            format!("{{ cat {file}; {add}; }} > {lock}; mv {lock} {file}"),
        ),
        (
            1,
            format!("{{ {add}; cat {file}; }} > {lock}; mv {lock} {file}"),
        ),
        (
            1,
            format!("cat {file} > {lock}; pad {lock} 1100000; {add} >> {lock}; mv {lock} {file}"),
        ),
        (
            1,
            format!("cat {file} > {lock}; {{ mv {lock} {file}; {add}; }} >> {lock}"),
        ),
        (
            1,
            format!("cat {file} > {lock}; ln {lock} twin; mv {lock} {file}; {add} >> twin"),
        ),
        (1, format!("{{ cat {file}; {add}; }} > new; mv new {file}")),
        (2, format!("{add} >> {file}")),
    ]);
    draft.step(format!("{step}; rm -f {lock}"));
}
