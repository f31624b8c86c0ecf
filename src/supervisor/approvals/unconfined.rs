//! Asks about a command, and runs an approved one outside the sandbox.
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
use std::time::Duration;

use cordon_audit::{Event, Kind};
use cordon_files::resolve_noting;
use cordon_gateway::{Approver, Plea, Refusal};
use cordon_policy::tools::{self, Line};
use cordon_policy::{Decision, Rule, View};
use cordon_protocol::approval::{Answer, Subject, ToolCall};
use cordon_sys::{self as sys, portable};
use cordon_text::printable;
use rustix::fs::{Access, Mode, OFlags};
use tokio::sync::oneshot::error::TryRecvError;

use super::literal::{self, Token};
use crate::control::Peer;
use crate::{Context, Live};

/// What fits on a screen. Nothing is shown in part.
const LONGEST_SHOWN: usize = 1600;
const SHELL: &str = "/bin/sh";
const EXCLUDED: &str = "sandbox.excludedCommands";

/// A command that a person has let out of the sandbox.
pub struct UnconfinedCommand {
    tokens: Vec<Token>,
    env: BTreeMap<OsString, OsString>,
    /// The directory that was shown, whatever has become of its name.
    cwd: OwnedFd,
}

/// Asks whether `line` may run outside the sandbox: because it is excluded, or because the caller
/// `insists`. The error is a sentence for the model.
pub fn leave(
    live: &Live,
    peer: &Peer,
    line: &str,
    cwd: &Path,
    insists: bool,
) -> Result<UnconfinedCommand, String> {
    let context = live.context();
    let tools = &context.policy.tools;
    let exclusion = Line::parse(line)
        .ok()
        .and_then(|line| line.exclusion(tools));
    let rule = exclusion.or(tools.may_leave_sandbox.as_ref().filter(|_| insists));
    let rule = rule.ok_or("the policy no longer lets this command leave the sandbox")?;
    let approved = || {
        check_leave(&context, line, rule)?;
        let (unconfined, cwd) = UnconfinedCommand::plan(live, &context, line, cwd)?;
        let command = literal::show(&unconfined.tokens);
        let longest = if rule.key == EXCLUDED {
            Answer::Always
        } else {
            Answer::Once
        };
        let subject = Subject::Command {
            command: command.clone(),
            cwd: cwd.clone(),
            confined: false,
        };
        let approval = ask(live, peer, subject, rule, longest, None)?;
        // The policy may have changed while the person thought.
        live.refresh();
        check_leave(&live.context(), line, rule)?;
        live.log.record(Event {
            command: Some(command),
            path: Some(cwd.into()),
            detail: Some(format!(
                "ran outside the sandbox, under {rule} ({})",
                rule.origin
            )),
            ..Event::new(Kind::Command, Decision::Allow, approval)
        });
        Ok(unconfined)
    };
    approved().map_err(|why: String| {
        refuse(
            live,
            line,
            rule,
            "this command would run outside the sandbox",
            &why,
        )
    })
}

fn check_leave(context: &Context, line: &str, rule: &Rule) -> Result<(), String> {
    let tools = &context.policy.tools;
    let parsed = Line::parse(line).map_err(|answer| answer.rule.text)?;
    let answer = context.decide_tool("Bash", &serde_json::json!({"command": line}), &context.cwd);
    if let Some(answer) = answer
        .ok()
        .filter(|answer| answer.decision == Decision::Deny)
    {
        return Err(format!(
            "{} ({}) refuses it",
            answer.rule, answer.rule.origin
        ));
    }
    let has_leave = match rule.key.as_str() {
        EXCLUDED => parsed.exclusion(tools).is_some(),
        _ => tools.may_leave_sandbox.is_some(),
    };
    has_leave
        .then_some(())
        .ok_or("the policy does not allow that".to_owned())
}

/// Waits for a person, and gives the approval as a rule.
pub fn ask(
    live: &Live,
    peer: &Peer,
    subject: Subject,
    rule: &Rule,
    longest: Answer,
    call: Option<ToolCall>,
) -> Result<Rule, String> {
    if matches!(&subject, Subject::Command { command, cwd, confined: false } if printable(command).len() + cwd.len() > LONGEST_SHOWN)
    {
        return Err(format!(
            "at more than {LONGEST_SHOWN} characters it is too long to show to a person"
        ));
    }
    if live.context().policy.tools.mode == tools::Mode::DontAsk {
        return Err("the permission mode is dontAsk".to_owned());
    }
    let mut answer = live.approvals.ask(Plea {
        subject,
        caller: None,
        rule: rule.clone(),
        longest,
        call,
    });
    let outcome = loop {
        match answer.try_recv() {
            Ok(outcome) if !peer.is_gone() => break outcome,
            Err(TryRecvError::Empty) if !peer.is_gone() => {
                std::thread::sleep(Duration::from_millis(20))
            }
            _ => break Err(Refusal::Withdrawn),
        }
    };
    outcome
        .map(|approval| approval.rule)
        .map_err(|refusal| match refusal {
            Refusal::Nobody => {
                format!("{refusal} (the user can run `cordon approve` in another terminal)")
            }
            _ => refusal.to_string(),
        })
}

fn refuse(live: &Live, command: &str, rule: &Rule, what: &str, why: &str) -> String {
    live.log.record(Event {
        command: Some(command.to_owned()),
        detail: Some(format!("{what}, and {why}")),
        ..Event::new(Kind::Command, Decision::Deny, rule.clone())
    });
    printable(format!("{what}, by {rule} ({}), and {why}", rule.origin))
}

impl UnconfinedCommand {
    /// With the directory's real path.
    fn plan(
        live: &Live,
        context: &Context,
        line: &str,
        cwd: &Path,
    ) -> Result<(Self, String), String> {
        let mut tokens = literal::parse(line).map_err(|found| {
            format!("it has {found}, where only literal words joined by &&, ||, ; and | may leave")
        })?;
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

        let writable = Writable(
            live.agent_context()
                .into_iter()
                .chain([context])
                .map(|c| c.view())
                .collect(),
        );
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
                *name = find(name, &real_cwd, &folders, &writable)?;
            }
        }
        Ok((Self { tokens, env, cwd }, printable(real_cwd)))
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
fn find(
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
struct Writable(Vec<View>);

impl Writable {
    /// Whether a sandbox can write anything on the way to `path`. A protected file in a writable
    /// tree counts: it may have come with the repository.
    fn reaches(&self, path: &Path) -> bool {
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
