//! What Cordon knows of common programs: which run others, and which only read or edit files.

use super::script::{MAX_NESTING, TooComplex, Word};
use crate::Access;

/// A program that runs the command that follows its own arguments: its name, its options that take
/// a value, and the number of its operands.
#[rustfmt::skip]
const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("timeout", &["-k", "-s", "--kill-after", "--signal"], 1),
    ("time", &["-f", "-o", "--format", "--output"], 0),
    ("nice", &["-n", "--adjustment"], 0),
    ("nohup", &[], 0),
    ("stdbuf", &["-i", "-o", "-e", "--input", "--output", "--error"], 0),
    ("command", &[], 0),
    ("builtin", &[], 0),
    ("exec", &["-a"], 0),
    ("env", &["-u", "-C", "--unset", "--chdir"], 0),
    ("xargs", &["-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s", "--arg-file", "--delimiter", "--max-args", "--max-procs"], 0),
    ("sudo", &["-u", "-g", "-C", "-D", "-h", "-p", "-R", "-T", "-U", "--user", "--group", "--chdir"], 0),
    ("doas", &["-u", "-C"], 0),
    ("setsid", &[], 0),
    ("ionice", &["-c", "-n", "--class", "--classdata"], 0),
    ("chrt", &[], 1),
    ("taskset", &[], 1),
    ("flock", &["-w", "-E", "--timeout"], 1),
    ("watch", &["-n", "--interval"], 0),
    ("strace", &["-e", "-o", "-s", "-u"], 0),
    ("unshare", &[], 0),
    ("busybox", &[], 0),
];

/// Wrappers that change nothing that an allow's author would mind.
const TRANSPARENT: [&str; 6] = ["timeout", "time", "nice", "nohup", "stdbuf", "command"];
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

/// Programs whose global options come before a subcommand.
#[rustfmt::skip]
const WITH_SUBCOMMANDS: [&str; 16] = [
    "git", "gh", "npm", "pnpm", "yarn", "cargo", "pip", "uv", "docker", "podman", "kubectl", "helm",
    "terraform", "aws", "gcloud", "systemctl",
];

/// Variables that cannot change which program runs, or what it loads.
#[rustfmt::skip]
const HARMLESS_VARIABLES: [&str; 19] = [
    "NODE_ENV", "LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CI",
    "RUST_BACKTRACE", "RUST_LOG", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "GOOS", "GOARCH",
    "CGO_ENABLED", "GO111MODULE", "COLUMNS", "LINES",
];

pub(super) fn is_harmless_variable(name: &str) -> bool {
    HARMLESS_VARIABLES.contains(&name) || name.starts_with("LC_")
}

pub fn line(words: &[Word]) -> String {
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    texts.join(" ")
}

/// The program's name without its directory.
pub(super) fn name(words: &[Word]) -> &str {
    let first = words.first().map_or("", |word| &word.text);
    first.rsplit('/').next().unwrap_or(first)
}

fn has(words: &[Word], options: &[&str]) -> bool {
    words
        .iter()
        .any(|word| options.contains(&word.text.as_str()))
}

/// The command that a wrapper runs.
fn wrapped(words: &[Word]) -> Option<&[Word]> {
    let &(wrapper, valued, operands) = WRAPPERS.iter().find(|wrapper| wrapper.0 == name(words))?;
    let mut rest = &words[1..];
    while let [word, after @ ..] = rest {
        let is_assignment = matches!(wrapper, "env" | "sudo") && word.text.contains('=');
        rest = match word.text.as_str() {
            "-v" | "-V" if wrapper == "command" => return None,
            option if valued.contains(&option) => after.get(1..)?,
            option if option.starts_with('-') || is_assignment => after,
            _ => break,
        };
    }
    rest.get(operands..).filter(|rest| !rest.is_empty())
}

/// The command itself, and every command that it runs by its arguments.
pub(super) fn commands_in(words: &[Word]) -> Result<Vec<&[Word]>, TooComplex> {
    let mut commands = vec![(words, 0)];
    let mut next = 0;
    while let Some(&(words, depth)) = commands.get(next) {
        next += 1;
        if depth > MAX_NESTING {
            return Err(TooComplex::Nesting);
        }
        commands.extend(wrapped(words).map(|inner| (inner, depth + 1)));
        if name(words) == "find" {
            let runs = |word: &Word| matches!(&*word.text, "-exec" | "-execdir" | "-ok" | "-okdir");
            for clause in words.split(|word| word.text == ";" || word.text == "+") {
                let start = clause.iter().position(runs);
                commands.extend(start.map(|start| (&clause[start + 1..], depth + 1)));
            }
        }
    }
    Ok(commands.into_iter().map(|(words, _)| words).collect())
}

/// The text that the command runs as shell. `input` is its here-documents and here-strings.
pub fn scripts_in(words: &[Word], input: &[String]) -> Result<Vec<String>, TooComplex> {
    let mut scripts = Vec::new();
    for words in commands_in(words)? {
        let after = |is_option: &dyn Fn(&str) -> bool| {
            let rest = words
                .iter()
                .skip_while(|word| !is_option(&word.text))
                .skip(1);
            let mut operands = rest.filter(|word| !word.text.starts_with('-'));
            operands.next().map(|word| word.text.clone())
        };
        let gives_script = |option: &str| {
            let is_short = option.starts_with('-') && !option.starts_with("--");
            is_short && option.contains('c') || option == "--command"
        };
        match name(words) {
            "eval" => scripts.push(line(&words[1..])),
            "trap" => scripts.extend(after(&|word| word == "trap")),
            "env" => scripts.extend(after(&|option| {
                option == "-S" || option == "--split-string"
            })),
            "watch" => scripts.extend(wrapped(words).map(line)),
            "su" | "flock" | "script" => scripts.extend(after(&gives_script)),
            shell if SHELLS.contains(&shell) => {
                scripts.extend(after(&gives_script));
                scripts.extend_from_slice(input);
            }
            _ => {}
        }
    }
    Ok(scripts)
}

/// The spellings under which a deny sees one command: as it is, without the program's directory,
/// and without global options.
pub(super) fn spellings(words: &[Word]) -> Vec<String> {
    let program = name(words);
    let from = |start: usize| {
        format!("{program} {}", line(&words[start..]))
            .trim_end()
            .to_owned()
    };
    let mut spellings = vec![line(words)];
    if words.first().is_some_and(|word| word.text != program) {
        spellings.push(from(1));
    }
    if WITH_SUBCOMMANDS.contains(&program) {
        // Each option may or may not take the next word as its value.
        let is_option = |index: usize| words[index].text.starts_with(['-', '+']);
        for index in (2..words.len()).take(4 * MAX_NESTING) {
            if !is_option(index - 1) && !is_option(index - 2) {
                break;
            }
            spellings.push(from(index));
        }
    }
    spellings
}

/// The command under its transparent wrappers, and whether `xargs` adds arguments to it.
pub(super) fn unwrapped(mut words: &[Word]) -> (&[Word], bool) {
    let mut has_more = false;
    while let Some(inner) = wrapped(words) {
        let own = &words[..words.len() - inner.len()];
        let is_bare_xargs = own.len() == 1 && own[0].text == "xargs";
        // `time -o FILE` writes a file.
        let is_transparent = TRANSPARENT.contains(&own[0].text.as_str())
            && !own.iter().any(|word| word.is_dynamic)
            && (own[0].text != "time" || own[1..].iter().all(|word| word.text == "-p"));
        if !is_transparent && !is_bare_xargs {
            break;
        }
        has_more |= is_bare_xargs;
        words = inner;
    }
    (words, has_more)
}

/// It runs or deletes whatever its arguments say, so no wildcard may allow it.
pub(super) fn needs_an_exact_rule(words: &[Word]) -> bool {
    let acts = [
        "-exec", "-execdir", "-ok", "-okdir", "-delete", "-fls", "-fprint", "-fprint0", "-fprintf",
    ];
    match name(words) {
        "watch" | "setsid" | "ionice" | "flock" => true,
        "find" => has(words, &acts),
        _ => false,
    }
}

/// It changes nothing, and runs nothing else.
pub(super) fn is_read_only(words: &[Word]) -> bool {
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    let starts = |prefixes: &[&str]| {
        texts
            .iter()
            .any(|text| prefixes.iter().any(|p| text.starts_with(p)))
    };
    match texts[..] {
        [
            "ls" | "cat" | "echo" | "pwd" | "head" | "tail" | "grep" | "wc" | "which" | "diff",
            ..,
        ]
        | [
            "stat" | "du" | "cd" | "true" | "false" | "basename" | "dirname",
            ..,
        ] => true,
        ["find", ..] => !needs_an_exact_rule(words),
        ["git", "branch" | "tag" | "remote", ref rest @ ..] => {
            let lists = [
                "-v",
                "-vv",
                "-a",
                "-r",
                "-l",
                "--list",
                "--all",
                "--show-current",
            ];
            rest.iter().all(|option| lists.contains(option))
        }
        [
            "git",
            "status" | "log" | "diff" | "show" | "blame" | "rev-parse" | "ls-files",
            ..,
        ] => {
            let leaves = texts
                .iter()
                .any(|text| text.starts_with(['/', '~']) || text.contains("../"));
            !leaves && !starts(&["--ou", "--ext", "--no-index", "--textconv", "--contents"])
        }
        _ => false,
    }
}

/// A command that the mode `acceptEdits` passes, if its paths are in the working directories.
pub(super) fn is_simple_edit(words: &[Word]) -> bool {
    let is_substitution = |script: &Word| {
        let fields: Vec<_> = script.text.split('/').collect();
        let is_flag = |c: char| c.is_ascii_digit() || "gIip".contains(c);
        matches!(fields[..], ["s", _, _, flags] if flags.chars().all(is_flag))
            && !script.text.contains(['\n', ';', '['])
    };
    match words.first().map(|word| word.text.as_str()) {
        Some("mkdir" | "touch" | "rm" | "rmdir" | "mv" | "cp") => true,
        Some("sed") => {
            let (options, operands): (Vec<_>, Vec<_>) =
                words[1..].iter().partition(|w| w.text.starts_with('-'));
            options
                .iter()
                .all(|option| matches!(&*option.text, "-i" | "-E" | "-r" | "-n"))
                && operands
                    .first()
                    .is_some_and(|script| is_substitution(script))
        }
        _ => false,
    }
}

/// The files that a known program names, or nothing if the program is not one of those.
pub(super) fn files_of(words: &[Word]) -> Option<Vec<(Access, Word)>> {
    let program = name(words);
    let in_place = |word: &Word| word.text.starts_with("-i") || word.text.starts_with("--in-place");
    let access = match program {
        "touch" | "mkdir" | "rm" | "rmdir" | "mv" | "cp" | "ln" | "tee" | "truncate" => {
            Access::Write
        }
        "chmod" | "chown" | "chgrp" | "unlink" | "shred" => Access::Write,
        "sed" if words.iter().any(in_place) => Access::Write,
        "cat" | "head" | "tail" | "less" | "more" | "wc" | "diff" | "cmp" | "stat" | "du"
        | "ls" | "cd" | "find" | "grep" | "rg" | "sed" | "awk" | "jq" | "sort" | "uniq" | "cut"
        | "nl" | "tac" | "od" | "xxd" | "base64" | "strings" | "file" | "source" | "." => {
            Access::Read
        }
        _ => return None,
    };
    let mut operands = Vec::new();
    let mut files = Vec::new();
    let mut has_options = true;
    for word in &words[1..] {
        let text = word.text.as_str();
        if !has_options || !text.starts_with(['-', '(', '!']) || word.is_dynamic {
            operands.push(word.clone());
        } else if program == "find" && !matches!(text, "-H" | "-L" | "-P" | "--") {
            break;
        } else if text == "--" {
            has_options = false;
        } else if text.contains('/') || text.contains("..") {
            // An option with a path attached, as in `--file=/x` or `-t../x`.
            let start = text.find('=').map(|at| at + 1).or(text.find(['/', '.']));
            let text = text[start.unwrap_or(0)..].to_owned();
            files.push((
                access,
                Word {
                    text,
                    ..word.clone()
                },
            ));
        }
    }
    let is_pattern_option = |word: &Word| {
        let is_short = word.text.starts_with('-') && !word.text.starts_with("--");
        is_short && word.text.contains(['e', 'f'])
            || ["--regexp", "--file", "--expression"]
                .iter()
                .any(|o| word.text.starts_with(o))
    };
    let first_is_no_file = match program {
        "grep" | "rg" | "sed" | "awk" | "jq" => !words.iter().any(is_pattern_option),
        "chmod" | "chown" | "chgrp" => true,
        _ => false,
    };
    if program == "cd" && operands.is_empty() {
        operands.push(Word {
            text: "~".to_owned(),
            is_from_home: true,
            is_dynamic: words.len() > 1,
            ..Word::default()
        });
    }
    let has_target_option = words.iter().any(|word| {
        word.text.starts_with("--t")
            || word.text.starts_with('-') && !word.text.starts_with("--") && word.text.contains('t')
    });
    let count = operands.len();
    for (index, word) in operands
        .into_iter()
        .enumerate()
        .skip(usize::from(first_is_no_file))
    {
        let is_source = matches!(program, "cp" | "ln") && index + 1 < count && !has_target_option;
        files.push((if is_source { Access::Read } else { access }, word));
    }
    Some(files)
}
