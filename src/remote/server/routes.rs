//! The HTTP interface.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION};
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::access::{Client, ONLY_WATCHES, Role, protocols};
use super::drafts::Held;
use super::reply::{self, Refusal, Response};
use super::session::{Header, Session};
use super::socket::Socket;
use super::{Server, limits};
use crate::lines::{self, text};

type Request = hyper::Request<Incoming>;

const PROTOCOL: &str = "cordon.v1";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NewSession {
    #[serde(alias = "cwd")]
    workspace: Option<PathBuf>,
    /// A name, or `true` to have one made.
    draft: Value,
    prompt: Option<String>,
}

impl Server {
    pub(super) async fn answer(self: Rc<Self>, request: Request, peer: SocketAddr) -> Response {
        let headers = request.headers();
        if let Err(rule) = self.access.check_site(headers) {
            return self.refuse(peer, StatusCode::FORBIDDEN, rule).response();
        }
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        if let Some(file) = reply::file(request.uri().path()).filter(|_| is_read) {
            return file;
        }
        let Some(role) = self.access.role(headers) else {
            let (status, rule) = (
                StatusCode::UNAUTHORIZED,
                "a request needs the server's token",
            );
            let Some(proofs) = self
                .access
                .proofs(headers)
                .filter(|_| !headers.contains_key("authorization"))
            else {
                return self.refuse(peer, status, rule).response();
            };
            let mut response = Refusal::new(status, rule).response();
            reply::set(&mut response, "cordon-proof", &proofs);
            return response;
        };
        let routed = self.route(request, Client { role, peer }).await;
        routed.unwrap_or_else(|refusal| refusal.response())
    }

    fn refuse(&self, who: impl ToString, status: StatusCode, rule: &str) -> Refusal {
        self.log_refusal(who, rule);
        Refusal::new(status, rule)
    }

    async fn route(self: Rc<Self>, request: Request, client: Client) -> Result<Response, Refusal> {
        if !self.request_rates[client.role as usize]
            .borrow_mut()
            .admits()
        {
            return Err(self.refuse(client, StatusCode::TOO_MANY_REQUESTS, "too many requests"));
        }
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let parts: Vec<_> = path.trim_matches('/').split('/').collect();
        // A look at a draft stops the session's process, so it is more than watching.
        if client.role == Role::Viewer && (method != Method::GET || parts.get(2) == Some(&"draft"))
        {
            return Err(self.refuse(client, StatusCode::FORBIDDEN, ONLY_WATCHES));
        }
        let body = match (method.as_str(), &parts[..]) {
            ("GET", ["sessions"]) => self.list(client),
            ("POST", ["sessions"]) => return self.create(body(request).await?, client).await,
            ("GET", ["sessions", id]) => self.find(id)?.describe(),
            ("DELETE", ["sessions", id]) => {
                let session = self.find(id)?;
                self.log(client, "end a session", &session);
                self.remove(&session).await?;
                json!({"v": 1, "id": id})
            }
            ("GET", ["sessions", id, "ws"]) => {
                return self.upgrade(request, self.find(id)?, client);
            }
            ("GET", ["sessions", id, "draft"]) => Held::take(self.find(id)?).await?.show().await?,
            ("POST", ["sessions", id, "draft", "apply"]) => {
                let (session, seen) = (self.find(id)?, body::<Value>(request).await?);
                self.log(client, "ask to apply a draft", &session);
                Held::take(session).await?.apply(&seen["digest"]).await?
            }
            ("DELETE", ["sessions", id, "draft"]) => {
                let session = self.find(id)?;
                self.log(client, "ask to drop a draft", &session);
                Held::take(session).await?.discard().await?
            }
            _ => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "there is no such route",
                ));
            }
        };
        Ok(reply::json(StatusCode::OK, &body))
    }

    fn find(&self, id: &str) -> Result<Rc<Session>, Refusal> {
        let found = self
            .sessions
            .borrow()
            .get(&id.to_ascii_lowercase())
            .cloned();
        found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "there is no such session"))
    }

    /// The latest comes first.
    fn list(&self, client: Client) -> Value {
        let mut sessions: Vec<_> = self
            .sessions
            .borrow()
            .values()
            .map(|it| it.describe())
            .collect();
        sessions.sort_by(|a, b| text(&b["modified"]).cmp(text(&a["modified"])));
        json!({"v": 1, "role": client.role.name(), "workspaces": self.workspaces, "sessions": sessions})
    }

    async fn create(&self, wish: NewSession, client: Client) -> Result<Response, Refusal> {
        if self.sessions.borrow().len() >= limits::SESSIONS {
            let rule = format!(
                "a server holds {} sessions at most: end one",
                limits::SESSIONS
            );
            return Err(self.refuse(client, StatusCode::TOO_MANY_REQUESTS, &rule));
        }
        let header = self.header(&wish, client)?;
        let session = Session::create(&self.store, header, Rc::clone(&self.launcher))?;
        self.sessions
            .borrow_mut()
            .insert(session.header.id.clone(), Rc::clone(&session));
        self.log(client, "begin a session", &session);
        session.wake();
        let begun = session.ready().await.and_then(|()| {
            let prompt = wish
                .prompt
                .map(|it| lines::prompt(&cordon_protocol::agent::new_id(), &it.into()));
            prompt.map_or(Ok(()), |prompt| session.queue(&prompt, &client.to_string()))
        });
        if let Err(why) = begun {
            self.remove(&session).await?;
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        let mut response = reply::json(StatusCode::CREATED, &session.describe());
        reply::set(
            &mut response,
            "location",
            &format!("/sessions/{}", session.header.id),
        );
        Ok(response)
    }

    fn header(&self, wish: &NewSession, client: Client) -> Result<Header, Refusal> {
        let mut served = self.workspaces.iter();
        let workspace =
            served.find(|it| wish.workspace.as_ref().is_none_or(|path| *path == it.path));
        let Some(workspace) = workspace else {
            let rule = "a session runs in a workspace that the server was started for";
            return Err(self.refuse(client, StatusCode::FORBIDDEN, rule));
        };
        let mut header = Header::new(workspace.path.clone());
        header.draft = match &wish.draft {
            Value::String(name) => Some(name.clone()),
            Value::Null | Value::Bool(false) if !workspace.requires_draft => None,
            Value::Null | Value::Bool(_) => Some(format!("session-{}", &header.id[..8])),
            _ => {
                return Err(Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "draft must be a name, or true",
                ));
            }
        };
        let has_it = |other: &Rc<Session>| {
            (&other.header.workspace, &other.header.draft) == (&header.workspace, &header.draft)
        };
        match header.draft.is_some() && self.sessions.borrow().values().any(has_it) {
            true => Err(Refusal::new(
                StatusCode::CONFLICT,
                "another session has that draft",
            )),
            false => Ok(header),
        }
    }

    async fn remove(&self, session: &Session) -> std::io::Result<()> {
        self.sessions.borrow_mut().remove(&session.header.id);
        session.remove().await
    }

    fn upgrade(
        self: &Rc<Self>,
        request: Request,
        session: Rc<Session>,
        client: Client,
    ) -> Result<Response, Refusal> {
        let headers = request.headers();
        let is_known = headers
            .get(SEC_WEBSOCKET_VERSION)
            .is_some_and(|it| it == "13");
        let Some(key) = headers.get(SEC_WEBSOCKET_KEY).filter(|_| is_known) else {
            return Err(Refusal::new(
                StatusCode::UPGRADE_REQUIRED,
                "this route is a WebSocket",
            ));
        };
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes());
        let after = query
            .find(|(name, _)| name == "after")
            .map_or(Ok(0), |it| it.1.parse());
        let after = after.or(Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "after must be a number",
        )))?;
        let Some(cursor) = session.journal.borrow().after(after) else {
            return Err(Refusal::new(
                StatusCode::CONFLICT,
                "the session has no such line",
            ));
        };
        let Ok(place) = Arc::clone(&self.places[client.role as usize]).try_acquire_owned() else {
            return Err(self.refuse(client, StatusCode::TOO_MANY_REQUESTS, "too many clients"));
        };

        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        reply::set(&mut response, "connection", "upgrade");
        reply::set(&mut response, "upgrade", "websocket");
        reply::set(
            &mut response,
            "sec-websocket-accept",
            &derive_accept_key(key.as_bytes()),
        );
        if protocols(headers).any(|offered| offered == PROTOCOL) {
            reply::set(&mut response, "sec-websocket-protocol", PROTOCOL);
        }
        self.log(client, "attach", &session);
        let server = Rc::clone(self);
        spawn_local(async move {
            if let Ok(Ok(stream)) = timeout(limits::REQUEST_TIME, hyper::upgrade::on(request)).await
            {
                Socket {
                    server,
                    session,
                    client,
                }
                .serve(stream, after, cursor)
                .await;
            }
            drop(place);
        });
        Ok(response)
    }
}

/// An empty body counts as an empty object.
async fn body<T: DeserializeOwned + Default>(request: Request) -> Result<T, Refusal> {
    let whole = Limited::new(request.into_body(), limits::BODY_BYTES).collect();
    let bytes = match timeout(limits::REQUEST_TIME, whole).await {
        Ok(Ok(whole)) => whole.to_bytes(),
        Ok(Err(_)) => {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a body holds 1 MiB at most",
            ));
        }
        Err(_) => {
            return Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not come",
            ));
        }
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match bytes.trim_ascii().is_empty() {
        true => Ok(T::default()),
        false => serde_json::from_slice(bytes).map_err(|error| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("cannot use the body: {error}"),
            )
        }),
    }
}
