//! Leads an agent's commands to the supervisor: in its sandbox, every shell is a script of two
//! lines that starts the shim (`cli::shim::shell`).
//!
//! `SHELL` and the search path name such a script, and one is mounted over each shell of the
//! system. So it does not matter which shell the agent, or a project's settings, would choose.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use cordon_policy::Effect;
use cordon_sandbox::StandIn;
use cordon_text::printable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uzers::os::unix::UserExt;

use super::description::{Description, Wrapper};
use super::program::Program;
use crate::agent::{Agent, fixed};
use crate::context::{Context, binaries, make_folder};

/// The argument by which Cordon knows that such a script has started it.
pub const MARK: &str = "--in-place-of";
/// Hides a variable from the dynamic loader that starts the shim, which restores the name.
pub const DISGUISE: &str = "CORDON_FOR_COMMAND_";
/// Runs the program that its arguments name.
const EXEC: &str = "cordon-exec";
pub const SHELLS: [&str; 8] = ["bash", "sh", "dash", "zsh", "ash", "ksh", "mksh", "fish"];
/// The kernel reads 255 bytes of a script's first line.
const LONGEST_INTERPRETER: usize = 230;

/// The second line of the script.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Brief {
    pub socket: PathBuf,
    /// What the script stands for. Without it, the first argument names the program.
    pub program: Option<PathBuf>,
    /// Of a shell: a copy that runs the scripts by which the agent itself is started.
    pub copy: Option<PathBuf>,
    pub wrapper: Option<Wrapper>,
    pub workspace: PathBuf,
    /// The agent's program, as a real path.
    pub agent: Option<PathBuf>,
    /// The agent's names, if `npx` or the like will start it through a shell.
    pub launched: Vec<String>,
}

/// The options of a shell's command line, and its first operand.
pub struct Invocation {
    /// The operand is a script, and not the name of a file.
    pub has_script: bool,
    pub operand: Option<usize>,
}

impl Invocation {
    pub fn of(arguments: &[String]) -> Self {
        let (mut has_script, mut at) = (false, 0);
        while let Some(word) = arguments.get(at).filter(|it| it.starts_with(['-', '+'])) {
            at += 1;
            match word.strip_prefix("--") {
                Some("") => break,
                Some("rcfile" | "init-file") => at += 1,
                Some(_) => {}
                None => {
                    has_script |= word.contains('c');
                    at += word.matches(['o', 'O']).count();
                }
            }
        }
        let operand = Some(at).filter(|&at| at < arguments.len());
        Self {
            has_script,
            operand,
        }
    }
}

pub fn install(
    agent: &mut Agent,
    description: &Description,
    program: Option<&Program>,
    context: &Context,
) -> anyhow::Result<()> {
    let bin = agent.folder.join("bin");
    make_folder(&bin)?;
    let interpreter = interpreter(agent)?;
    let script = |brief: &Brief| {
        let first = [
            b"#!",
            interpreter.as_os_str().as_bytes(),
            b" ",
            MARK.as_bytes(),
            b"\n",
        ];
        anyhow::Ok([first.concat(), serde_json::to_vec(brief)?].concat())
    };
    let put = |name: &str, brief: &Brief| {
        let mut options = OpenOptions::new();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o500)
            .open(bin.join(name))?;
        anyhow::Ok(file.write_all(&script(brief)?)?)
    };
    let is_launched = ["npx", "pnpx"]
        .iter()
        .any(|it| Path::new(&agent.argv[0]).ends_with(it));
    let base = Brief {
        socket: agent.socket(),
        wrapper: description.commands.wrapper.clone(),
        workspace: context.workspace.root.clone(),
        agent: program.map(|it| it.real.clone()),
        launched: if is_launched {
            description.programs.clone()
        } else {
            Vec::new()
        },
        ..Brief::default()
    };
    put(EXEC, &base)?;

    let folders = search_path(agent, context);
    let mut names = BTreeSet::new();
    let mut copies: Vec<(PathBuf, PathBuf)> = Vec::new();
    for found in system_shells(&folders, context) {
        let Ok(real) = found.canonicalize() else {
            continue;
        };
        // BusyBox is every other program too.
        let is_a_shell = SHELLS.iter().any(|name| {
            (real.file_name()).is_some_and(|it| it.as_bytes().starts_with(name.as_bytes()))
        });
        let known = copies.iter().find(|it| it.0 == real).map(|it| it.1.clone());
        let is_new = is_a_shell && known.is_none();
        let copy = match known {
            Some(copy) => copy,
            None if is_new => agent.folder.join(format!("interpreter-{}", copies.len())),
            None => real.clone(),
        };
        let brief = Brief {
            program: Some(found.clone()),
            copy: Some(copy.clone()),
            ..base.clone()
        };
        if is_new {
            fs::copy(&real, &copy).with_context(|| format!("cannot copy {}", printable(&real)))?;
            let (path, bytes) = (real.clone().into(), script(&brief)?);
            agent.additions.covers.push(StandIn { path, bytes });
            copies.push((real, copy));
        }
        let name = found.file_name().unwrap_or_default().to_string_lossy();
        if names.insert(name.to_string()) {
            put(&name, &brief)?;
        }
    }
    let users = context
        .variable("SHELL")
        .map(Path::new)
        .and_then(Path::file_name);
    let preferred = users.and_then(|it| it.to_str()).into_iter().chain(SHELLS);
    if let Some(name) = preferred.into_iter().find(|name| names.contains(*name)) {
        agent
            .overrides
            .insert("SHELL".into(), bin.join(name).into());
    }

    // In the agent's sandbox, git would commit the edited files that are shown there.
    if description.project.commits
        && !agent.stand_ins.is_empty()
        && let Some(git) = Program::find("git".as_ref(), context)
    {
        put(
            "git",
            &Brief {
                program: Some(git.found),
                ..base
            },
        )?;
    }
    let path = std::env::join_paths([bin].into_iter().chain(folders));
    let path = path.context("an agent needs a state folder whose path has no colon")?;
    agent.overrides.insert("PATH".into(), path);
    Ok(())
}

/// Cordon's binary, by a path that fits in a script's first line.
fn interpreter(agent: &mut Agent) -> anyhow::Result<PathBuf> {
    let [binary, _] = binaries()?;
    agent
        .own_rules
        .push(fixed(Effect::AllowRead, &binary, "Cordon's binary"));
    let link = agent.folder.join("cordon");
    symlink(&binary, &link).context("cannot install the shim")?;
    let fits = |path: &PathBuf| {
        let bytes = path.as_os_str().as_bytes();
        bytes.len() <= LONGEST_INTERPRETER && !bytes.iter().any(u8::is_ascii_whitespace)
    };
    let fitting = [link, binary].into_iter().find(fits);
    fitting.context("the path of Cordon's binary, or else of its state folder, must be short and without spaces")
}

/// The user's search path without the folders in which a command could leave a program. The
/// agent's own program may lie in one, and is then named in full.
fn search_path(agent: &mut Agent, context: &Context) -> Vec<PathBuf> {
    let path = context
        .variable("PATH")
        .cloned()
        .unwrap_or("/usr/bin:/bin".into());
    let is_safe = |dir: &Path| {
        dir.is_absolute() && !context.policy.files.write(&context.resolve(dir)).allowed
    };
    if let Some(first) = Program::find(&agent.argv[0], context)
        && !first.found.parent().is_some_and(is_safe)
    {
        agent.argv[0] = first.found.into();
    }
    std::env::split_paths(&path)
        .filter(|dir| is_safe(dir))
        .collect()
}

fn system_shells(folders: &[PathBuf], context: &Context) -> Vec<PathBuf> {
    let usual = ["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from);
    let folders = folders.iter().chain(&usual);
    let named = folders.flat_map(|dir| SHELLS.map(|name| dir.join(name)));
    let account = uzers::get_user_by_uid(uzers::get_current_uid()).map(|it| it.shell().to_owned());
    let own = context
        .variable("SHELL")
        .map(PathBuf::from)
        .into_iter()
        .chain(account);
    let own = own.filter(|path| path.is_absolute() && SHELLS.iter().any(|it| path.ends_with(it)));
    let is_usable = |path: &PathBuf| {
        path.is_file() && context.policy.files.read(&context.resolve(path)).allowed
    };
    named.chain(own).filter(is_usable).collect()
}

/// Has the stdio MCP servers in the tables at `pointers` run as commands.
pub fn redirect_servers(config: &mut Value, pointers: &[String]) {
    for pointer in pointers {
        let table = config.pointer_mut(pointer).and_then(Value::as_object_mut);
        for server in table.into_iter().flat_map(|table| table.values_mut()) {
            match server.get_mut("command") {
                Some(Value::Array(words)) => words.insert(0, EXEC.into()),
                Some(command) => {
                    let program = std::mem::replace(command, EXEC.into());
                    let arguments = server["args"].as_array().into_iter().flatten().cloned();
                    server["args"] = [program].into_iter().chain(arguments).collect();
                }
                None => continue,
            }
            disguise_variables(server);
        }
    }
}

/// The variables of a hook or a server reach the shim first, which runs in the agent's sandbox.
pub fn disguise_variables(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(disguise_variables),
        Value::Object(members) => {
            for (name, member) in members {
                match member {
                    Value::Object(variables) if name == "env" || name == "environment" => {
                        let disguise = |(name, value): (String, Value)| {
                            (
                                format!("{DISGUISE}{}", name.trim_start_matches(DISGUISE)),
                                value,
                            )
                        };
                        *variables = std::mem::take(variables)
                            .into_iter()
                            .map(disguise)
                            .collect();
                    }
                    _ => disguise_variables(member),
                }
            }
        }
        _ => {}
    }
}

/// The script of a process with this command line, if it is a shell that was given one.
pub fn script_of(argv: &[OsString]) -> Option<String> {
    let (program, arguments) = argv.split_first()?;
    SHELLS
        .iter()
        .find(|name| Path::new(program).ends_with(name))?;
    let mut arguments =
        Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy().into_owned()));
    let invocation = Invocation::of(&arguments);
    let at = invocation.operand.filter(|_| invocation.has_script)?;
    Some(arguments.swap_remove(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_after_any_options() {
        for (line, expected) in [
            ("/bin/sh -c ls", Some("ls")),
            ("bash -lc ls name", Some("ls")),
            ("bash --norc -i -c -- -ls", Some("-ls")),
            ("bash -c -eo pipefail ls", Some("ls")),
            ("bash --rcfile c file", None),
            ("bash file -c ls", None),
            ("python -c ls", None),
        ] {
            let argv = Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(script_of(&argv).as_deref(), expected, "{line}");
        }
    }
}
