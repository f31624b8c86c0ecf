//! `--input-format stream-json`: a program that sends the messages and answers the questions.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::mpsc::Sender;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::{News, Objection, Order, new_id};
use cordon_protocol::approval::{Answer, Question, Subject};
use cordon_text::printable;
use serde_json::{Value, json};

use super::front::{Event, Front};
use super::headless::{LONGEST_INPUT, print_json};

const WHO: &str = "the program on standard input";

#[derive(Default)]
pub struct Host {
    /// Its input has ended, so every question is answered with no.
    pub has_left: bool,
    /// It has sent a line that could not be used.
    pub has_erred: bool,
    lines: u64,
    /// By request id.
    open: BTreeMap<String, Request>,
    /// The call whose input the host has just replaced, and that input.
    rewritten: Option<(String, Value)>,
}

enum Request {
    /// With the input that the host was shown.
    Approval(Box<Question>, Value),
    Answers,
}

impl Host {
    pub fn listen(events: Sender<Event>) -> Self {
        std::thread::spawn(move || {
            let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
            while let Ok(1..) = (&mut stdin)
                .take(LONGEST_INPUT)
                .read_until(b'\n', &mut line)
            {
                if !line.ends_with(b"\n") && line.len() as u64 == LONGEST_INPUT {
                    let _ = stdin.skip_until(b'\n');
                }
                let _ = events.send(Event::Input(Some(
                    String::from_utf8_lossy(&line).into_owned(),
                )));
                line.clear();
            }
            events.send(Event::Input(None))
        });
        Self::default()
    }

    /// Gives a prompt's content, if that is what came.
    pub fn take(&mut self, event: Event, front: &mut Front) -> io::Result<Option<Value>> {
        match event {
            Event::Input(Some(line)) => {
                self.lines += 1;
                match self.read(&line, front) {
                    Ok(prompt) => return Ok(prompt),
                    Err(error) => say!(
                        "line {} of the input is passed over: {}",
                        self.lines,
                        printable(format!("{error:#}"))
                    ),
                }
                self.has_erred = true;
            }
            Event::Input(None) => self.has_left = true,
            Event::Asked(question) => self.ask_approval(question, front)?,
            Event::News(News::Questions(call, input)) => {
                self.ask(
                    Request::Answers,
                    json!({"tool_name": "AskUserQuestion", "input": input, "tool_use_id": call}),
                )?;
            }
            Event::Settled(id) => self.withdraw(
                |request| matches!(request, Request::Approval(question, _) if question.id == id),
            )?,
            Event::News(News::Idle) => {
                self.withdraw(|request| matches!(request, Request::Answers))?
            }
            _ => {}
        }
        if self.has_left {
            for request in std::mem::take(&mut self.open).into_values() {
                self.settle(
                    request,
                    &json!({"message": "nobody is there to answer"}),
                    front,
                );
            }
        }
        Ok(None)
    }

    fn read(&mut self, line: &str, front: &mut Front) -> anyhow::Result<Option<Value>> {
        ensure!(
            (line.len() as u64) < LONGEST_INPUT,
            "it is longer than {} MiB",
            LONGEST_INPUT >> 20
        );
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let message: Value = serde_json::from_str(line).context("it is not JSON")?;
        match message["type"].as_str() {
            Some("user") => return content(&message["message"]["content"]).map(Some),
            Some("control_response") => {
                let response = &message["response"];
                // An answer may cross the withdrawal of its question.
                if let Some(request) = response["request_id"]
                    .as_str()
                    .and_then(|id| self.open.remove(id))
                {
                    self.settle(
                        request,
                        if response["subtype"] == "success" {
                            &response["response"]
                        } else {
                            &Value::Null
                        },
                        front,
                    );
                }
            }
            Some("control_request") => {
                let mut response = json!({"subtype": "success", "request_id": message["request_id"], "response": {}});
                match message["request"]["subtype"].as_str() {
                    Some("interrupt") => front.order(&Order::Interrupt),
                    // Hooks that were accepted and never called would guard nothing.
                    Some("initialize")
                        if message["request"]["hooks"]
                            .as_object()
                            .is_none_or(|hooks| hooks.is_empty()) => {}
                    _ => {
                        response = json!({"subtype": "error", "request_id": message["request_id"], "error": "Cordon does not offer this"})
                    }
                }
                print_json(&json!({"type": "control_response", "response": response}))?;
            }
            Some("keep_alive") => {}
            _ => bail!("its type must be user, control_response or control_request"),
        }
        Ok(None)
    }

    fn ask_approval(&mut self, question: Box<Question>, front: &Front) -> io::Result<()> {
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
            front.answer(&question, Answer::Once, None, WHO);
            return Ok(());
        }
        let reason = format!("{} ({})", question.rule, question.source);
        let told = json!({"tool_name": tool, "input": input, "tool_use_id": call.unwrap_or_else(new_id), "decision_reason": reason});
        self.ask(Request::Approval(question, input), told)
    }

    fn ask(&mut self, request: Request, mut told: Value) -> io::Result<()> {
        let id = new_id();
        self.open.insert(id.clone(), request);
        (told["subtype"], told["permission_suggestions"]) = (json!("can_use_tool"), json!([]));
        print_json(&json!({"type": "control_request", "request_id": id, "request": told}))
    }

    fn withdraw(&mut self, is_over: impl Fn(&Request) -> bool) -> io::Result<()> {
        let mut over = self.open.extract_if(.., |_, request| is_over(request));
        over.try_for_each(|(id, _)| {
            print_json(&json!({"type": "control_cancel_request", "request_id": id}))
        })
    }

    /// Anything but an allow is a no.
    fn settle(&mut self, request: Request, response: &Value, front: &mut Front) {
        let is_allowed = response["behavior"] == "allow";
        let (message, updated) = (
            response["message"].as_str().map(str::to_owned),
            &response["updatedInput"],
        );
        if !is_allowed && response["interrupt"] == true {
            front.order(&Order::Interrupt);
        }
        match request {
            Request::Answers if is_allowed => {
                front.order(&Order::Answers(Ok(updated["answers"].clone())))
            }
            Request::Answers => front.order(&Order::Answers(Err(message.unwrap_or_default()))),
            Request::Approval(question, _) if !is_allowed => {
                front.answer(&question, Answer::No, message.map(Objection::Message), WHO)
            }
            Request::Approval(question, shown) if updated.is_null() || *updated == shown => {
                front.answer(&question, Answer::Once, None, WHO)
            }
            // What was shown must not run. The other input goes through the rules from the start.
            Request::Approval(question, _) => {
                let call = question
                    .call
                    .as_ref()
                    .and_then(|call| call.tool_use_id.clone());
                self.rewritten = call.map(|call| (call, updated.clone()));
                front.answer(
                    &question,
                    Answer::No,
                    Some(Objection::Input(updated.clone())),
                    WHO,
                );
            }
        }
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
