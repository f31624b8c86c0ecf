//! One declared server: its state, what it offers, and requests that outlive its restarts.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{anyhow, bail};
use cordon_protocol::mcp::{self, Access, Transport};
use serde_json::{Value, json};

use super::connection::Connection;
use super::dial::Dialer;
use super::failure::Kind;
use super::schema;
use crate::cancel::Cancel;
use crate::{clip, lock, text};

/// In bytes.
const LONGEST_DESCRIPTION: usize = 4000;

pub struct Server {
    pub declared: mcp::Server,
    dialer: Arc<Dialer>,
    state: Mutex<State>,
    /// Held while the state is being changed, which may take a while.
    turn: Mutex<()>,
}

#[derive(Clone)]
enum State {
    Pending,
    Disabled,
    Failed(Kind, String),
    Connected(Arc<Connection>, Arc<Offer>),
}

/// What the model and the user are told of.
#[derive(Default, PartialEq)]
pub struct Offer {
    /// Each with a schema that the model's API takes.
    pub tools: Vec<Value>,
    pub prompts: Vec<Value>,
    pub instructions: String,
    pub has_resources: bool,
}

impl Server {
    pub(super) fn new(declared: mcp::Server, dialer: &Arc<Dialer>) -> Self {
        Self {
            state: Mutex::new(match declared.access {
                Ok(_) => State::Pending,
                Err(_) => State::Disabled,
            }),
            declared,
            dialer: Arc::clone(dialer),
            turn: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.declared.name
    }

    fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// To end the old connection takes time, which is not spent under the lock.
    fn enter(&self, state: State) {
        let old = std::mem::replace(&mut *lock(&self.state), state);
        drop(old);
    }

    fn access(&self) -> anyhow::Result<Access> {
        self.declared.access.clone().map_err(anyhow::Error::msg)
    }

    /// Nothing, unless it is connected.
    pub fn offer(&self) -> Arc<Offer> {
        match self.state() {
            State::Connected(_, offer) => offer,
            _ => Arc::default(),
        }
    }

    pub(super) fn connection(&self) -> anyhow::Result<Arc<Connection>> {
        match self.state() {
            State::Connected(connection, _) => Ok(connection),
            State::Failed(_, why) => bail!(why),
            _ => bail!("the server {} is not connected", self.name()),
        }
    }

    pub(super) fn is_hosted(&self) -> bool {
        self.access().is_ok_and(|it| it.transport == Transport::Sdk)
    }

    /// Whether [`Self::update`] has anything to do.
    pub(super) fn is_behind(&self) -> bool {
        match self.state() {
            State::Connected(connection, _) => connection.line.has_changed.load(Ordering::SeqCst),
            state => matches!(state, State::Pending),
        }
    }

    /// Connects if that has not been tried, and reads the lists again if they have changed.
    pub(super) fn update(&self, cancel: &Cancel) {
        let (_turn, name) = (lock(&self.turn), self.name());
        match self.state() {
            State::Pending => match self.connect(cancel) {
                Ok(()) => {}
                Err(_) if cancel.is_set() => self.dialer.stop(name),
                Err(error) => {
                    let notice = format!("the MCP server {name} has not started: {error:#}");
                    self.dialer.frontend.notice(notice);
                    self.dialer.stop(name);
                    self.enter(State::Failed(Kind::of(&error), format!("{error:#}")));
                }
            },
            State::Connected(connection, _) if self.is_behind() => {
                let time = self.access().map(|it| it.start_time).unwrap_or_default();
                match cancel.within(time, |cancel| self.read_offer(&connection, cancel)) {
                    Ok(offer) => self.enter(State::Connected(connection, offer)),
                    Err(_) if cancel.is_set() => connection.line.has_changed.store(true, Ordering::SeqCst),
                    Err(error) => self.dialer.notice_once(format!(
                        "the MCP server {name} keeps its old tools, since it does not list the new: {error:#}"
                    )),
                }
            }
            _ => {}
        }
    }

    /// Ends its connection and its process. If it `is_enabled`, the next update makes new ones.
    pub(super) fn reset(&self, is_enabled: bool) -> anyhow::Result<()> {
        let _turn = lock(&self.turn);
        self.enter(match is_enabled {
            true => self.access().map(|_| State::Pending)?,
            false => State::Disabled,
        });
        self.dialer.stop(self.name());
        Ok(())
    }

    pub(super) fn is_disabled(&self) -> bool {
        matches!(self.state(), State::Disabled)
    }

    fn connect(&self, cancel: &Cancel) -> anyhow::Result<()> {
        let access = self.access()?;
        cancel.within(access.start_time, |cancel| {
            let connection = self.dialer.dial(self.name(), access.transport, cancel)?;
            let offer = self.read_offer(&connection, cancel)?;
            self.enter(State::Connected(Arc::new(connection), offer));
            Ok(())
        })
    }

    fn read_offer(&self, connection: &Connection, cancel: &Cancel) -> anyhow::Result<Arc<Offer>> {
        connection.line.has_changed.store(false, Ordering::SeqCst);
        let list = |what| match connection.offers(what) {
            true => connection.list(what, cancel),
            false => Ok(Vec::new()),
        };
        let leave_out = |what: &str, why: String| {
            self.dialer
                .notice_once(format!("{what:.200} is left out: {why:.300}"))
        };
        let usable = |mut tool: Value| {
            let checked = connection.line.wire.check_tool(&tool);
            let name = mcp::full_name(self.name(), text(&tool["name"]));
            let fitted = checked.and_then(|()| schema::fit(&tool["inputSchema"]));
            let (schema, note) = fitted
                .map_err(|why| leave_out(&format!("the tool {name}"), why))
                .ok()?;
            tool["description"] =
                (clip(text(&tool["description"]), LONGEST_DESCRIPTION) + &note).into();
            tool["inputSchema"] = schema;
            Some(tool)
        };
        let tools = list("tools")?.into_iter().filter_map(usable).collect();
        let mut prompts = list("prompts").unwrap_or_else(|error| {
            leave_out(
                &format!("each prompt of {}", self.name()),
                format!("{error:#}"),
            );
            Vec::new()
        });
        prompts.retain(|prompt| prompt["name"].is_string());
        let offer = Offer {
            tools,
            prompts,
            instructions: clip(
                text(&connection.greeting()["instructions"]).trim(),
                LONGEST_DESCRIPTION,
            ),
            has_resources: connection.offers("resources"),
        };
        // An offer that is as it was stays the same one, and so the list of tools does.
        Ok(Some(self.offer())
            .filter(|old| **old == offer)
            .unwrap_or_else(|| Arc::new(offer)))
    }

    /// Does `work`, on a new connection if the old is gone. Work that may have been done already is
    /// done again only if it `is_repeatable`.
    fn persist<T>(
        &self,
        is_repeatable: bool,
        cancel: &Cancel,
        work: impl Fn(&Connection, &Cancel) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (connection, time) = (self.connection()?, self.access()?.call_time);
        let try_on =
            |connection: &Connection| cancel.within(time, |cancel| work(connection, cancel));
        let error = match try_on(&connection) {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        match Kind::of(&error) {
            Kind::Broken if is_repeatable => try_on(&connection),
            Kind::Gone => {
                let turn = lock(&self.turn);
                // Another call may have been first. After a failure the next call tries again.
                if Arc::ptr_eq(&connection, &self.connection()?) {
                    let connected = self.connect(cancel);
                    connected
                        .map_err(|again| anyhow!("{error}\nIt has not come back: {again:#}"))?;
                }
                drop(turn);
                try_on(&*self.connection()?)
            }
            Kind::Unauthorized => {
                self.dialer
                    .notice_once(format!("the MCP server {}: {error}", self.name()));
                Err(error)
            }
            _ => Err(error),
        }
    }

    /// A request that changes nothing.
    pub fn get(&self, method: &str, params: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        self.persist(true, cancel, |it, cancel| {
            it.request(method, params, cancel)
        })
    }

    pub fn resources(&self, cancel: &Cancel) -> anyhow::Result<Vec<Value>> {
        self.persist(true, cancel, |it, cancel| it.list("resources", cancel))
    }

    pub fn call_tool(&self, name: &str, input: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let offer = self.offer();
        let is_repeatable = offer.tools.iter().any(|tool| {
            let is = |hint| tool["annotations"][hint] == true;
            tool["name"] == name && (is("readOnlyHint") || is("idempotentHint"))
        });
        let params = json!({"name": name, "arguments": input});
        self.persist(is_repeatable, cancel, |it, cancel| {
            it.request("tools/call", &params, cancel)
        })
    }

    /// The Agent SDK's word for its state, and what is wrong.
    pub(super) fn status(&self) -> (&'static str, Option<String>) {
        match self.state() {
            State::Pending => ("pending", None),
            State::Disabled => ("disabled", self.declared.access.clone().err()),
            State::Failed(Kind::Unauthorized, why) => ("needs-auth", Some(why)),
            State::Failed(_, why) => ("failed", Some(why)),
            State::Connected(connection, _) => match connection.line.ending.get() {
                Some(why) => ("failed", Some(why.clone())),
                None => ("connected", None),
            },
        }
    }
}
