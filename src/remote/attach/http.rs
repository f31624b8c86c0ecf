//! Calls a server, and sends the token only once the other end has shown who it is.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use cordon_http::tls::{Connector, read_roots, system_roots};
use cordon_protocol::agent::new_id;
use cordon_protocol::remote::{Attach, Token};
use cordon_text::printable;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::request::Builder;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use url::{Position, Url};

use crate::lines::text;
use crate::server::access::is_loopback;

pub type Socket = WebSocketStream<TokioIo<Upgraded>>;
type Connection = SendRequest<Full<Bytes>>;

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// A new session is answered for once it has started.
const CALL_TIME: Duration = Duration::from_secs(120);
const LONGEST_BODY: usize = 4 << 20;
const LONGEST_LINE: usize = 80 << 20;

pub struct Server {
    /// With no path.
    url: Url,
    token: Token,
    tls: Option<Connector>,
}

/// The server has said no, and will again.
#[derive(Debug)]
pub struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Server {
    /// Also gives the session that the address names, by its path or as the page does.
    pub fn new(options: &Attach) -> anyhow::Result<(Self, Option<String>)> {
        const NO_ADDRESS: &str =
            "the address must be like http://127.0.0.1:7433 or https://HOST:PORT/sessions/ID";
        let (scheme, rest) = options
            .url
            .trim()
            .split_once("://")
            .unwrap_or(("http", options.url.trim()));
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" | "ws" => "http",
            "https" | "wss" => "https",
            _ => bail!(NO_ADDRESS),
        };
        let mut url = Url::parse(&format!("{scheme}://{rest}"))
            .ok()
            .context(NO_ADDRESS)?;
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "the address takes no login and no query: give the token by --token-file"
        );
        let parts: Vec<_> = url
            .path()
            .split('/')
            .filter(|part| !part.is_empty())
            .collect();
        let named = match parts[..] {
            [] | ["sessions"] => url.fragment().filter(|id| !id.is_empty()),
            ["sessions", id] | ["sessions", id, "ws"] => Some(id),
            _ => bail!(NO_ADDRESS),
        };
        let named = named.map(|id| uuid::Uuid::try_parse(id).map(|id| id.to_string()));
        let named = named.transpose().ok().context("a session's id is a UUID")?;
        url.set_path("");
        url.set_fragment(None);

        let is_local = url.host().is_some_and(|host| is_loopback(&host));
        ensure!(
            is_local || scheme == "https",
            "the token would cross the network in the clear: use https, or forward the port with ssh"
        );
        let roots = || match &options.ca_file {
            Some(file) => {
                read_roots(file).with_context(|| format!("cannot read {}", printable(file)))
            }
            None => Ok(system_roots()),
        };
        let tls = (scheme == "https")
            .then(roots)
            .transpose()?
            .map(Connector::trusting);
        let token = read_token(options, is_local)?;
        Ok((Self { url, token, tls }, named))
    }

    pub fn only_views(&self) -> bool {
        self.token.only_views()
    }

    pub fn url_of(&self, session: &str) -> String {
        format!("{}sessions/{session}", self.url)
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<Value> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let request = self.authorized(path).method(method).body(body.into())?;
        let exchange = async {
            let response = self.connect().await?.send_request(request).await?;
            match response.status().is_success() {
                true => read_json(response).await,
                false => Err(refusal(response).await),
            }
        };
        timeout(CALL_TIME, exchange)
            .await
            .context("the server does not answer")?
    }

    /// Opens a session's socket, from the line after number `after`.
    pub async fn join(&self, session: &str, after: u64) -> anyhow::Result<Socket> {
        let request = self
            .authorized(&format!("/sessions/{session}/ws?after={after}"))
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key())
            .body(Full::default())?;
        let exchange = async {
            let response = self.connect().await?.send_request(request).await?;
            match response.status() {
                StatusCode::SWITCHING_PROTOCOLS => Ok(hyper::upgrade::on(response).await?),
                _ => Err(refusal(response).await),
            }
        };
        let stream = timeout(CONNECT_TIME, exchange)
            .await
            .context("the server does not answer")??;
        let config = WebSocketConfig::default().max_message_size(Some(LONGEST_LINE));
        Ok(Socket::from_raw_socket(TokioIo::new(stream), Role::Client, Some(config)).await)
    }

    fn request(&self, path: &str) -> Builder {
        let host = &self.url[Position::BeforeHost..Position::AfterPort];
        Request::builder().uri(path).header("host", host)
    }

    fn authorized(&self, path: &str) -> Builder {
        let bearer = format!("Bearer {}", self.token.expose());
        self.request(path).header("authorization", bearer)
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let host = self
            .url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let port = self.url.port_or_known_default().unwrap_or_default();
        let cannot = || format!("cannot reach {}", self.url);
        let stream = TcpStream::connect((host, port))
            .await
            .with_context(cannot)?;
        stream.set_nodelay(true)?;
        if let Some(tls) = &self.tls {
            let secured = tls.connect(stream, host.to_owned(), Vec::new()).await;
            return speak_http(secured.with_context(cannot)?).await;
        }
        // While the server is down, any local program can take its port.
        let (mut connection, challenge) = (speak_http(stream).await?, new_id());
        let request = self
            .request("/sessions")
            .header("cordon-challenge", &challenge);
        let response = connection
            .send_request(request.body(Full::default())?)
            .await;
        let response = response.with_context(cannot)?;
        let proofs = response
            .headers()
            .get("cordon-proof")
            .and_then(|it| it.to_str().ok());
        let proof = self.token.digest().proof(challenge.as_bytes());
        ensure!(
            proofs.is_some_and(|proofs| proofs.split(' ').any(|given| given == proof)),
            "{} does not know this token, so it was not sent: give that server's by --token-file",
            self.url
        );
        read_json(response).await?;
        connection.ready().await?;
        Ok(connection)
    }
}

fn read_token(options: &Attach, is_local: bool) -> anyhow::Result<Token> {
    let usual = is_local.then_some(&options.usual_token_file);
    let file = options.token_file.as_ref().or(usual);
    let file = file.context("another machine's server needs --token-file")?;
    let bytes = File::open(file).and_then(|file| cordon_files::read_limited(file, 4096));
    let bytes = bytes.with_context(|| format!("cannot read the token in {}", printable(file)))?;
    let token = Token::parse(&bytes).map_err(|why| anyhow!("{}: {why}", printable(file)))?;
    Ok(if options.view {
        token.for_viewing()
    } else {
        token
    })
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> anyhow::Result<Connection> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::task::spawn_local(connection.with_upgrades());
    Ok(sender)
}

async fn read_json(response: Response<Incoming>) -> anyhow::Result<Value> {
    let body = Limited::new(response.into_body(), LONGEST_BODY)
        .collect()
        .await;
    let body = body.map_err(|error| anyhow!(error))?.to_bytes();
    serde_json::from_slice(&body).context("the answer is not a Cordon server's")
}

async fn refusal(response: Response<Incoming>) -> anyhow::Error {
    let status = response.status();
    let body = read_json(response).await.unwrap_or_default();
    let why = format!("the server answers {status}: {}", text(&body["error"]));
    match status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
        true => Refused(why).into(),
        false => anyhow!(why),
    }
}
