//! `hooks.run`: runs the hooks of one event, each in a sandbox or through the gateway.

use std::cell::LazyCell;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use cordon_audit::{self as audit, Event, Kind};
use cordon_gateway as gateway;
use cordon_hooks::pipes::Pipes;
use cordon_hooks::{self as hooks, Ending, MAX_OUTPUT, MergedReply, Reply, Report};
use cordon_policy::Decision;
use cordon_policy::hooks::{self as declared, Action, Hook, Post};
use cordon_policy::tools::Opinions;
use cordon_protocol::control::Fault;
use cordon_protocol::extensions::substitute;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Call, Peer, RpcResult, explain, run};
use crate::commands::Launch;
use crate::{Context, Live, Outcome};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    event: String,
    #[serde(default)]
    input: Map<String, Value>,
}

/// One event, as each of its hooks sees it.
struct Occasion {
    live: Arc<Live>,
    peer: Arc<Peer>,
    context: Arc<Context>,
    cwd: PathBuf,
    input: Vec<u8>,
}

pub fn run(mut call: Call) -> RpcResult {
    let Params { event, mut input } = call.params()?;
    let event =
        declared::Event::named(&event).ok_or_else(|| Fault::params("there is no such event"))?;
    call.live.refresh();
    let context = call.context();
    let Call { live, peer, .. } = call;
    input.insert("hook_event_name".into(), event.name.into());
    input
        .entry("session_id")
        .or_insert(live.log.session().into());
    let cwd = input
        .entry("cwd")
        .or_insert(context.cwd.to_string_lossy().into());
    let cwd = context.cwd.join(
        cwd.as_str()
            .ok_or_else(|| Fault::params("`cwd` must be a string"))?,
    );
    let input = Value::Object(input);
    if let ("UserPromptSubmit", Some(prompt)) = (event.name, input["prompt"].as_str()) {
        super::notes::log_prompt(&live, prompt);
    }
    let tool = input["tool_name"].as_str().unwrap_or_default();
    let parse = |tool_input| {
        live.parsing
            .tool_use(input["tool_use_id"].as_str(), tool, tool_input)
    };
    let as_made = LazyCell::new(|| parse(&input["tool_input"]));
    let (hooks, situation) = (&context.policy.hooks, context.situation(&cwd));
    let called = hooks.called_for(event, &input, &|| as_made.line(), &situation);
    let called: Vec<Hook> = called.into_iter().cloned().collect();
    let occasion = Arc::new(Occasion {
        live: Arc::clone(&live),
        peer,
        context: Arc::clone(&context),
        cwd: cwd.clone(),
        input: format!("{input}\n").into_bytes(),
    });

    let started: Vec<_> = called.iter().map(|hook| occasion.start(hook)).collect();
    let mut merged = MergedReply::default();
    for (hook, (id, thread)) in called.iter().zip(started) {
        let lost = |why: String| Reply::new(hook, Ending::Failed(why));
        let reply = match thread {
            Ok(_) if hook.handler.is_async => Reply {
                outcome: hooks::Outcome::Background,
                ..Reply::default()
            },
            Ok(thread) => thread
                .join()
                .unwrap_or_else(|_| lost("its thread panicked".to_owned())),
            Err(error) => lost(error.to_string()),
        };
        merged.add(Report::new(id, &hook.rule, &reply), reply);
    }
    if let (Some(built_in), Some(Value::Array(paths))) =
        (live.built_in(), merged.specific.get("watchPaths"))
    {
        built_in.hook_state.watch(paths, &cwd);
    }
    if merged.permission.is_some() {
        // What is left after a hook's allow is the least that can come of the call.
        let allowed = Opinions {
            hook: Some(Decision::Allow),
            ..Opinions::default()
        };
        // A rewritten call must pass the rules as it was made, and as it will run.
        let rewritten = merged.updated_input.clone();
        for tool_use in rewritten.as_ref().map(parse).iter().chain([&*as_made]) {
            let ruling = context.policy.authorize(tool_use, &situation, &allowed);
            merged.submit_to(&ruling.map_err(Fault::params)?);
        }
    }
    Ok(json!(merged))
}

impl Occasion {
    fn start(self: &Arc<Self>, hook: &Hook) -> (u64, io::Result<thread::JoinHandle<Reply>>) {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let (rule, source) = (hook.rule.to_string(), hook.rule.origin.to_string());
        self.peer.notify(
            "hooks.started",
            &json!({"id": id, "event": hook.event.name, "rule": rule, "source": source}),
        );
        let (this, hook) = (Arc::clone(self), hook.clone());
        (
            id,
            thread::Builder::new().spawn(move || this.attend(id, &hook)),
        )
    }

    fn attend(&self, id: u64, hook: &Hook) -> Reply {
        let ending = match &hook.handler.action {
            Action::Command(argv) => self.command(id, hook, argv),
            Action::Http(post) => self.post(hook, post),
            Action::Judge(judge) => {
                let (input, time) = (String::from_utf8_lossy(&self.input), hook.handler.timeout);
                Ok(super::builtin::ask_model(
                    &self.live, &self.peer, id, judge, &input, time,
                ))
            }
            Action::Callback(callback) => match self.live.built_in() {
                Some(built_in) => {
                    built_in
                        .callbacks
                        .call(id, hook, callback, &self.input, &self.peer)
                }
                None => Ok(Ending::Unsupported("there is no client".to_owned())),
            },
            Action::Unsupported(why) => Ok(Ending::Unsupported(why.clone())),
        };
        let reply = Reply::new(
            hook,
            ending.unwrap_or_else(|error| Ending::Failed(format!("{error:#}"))),
        );
        let decision = if reply.blocks {
            Decision::Deny
        } else {
            Decision::Allow
        };
        self.live.log.record(Event {
            operation: Some(hook.event.name.to_owned()),
            detail: reply.error.clone().or(reply.reason.clone()),
            ..Event::new(Kind::Hook, decision, hook.rule.clone())
        });
        let mut alone = MergedReply::default();
        alone.add(Report::new(id, &hook.rule, &reply), reply.clone());
        let rewake = hook.handler.rewakes && reply.status == Some(2);
        self.peer.notify(
            "hooks.response",
            &json!({"id": id, "event": hook.event.name, "rewake": rewake, "verdict": alone}),
        );
        reply
    }

    fn command(&self, id: u64, hook: &Hook, argv: &[String]) -> anyhow::Result<Ending> {
        let deadline = Instant::now() + hook.handler.timeout;
        let (pipes, stdio) = Pipes::new()?;
        let mut variables = hook.handler.variables.clone();
        let project = hook.handler.project_dir.display().to_string();
        variables.insert("CLAUDE_PROJECT_DIR".to_owned(), project);
        // A shell fills them in itself, and takes no value for a command.
        let is_script =
            matches!(argv, [shell, option, _] if shell.ends_with("sh") && option == "-c");
        let fill = |word: &String| {
            if is_script {
                word.into()
            } else {
                substitute(word, &variables).into()
            }
        };
        let argv: Vec<_> = argv.iter().map(fill).collect();
        let label = audit::command_line(&argv);
        let sets_variables = matches!(
            hook.event.name,
            "Setup" | "SessionStart" | "CwdChanged" | "FileChanged"
        );
        let state = self.live.built_in().filter(|_| sets_variables);
        let script = state.map(|it| (&it.hook_state, run::fresh_file(&self.context)));
        variables.extend(
            script
                .iter()
                .map(|(_, file)| ("CLAUDE_ENV_FILE".to_owned(), file.display().to_string())),
        );
        variables.retain(|name, _| !name.contains('.'));
        let env = variables
            .into_iter()
            .map(|(name, value)| (name.into(), Some(value.into())))
            .collect();
        let launch = Launch {
            leads_terminal: false,
            argv,
            label: label.clone(),
            detail: None,
            sees_held: false,
            cwd: self.cwd.clone(),
            env,
            stdio,
        };
        let (ended, ending) = io::pipe()?;
        let running = self.live.start(&self.context, launch)?;
        let (handle, on_leaving) = (running.handle(), running.handle());
        let _watch =
            (!hook.handler.is_async).then(|| self.peer.on_leaving(move || on_leaving.kill()));
        let waiting = thread::Builder::new().spawn(move || {
            let _closed_at_the_end = ending;
            running.wait(None).0
        });
        let progress = |news: [&[u8]; 2]| {
            let [stdout, stderr] = news.map(String::from_utf8_lossy);
            self.peer.notify(
                "hooks.progress",
                &json!({"id": id, "stdout": stdout, "stderr": stderr}),
            );
        };
        let heard = waiting.and_then(|waiting| {
            Ok((
                waiting,
                pipes.exchange(&self.input, ended.as_fd(), deadline, &progress)?,
            ))
        });
        let Ok((waiting, Some([stdout, mut stderr]))) = heard else {
            handle.kill();
            return Ok(heard.map(|_| Ending::TimedOut)?);
        };
        let finished = waiting
            .join()
            .map_err(|_| anyhow::anyhow!("its thread panicked"))??;
        if let Some((state, file)) = &script
            && let Some(lines) = run::take_file(file, MAX_OUTPUT as u64)
        {
            state.add_to_script(&lines)?;
        }
        stderr.extend(
            explain::refusals(
                &self.context,
                &label,
                &finished.refusals,
                finished.outcome.is_failure(),
            )
            .bytes(),
        );
        match finished.outcome {
            Outcome::Ended(exit) => Ok(Ending::Exited {
                status: exit.status(),
                stdout,
                stderr,
            }),
            Outcome::NotStarted(error) => Err(error.into()),
            Outcome::Unconfinable(failure) => Err(failure.into()),
        }
    }

    fn post(&self, hook: &Hook, post: &Post) -> anyhow::Result<Ending> {
        let policy = &self.context.policy;
        let variable = |name: &str| {
            let value = self
                .context
                .variable(name)
                .and_then(|value| value.to_str().map(str::to_owned))
                .filter(|_| policy.env.written_drop(name).is_none());
            value.filter(|value| {
                !self
                    .live
                    .agent
                    .as_ref()
                    .is_some_and(|agent| agent.withholds(name.as_ref(), value.as_ref()))
            })
        };
        let request = hooks::http::request(post, &policy.hooks, &self.input, variable)?;
        let rules = Arc::clone(&self.live.commands.gateway().rules);
        match gateway::fetch(
            rules,
            &self.live.log,
            request,
            MAX_OUTPUT,
            hook.handler.timeout,
        ) {
            Ok(response) if response.status().is_success() => {
                Ok(Ending::Answered(response.into_body()))
            }
            Ok(response) => anyhow::bail!("the server answered {}", response.status()),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(Ending::TimedOut),
            Err(error) => Err(error.into()),
        }
    }
}
