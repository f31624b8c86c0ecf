//! `cordon agent --acp`: the Agent Client Protocol, with a `cordon agent` for each session.
//!
//! The editor is never asked to read, write or run anything, whatever it offers: those services
//! are unconfined. It shows `updates`, and answers `questions`.

mod calls;
mod input;
mod questions;
mod session;
mod updates;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::rc::Rc;

use agent_client_protocol::v1::schema::{
    AgentResponse, CancelNotification, ClientRequest, McpServer, SessionId,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, Error, JsonRpcResponse, Lines};
use cordon_files::LineEnd;
use cordon_protocol::agent::new_id;
use cordon_protocol::frontend::LONGEST_INPUT;
use cordon_protocol::remote::{Job, Opening};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::launcher::Launcher;
use crate::lines::{items, text};
use session::Session;

type Editor = ConnectionTo<Client>;

const MOST_SESSIONS: usize = 100;

enum Message {
    Request(Box<(ClientRequest, Responder, Editor)>),
    Cancel(SessionId),
}

struct Sessions {
    launcher: Rc<Launcher>,
    open: RefCell<HashMap<String, Rc<Session>>>,
}

/// Returns when the editor closes `input`.
pub async fn serve(launcher: Rc<Launcher>, input: File, output: File) -> anyhow::Result<()> {
    // The protocol's handlers must be `Send`, and sessions are not.
    let (requests, mut messages) = mpsc::unbounded_channel();
    let cancels = requests.clone();
    let sessions = Rc::new(Sessions {
        launcher,
        open: RefCell::default(),
    });
    spawn_local(async move {
        while let Some(message) = messages.recv().await {
            spawn_local(Rc::clone(&sessions).take(message));
        }
    });
    let agent = Agent
        .v1()
        .name("cordon")
        .on_receive_request(
            async move |request: ClientRequest, responder, editor| {
                let message = Message::Request(Box::new((request, responder, editor)));
                requests.send(message).or(Err(Error::internal_error()))
            },
            agent_client_protocol::on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _| {
                let message = Message::Cancel(cancel.session_id);
                cancels.send(message).or(Err(Error::internal_error()))
            },
            agent_client_protocol::on_receive_notification!(),
        );
    // A write blocks, so an editor that does not read holds its sessions back and costs no memory.
    let outgoing = futures_util::sink::unfold(output, async |mut output, line: String| {
        let line = cordon_text::json_line(line);
        output.write_all(line.as_bytes()).map(|()| output)
    });
    let mut lines = read_lines(input);
    let incoming = futures_util::stream::poll_fn(move |context| lines.poll_recv(context));
    Ok(agent.connect_to(Lines::new(outgoing, incoming)).await?)
}

fn read_lines(input: File) -> mpsc::Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut lines = cordon_files::Lines::new(BufReader::new(input), LONGEST_INPUT as usize);
        while let Ok(Some(line)) = lines.read() {
            let text = String::from_utf8_lossy(&line.bytes);
            let text = match line.end {
                // It is answered as any line that is no JSON.
                LineEnd::TooLong => "the line is too long",
                _ => text.trim_start_matches('\u{feff}').trim(),
            };
            if !text.is_empty() {
                let _ = sender.blocking_send(Ok(cordon_text::without_lone_surrogates(text)));
            }
        }
    });
    receiver
}

impl Sessions {
    async fn take(self: Rc<Self>, message: Message) {
        match message {
            Message::Cancel(id) => self.find(&id).iter().for_each(|session| session.cancel()),
            Message::Request(call) => {
                let (request, responder, editor) = *call;
                let mut opened = None;
                let answer = self.answer(request, &editor, &mut opened).await;
                // The protocol's own types vouch for the shape.
                let method = responder.method().to_owned();
                let answer = answer
                    .and_then(|body| AgentResponse::from_json(&method, body)?.into_json(&method));
                let _ = responder.respond_with_result(answer);
                // An editor drops updates of a session whose id it has not been given.
                opened.inspect(|session| session.announce());
            }
        }
    }

    async fn answer(
        &self,
        request: ClientRequest,
        editor: &Editor,
        opened: &mut Option<Rc<Session>>,
    ) -> Result<Value, Error> {
        let mut open = async |id: String, opening, cwd: &Path, servers: &[McpServer]| {
            let session = self.open(id, opening, cwd, servers, editor).await?;
            *opened = Some(Rc::clone(&session));
            Ok::<_, Error>(session)
        };
        match request {
            ClientRequest::InitializeRequest(_) => Ok(capabilities()),
            ClientRequest::NewSessionRequest(new) => {
                let session =
                    open(new_id(), Opening::ResumeOrBegin, &new.cwd, &new.mcp_servers).await?;
                let mut settings = session.settings();
                settings["sessionId"] = session.id.as_str().into();
                Ok(settings)
            }
            ClientRequest::LoadSessionRequest(load) => {
                let id = load.session_id.to_string();
                let session = open(id, Opening::Resume, &load.cwd, &load.mcp_servers).await?;
                session.replay().await?;
                Ok(session.settings())
            }
            ClientRequest::ResumeSessionRequest(resume) => {
                let id = resume.session_id.to_string();
                Ok(open(id, Opening::Resume, &resume.cwd, &resume.mcp_servers)
                    .await?
                    .settings())
            }
            ClientRequest::ListSessionsRequest(list) => {
                self.list(list.cwd.as_deref(), editor).await
            }
            ClientRequest::CloseSessionRequest(close) => {
                let session = self.find(&close.session_id)?;
                self.open.borrow_mut().remove(&session.id);
                session.close();
                Ok(json!({}))
            }
            ClientRequest::PromptRequest(prompt) => {
                let content = input::content(&json!(prompt.prompt))?;
                let reason = self.find(&prompt.session_id)?.prompt(&content).await?;
                Ok(json!({"stopReason": reason}))
            }
            ClientRequest::SetSessionModeRequest(set) => {
                self.find(&set.session_id)?
                    .set("mode", &set.mode_id.to_string())
                    .await?;
                Ok(json!({}))
            }
            ClientRequest::SetSessionConfigOptionRequest(set) => {
                let (session, set) = (self.find(&set.session_id)?, json!(set));
                session
                    .set(text(&set["configId"]), text(&set["value"]))
                    .await?;
                Ok(json!({"configOptions": session.settings()["configOptions"]}))
            }
            _ => Err(Error::method_not_found()),
        }
    }

    fn find(&self, id: &SessionId) -> Result<Rc<Session>, Error> {
        let found = self.open.borrow().get(&id.to_string()).cloned();
        found.ok_or_else(|| invalid("there is no such session"))
    }

    async fn open(
        &self,
        id: String,
        opening: Opening,
        cwd: &Path,
        servers: &[McpServer],
        editor: &Editor,
    ) -> Result<Rc<Session>, Error> {
        self.open
            .borrow_mut()
            .remove(&id)
            .inspect(|earlier| earlier.close());
        if self.open.borrow().len() >= MOST_SESSIONS {
            return Err(failure(format!(
                "{MOST_SESSIONS} sessions are open: close one"
            )));
        }
        let job = Job::Session {
            conversation: id.clone(),
            opening,
            draft: None,
            servers: input::servers(&json!(servers)),
        };
        let session = Session::start(&self.launcher, id.clone(), cwd, job, editor).await?;
        self.open.borrow_mut().insert(id, Rc::clone(&session));
        Ok(session)
    }

    /// Only a session reads transcripts, so one is started if the folder has none.
    async fn list(&self, cwd: Option<&Path>, editor: &Editor) -> Result<Value, Error> {
        let mut sources: HashMap<_, _> = (self.open.borrow().values())
            .filter(|session| cwd.is_none_or(|cwd| session.cwd == cwd))
            .map(|session| (session.cwd.clone(), Rc::clone(session)))
            .collect();
        let mut borrowed = None;
        if let Some(cwd) = cwd.filter(|_| sources.is_empty()) {
            let session = self
                .open(new_id(), Opening::ResumeOrBegin, cwd, &[], editor)
                .await?;
            self.open.borrow_mut().remove(&session.id);
            sources.insert(cwd.to_owned(), Rc::clone(borrowed.insert(session)));
        }
        let mut sessions = Vec::new();
        for (cwd, source) in sources {
            let listed = source
                .request(json!({"subtype": "cordon_conversations"}))
                .await;
            borrowed.take().inspect(|session| session.close());
            sessions.extend(items(&listed?["conversations"]).iter().map(|it| {
                let (title, time) = (it["first_prompt"].as_str(), it["modified"].as_str());
                json!({"sessionId": it["id"], "cwd": cwd, "title": title, "updatedAt": time})
            }));
        }
        Ok(json!({"sessions": sessions}))
    }
}

fn capabilities() -> Value {
    json!({
        "protocolVersion": 1,
        "agentInfo": {"name": "cordon", "title": "Cordon", "version": env!("CARGO_PKG_VERSION")},
        "authMethods": [],
        "agentCapabilities": {
            "loadSession": true,
            // A file that the editor embeds would pass the Read rules by, so it sends links.
            "promptCapabilities": {"image": true, "embeddedContext": false},
            "mcpCapabilities": {"http": true, "sse": true},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
        },
    })
}

fn failure(why: impl Into<String>) -> Error {
    let mut error = Error::internal_error();
    error.message = why.into();
    error
}

fn invalid(why: &str) -> Error {
    let mut error = Error::invalid_params();
    error.message = why.to_owned();
    error
}
