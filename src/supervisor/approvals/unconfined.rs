//! A command that is to run outside the sandbox.
//!
//! Of all that the agent sends, only the words and the directory count, and the person sees both.
//! Programs are found where no sandbox can write, the environment is the operator's, and there is
//! no input.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use cordon_files::resolve_noting;
use cordon_policy::View;
use cordon_protocol::approval::Subject;
use cordon_shell::literal::{self, Token};
use cordon_sys::{self as sys, portable};
use cordon_text::printable;
use rustix::fs::{Access, Mode, OFlags};

use crate::context::Context;

/// What fits on a screen. Nothing is shown in part.
const LONGEST_SHOWN: usize = 1600;
const SHELL: &str = "/bin/sh";

pub struct UnconfinedCommand {
    tokens: Vec<Token>,
    env: BTreeMap<OsString, OsString>,
    /// The directory that was shown, whatever has become of its name.
    cwd: OwnedFd,
    shown_cwd: String,
}

impl UnconfinedCommand {
    /// `views` are those of the session's sandboxes. The error says why it may not leave.
    pub fn plan(
        mut tokens: Vec<Token>,
        cwd: &Path,
        context: &Context,
        views: Vec<View>,
    ) -> Result<Self, String> {
        if context.draft.is_some() {
            return Err("there it would miss the draft, and change the checkout".to_owned());
        }
        let opened = rustix::fs::open(
            cwd,
            portable::FIND | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let cwd =
            opened.map_err(|errno| format!("its directory cannot be entered there: {errno}"))?;
        let real_cwd = portable::real_path(&cwd)
            .ok()
            .filter(|real| real.to_str() == Some(&printable(real)));
        let real_cwd = real_cwd.ok_or("its directory's name cannot be shown to a person")?;

        let writable = Writable(views);
        let mut env = context.policy.env.apply(&context.env);
        let path = env
            .remove(OsStr::new("PATH"))
            .unwrap_or("/usr/bin:/bin".into());
        let folders: Vec<_> = env::split_paths(&path)
            .filter(|dir| dir.is_absolute() && !writable.reaches(dir))
            .collect();
        // To a shell, an empty PATH means the current directory.
        let path = env::join_paths(&folders)
            .ok()
            .filter(|path| !path.is_empty());
        env.insert(
            "PATH".into(),
            path.ok_or("a sandbox can write every folder on PATH")?,
        );
        env.insert("PWD".into(), real_cwd.clone().into());
        if writable.reaches(Path::new(SHELL)) {
            return Err(format!("a sandbox can write {SHELL}"));
        }
        for token in &mut tokens {
            if let Token::Program(name) = token {
                *name = find_program(name, &real_cwd, &folders, &writable)?;
            }
        }
        let shown_cwd = printable(real_cwd);
        if literal::show(&tokens).len() + shown_cwd.len() > LONGEST_SHOWN {
            return Err(format!(
                "at more than {LONGEST_SHOWN} characters it is too long to show to a person"
            ));
        }
        Ok(Self {
            tokens,
            env,
            cwd,
            shown_cwd,
        })
    }

    /// What a person is shown, and the log records.
    pub fn subject(&self) -> Subject {
        Subject::Command {
            command: literal::show(&self.tokens),
            cwd: self.shown_cwd.clone(),
            confined: false,
        }
    }

    /// The child leads a new session, so it has no terminal and its pid names its process group.
    pub fn spawn(self, [stdout, stderr]: [OwnedFd; 2]) -> io::Result<Child> {
        let mut command = Command::new(SHELL);
        command
            .args(literal::for_shell(&self.tokens))
            .env_clear()
            .envs(&self.env)
            .current_dir(portable::handle(&self.cwd));
        sys::process::spawn_detached(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr))
    }
}

/// The program's absolute path. Links are kept, since a program may go by the name it is called.
pub fn find_program(
    name: &str,
    cwd: &Path,
    folders: &[PathBuf],
    writable: &Writable,
) -> Result<String, String> {
    let is_program =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let found = match name.contains('/') {
        true => Some(cwd.join(name)).filter(is_program),
        false => folders
            .iter()
            .map(|folder| folder.join(name))
            .find(is_program),
    };
    let found = found.ok_or(format!(
        "there is no program \"{name}\" outside the writable folders"
    ))?;
    if writable.reaches(&found) {
        return Err(format!(
            "a sandbox can write its program, {}",
            found.display()
        ));
    }
    found
        .into_os_string()
        .into_string()
        .map_err(|_| format!("the path of \"{name}\" is not UTF-8"))
}

/// What each of the session's sandboxes sees.
pub struct Writable(pub Vec<View>);

impl Writable {
    /// Whether a sandbox can write anything on the way to `path`. A protected file in a writable
    /// tree counts: it may have come with the repository.
    pub fn reaches(&self, path: &Path) -> bool {
        let mut ways = Vec::new();
        // `a/../b` passes through `a`, which may become a link. The links of /proc lead elsewhere
        // for the child than for us.
        for start in path
            .ancestors()
            .filter(|start| !start.as_os_str().is_empty())
        {
            let real = resolve_noting(start, &mut |link| ways.push(link.to_owned()));
            ways.push(real);
        }
        let mut steps = ways.iter().flat_map(|way| way.ancestors());
        steps.any(|step| {
            step.starts_with("/proc") || self.0.iter().any(|view| view.write(step).allowed)
        })
    }
}
