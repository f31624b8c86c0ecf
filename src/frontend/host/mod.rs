//! `--input-format stream-json`: a program that sends the messages and answers the questions.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use cordon_files::Lines;
use cordon_policy::tools::Mode;
use cordon_protocol::agent::{News, Objection, Order, new_id};
use cordon_protocol::approval::{Answer, Question, Subject};
use cordon_protocol::frontend::{self, LONGEST_INPUT};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::restrictions::{self, Unenforceable};
use crate::screen::warn;
use crate::session::{Event, Session};

const WHO: &str = "the program on standard input";

#[derive(Default)]
pub struct Host {
    /// Its input has ended, so every question is answered with no.
    pub has_left: bool,
    /// It has sent a line that could not be used.
    pub has_erred: bool,
    lines: u64,
    outbox: Vec<Value>,
    /// The client's ids of the requests that the loop has yet to answer.
    forwarded: BTreeMap<u64, Value>,
    /// By request id.
    open: BTreeMap<String, Request>,
    /// The call whose input the host has just replaced, and that input.
    rewritten: Option<(String, Value)>,
}

enum Request {
    /// With the input that the host was shown.
    Approval(Box<Question>, Value),
    UserQuestion,
    /// With the loop's id.
    Loop(u64),
}

/// The outside of a message. Other members are skipped whatever their escapes or their depth.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    r#type: String,
    response: ResponseEnvelope,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseEnvelope {
    request_id: String,
}

/// Makes standard input the client's lines.
pub fn listen(events: Sender<Event>) {
    std::thread::spawn(move || {
        let mut lines = Lines::new(io::stdin().lock(), LONGEST_INPUT as usize);
        while let Ok(Some(line)) = lines.read() {
            let line = String::from_utf8_lossy(&line.bytes).into_owned();
            let _ = events.send(Event::Input(Some(line)));
        }
        events.send(Event::Input(None))
    });
}

/// Serves a client, whose lines come as [`Event::Input`], until they end. Gives the exit status.
pub fn serve(
    session: &mut Session,
    prompt: Option<String>,
    output: &mut dyn FnMut(&Value) -> io::Result<()>,
) -> anyhow::Result<u8> {
    let mut host = Host::default();
    let mut prompts: VecDeque<_> = prompt.map(Value::from).into_iter().collect();
    let (mut signal, mut is_ending) = (None, false);
    loop {
        if session.unfinished == 0 && (host.forwarded.is_empty() || signal.is_some()) {
            if is_ending {
                return Ok(signal.unwrap_or(host.has_erred.into()));
            } else if let Some(prompt) = prompts.pop_front().filter(|_| signal.is_none()) {
                session.order(&Order::Prompt(prompt));
            } else if signal.is_some() || host.has_left {
                session.order(&Order::End("other".to_owned()));
                is_ending = true;
            }
        }
        let mut taken = Ok(None);
        match session.next(Duration::MAX)? {
            Some(Event::News(News::Line(line))) => {
                host.has_erred |= line["type"] == "result" && line["is_error"] == true;
                host.outbox.push(line);
            }
            Some(Event::News(News::Notice(notice))) => warn(&notice),
            Some(Event::Signal(number)) => match signal.replace(128 + number as u8) {
                // A second one waits for nothing.
                Some(first) => return Ok(first),
                None => session.order(&Order::Interrupt),
            },
            Some(event) => taken = host.take(event, session),
            None => {}
        }
        let written = host.outbox.drain(..).try_for_each(|line| output(&line));
        prompts.extend(taken?);
        written.context("cannot write to standard output")?;
    }
}

impl Host {
    /// Gives a prompt's content, if that is what came. Fails at a restriction that cannot be kept.
    pub fn take(&mut self, event: Event, session: &mut Session) -> anyhow::Result<Option<Value>> {
        match event {
            Event::Input(Some(line)) => {
                self.lines += 1;
                match self.read(&line, session) {
                    Ok(prompt) => return Ok(prompt),
                    Err(error) if error.is::<Unenforceable>() => return Err(error),
                    Err(error) => warn(&format!(
                        "line {} of the input is passed over: {error:#}",
                        self.lines
                    )),
                }
                self.has_erred = true;
            }
            Event::Input(None) => self.has_left = true,
            Event::Asked(question) => self.ask_approval(question, session),
            Event::News(News::Controlled { id, result }) => {
                if let Some(id) = self.forwarded.remove(&id) {
                    self.respond(&id, result);
                }
            }
            Event::News(News::Request { id, request }) => match request["subtype"].as_str() {
                Some("hook_callback" | "mcp_message" | "elicitation") => {
                    self.put(Request::Loop(id), request)
                }
                _ => {
                    let result = Err("the loop may not ask for that".to_owned());
                    session.order(&Order::Response { id, result });
                }
            },
            Event::News(News::Withdrawn(id)) => {
                self.withdraw(|request| matches!(request, Request::Loop(open) if *open == id))
            }
            Event::News(News::Questions(call, input)) => {
                self.ask(
                    Request::UserQuestion,
                    json!({"tool_name": "AskUserQuestion", "input": input, "tool_use_id": call}),
                );
            }
            Event::Settled(id) => self.withdraw(
                |request| matches!(request, Request::Approval(question, _) if question.id == id),
            ),
            Event::News(News::Idle) => {
                self.withdraw(|request| matches!(request, Request::UserQuestion))
            }
            _ => {}
        }
        if self.has_left {
            for request in std::mem::take(&mut self.open).into_values() {
                self.settle(
                    request,
                    &json!({"message": "nobody is there to answer"}),
                    session,
                );
            }
        }
        Ok(None)
    }

    fn read(&mut self, line: &str, session: &mut Session) -> anyhow::Result<Option<Value>> {
        ensure!(
            line.len() as u64 <= LONGEST_INPUT,
            "it is longer than {} MiB",
            LONGEST_INPUT >> 20
        );
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let message: Value = match serde_json::from_str(line) {
            Ok(message) => message,
            Err(error) => {
                self.take_unreadable(line, &error, session)?;
                return Err(error).context("it is not JSON");
            }
        };
        match message["type"].as_str() {
            Some("user") => return content(&message["message"]["content"]).map(Some),
            Some("control_response") => {
                let response = &message["response"];
                // An answer may cross the withdrawal of its question.
                if let Some(request) = response["request_id"]
                    .as_str()
                    .and_then(|id| self.open.remove(id))
                {
                    if let (Request::Loop(id), true) = (&request, response["subtype"] == "success")
                    {
                        let (id, result) = (*id, Ok(response["response"].clone()));
                        session.order(&Order::Response { id, result });
                        return Ok(None);
                    }
                    let response = match response["subtype"] == "success" {
                        true => &response["response"],
                        false => &Value::Null,
                    };
                    restrictions::check_updates(&response["updatedPermissions"], mode(session)?)?;
                    self.settle(request, response, session);
                }
            }
            Some("control_request") => {
                self.control(&message["request_id"], &message["request"], session)?
            }
            Some("keep_alive") => {}
            _ => bail!("its type must be user, control_response or control_request"),
        }
        Ok(None)
    }

    /// What cannot be read neither drops a restriction nor leaves a question waiting.
    fn take_unreadable(
        &mut self,
        line: &str,
        error: &serde_json::Error,
        session: &mut Session,
    ) -> Result<(), Unenforceable> {
        let Envelope { r#type, response } = serde_json::from_str(line).unwrap_or_default();
        if r#type == "control_request" {
            return Err(Unenforceable(format!(
                "a request that cannot be read ({error})"
            )));
        }
        if let Some(request) = self.open.remove(&response.request_id) {
            self.settle(
                request,
                &json!({"message": "the answer could not be read"}),
                session,
            );
        }
        Ok(())
    }

    fn ask_approval(&mut self, question: Box<Question>, session: &Session) {
        let (tool, input, call) = match (&question.call, &question.subject) {
            (Some(call), _) => (
                call.tool.as_str(),
                call.input.clone(),
                call.tool_use_id.clone(),
            ),
            (
                None,
                Subject::Command {
                    command, confined, ..
                },
            ) => (
                "Bash",
                json!({"command": command, "dangerouslyDisableSandbox": !confined}),
                None,
            ),
            (None, subject) => ("SandboxNetworkAccess", json!(subject), None),
        };
        if self
            .rewritten
            .take_if(|(id, given)| call.as_ref() == Some(id) && *given == input)
            .is_some()
        {
            session.answer(&question, Answer::Once, None, WHO);
            return;
        }
        let reason = format!("{} ({})", question.rule, question.source);
        let told = json!({"tool_name": tool, "input": input, "tool_use_id": call.unwrap_or_else(new_id), "decision_reason": reason});
        self.ask(Request::Approval(question, input), told)
    }

    fn ask(&mut self, request: Request, mut told: Value) {
        (told["subtype"], told["permission_suggestions"]) = (json!("can_use_tool"), json!([]));
        self.put(request, told);
    }

    fn put(&mut self, request: Request, told: Value) {
        let id = new_id();
        self.open.insert(id.clone(), request);
        self.outbox
            .push(json!({"type": "control_request", "request_id": id, "request": told}));
    }

    fn withdraw(&mut self, is_over: impl Fn(&Request) -> bool) {
        let over = self.open.extract_if(.., |_, request| is_over(request));
        self.outbox.extend(
            over.map(|(id, _)| json!({"type": "control_cancel_request", "request_id": id})),
        );
    }

    /// Anything but an allow is a no.
    fn settle(&mut self, request: Request, response: &Value, session: &mut Session) {
        let is_allowed = response["behavior"] == "allow";
        let (message, updated) = (
            response["message"].as_str().map(str::to_owned),
            &response["updatedInput"],
        );
        if !is_allowed && response["interrupt"] == true {
            session.order(&Order::Interrupt);
        }
        match request {
            Request::Loop(id) => {
                let result = Err(message.unwrap_or("the client has failed".to_owned()));
                session.order(&Order::Response { id, result });
            }
            Request::UserQuestion if is_allowed => {
                session.order(&Order::Answers(Ok(updated["answers"].clone())))
            }
            Request::UserQuestion => {
                session.order(&Order::Answers(Err(message.unwrap_or_default())))
            }
            Request::Approval(question, _) if !is_allowed => {
                session.answer(&question, Answer::No, message.map(Objection::Message), WHO)
            }
            Request::Approval(question, shown) if updated.is_null() || *updated == shown => {
                session.answer(&question, Answer::Once, None, WHO)
            }
            // What was shown must not run. The other input goes through the rules from the start.
            Request::Approval(question, _) => {
                let call = question
                    .call
                    .as_ref()
                    .and_then(|call| call.tool_use_id.clone());
                self.rewritten = call.map(|call| (call, updated.clone()));
                session.answer(
                    &question,
                    Answer::No,
                    Some(Objection::Input(updated.clone())),
                    WHO,
                );
            }
        }
    }
}

fn mode(session: &Session) -> anyhow::Result<Mode> {
    Mode::named(&session.request(&frontend::Request::Mode)?).context("the mode has no name")
}

impl Host {
    /// Answers a request of the client's, or has the loop do so.
    fn control(
        &mut self,
        id: &Value,
        request: &Value,
        session: &mut Session,
    ) -> anyhow::Result<()> {
        let checked = restrictions::check_request(request, mode(session)?);
        let result = match (&checked, request["subtype"].as_str()) {
            (_, Some("set_permission_mode")) => {
                let mode = request["mode"].as_str().unwrap_or_default().to_owned();
                let via = WHO.to_owned();
                let set = session.request(&frontend::Request::SetMode { mode, via });
                let has_failed = set.is_err();
                self.respond(
                    id,
                    set.map(|_| json!({})).map_err(|error| error.to_string()),
                );
                return if has_failed { Ok(checked?) } else { Ok(()) };
            }
            (Err(error), _) => Err(error.to_string()),
            (_, Some("interrupt")) => {
                session.order(&Order::Interrupt);
                Ok(json!({}))
            }
            (_, Some("initialize")) => {
                for member in restrictions::unfollowed(request) {
                    warn(&format!(
                        "{member} in the initialize request is not supported, and is left out"
                    ));
                }
                Ok(json!({}))
            }
            _ => {
                self.forwarded.insert(self.lines, id.clone());
                let (id, request) = (self.lines, request.clone());
                session.order(&Order::Control { id, request });
                return Ok(());
            }
        };
        self.respond(id, result);
        Ok(checked?)
    }

    fn respond(&mut self, id: &Value, result: Result<Value, String>) {
        let response = match result {
            Ok(body) => json!({"subtype": "success", "request_id": id, "response": body}),
            Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
        };
        self.outbox
            .push(json!({"type": "control_response", "response": response}));
    }
}

fn content(content: &Value) -> anyhow::Result<Value> {
    let is_block =
        |block: &Value| matches!(block["type"].as_str(), Some("text" | "image" | "document"));
    let is_valid = content.is_string()
        || content
            .as_array()
            .is_some_and(|blocks| blocks.iter().all(is_block));
    ensure!(
        is_valid,
        "message.content must be a string, or a list of text, image and document blocks"
    );
    Ok(content.clone())
}
