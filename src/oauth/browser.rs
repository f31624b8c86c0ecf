//! The login in a browser: an authorisation code with PKCE, sent to a loopback port (RFC 8252).

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Client, Fetch, Refused, Tokens, random, secure_url};

/// How long a connection may stay silent. Browsers open some that they never use.
const SILENCE: Duration = Duration::from_secs(2);
const LONGEST_HEAD: u64 = 64 << 10;

/// The port to which the browser is sent back.
pub struct Redirect {
    listener: TcpListener,
    pub uri: String,
}

/// A login that waits for the user to visit `url`.
pub struct Authorization<'a> {
    pub url: String,
    client: &'a Client,
    redirect: Redirect,
    state: String,
    verifier: String,
    nonce: Option<String>,
    resource: Option<String>,
}

impl Redirect {
    /// With no `port`, any that is free.
    pub fn listen(port: Option<u16>) -> anyhow::Result<Self> {
        let port = port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let uri = format!("http://{}/callback", listener.local_addr()?);
        Ok(Self { listener, uri })
    }

    /// The query of the first request that has `state`. Anybody may call, so others are turned away.
    fn wait(&self, state: &str, time: Duration) -> anyhow::Result<HashMap<String, String>> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let waiting = &mut [PollFd::new(&self.listener, PollFlags::IN)];
            if poll(waiting, Some(&Timespec::try_from(left)?)) != Ok(1) {
                continue;
            }
            let (mut stream, _) = self.listener.accept()?;
            let query = read_query(&stream).unwrap_or_default();
            let is_ours = query.get("state").is_some_and(|given| given == state);
            let (status, text) = match is_ours {
                true => ("200 OK", "Cordon has the answer. Go back to the terminal."),
                false => ("404 Not Found", "Cordon is waiting for another login."),
            };
            let length = text.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{text}"
            );
            if is_ours {
                return Ok(query);
            }
        }
        bail!("nobody signed in within {} s", time.as_secs())
    }
}

fn read_query(stream: &TcpStream) -> io::Result<HashMap<String, String>> {
    stream.set_read_timeout(Some(SILENCE))?;
    let mut lines = BufReader::new(stream.take(LONGEST_HEAD)).lines();
    let first = lines.next().transpose()?.unwrap_or_default();
    // To close with bytes unread would reset the connection under the answer.
    while lines.next().transpose()?.is_some_and(|it| !it.is_empty()) {}
    let target = first.split(' ').nth(1).unwrap_or_default();
    let query = target.strip_prefix("/callback?").unwrap_or_default();
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    Ok(pairs.into_owned().collect())
}

impl<'a> Authorization<'a> {
    /// `extra` goes into the URL. A `resource` among them goes to the token endpoint too.
    pub fn begin(
        client: &'a Client,
        redirect: Redirect,
        scope: &str,
        extra: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let methods = client.server.code_challenge_methods_supported.as_ref();
        ensure!(
            methods.is_none_or(|methods| methods.iter().any(|method| method == "S256")),
            "the server does not offer PKCE with S256"
        );
        let endpoint = client.server.authorization_endpoint.as_ref();
        let mut url = secure_url(endpoint.context("the server has no login page")?)?;
        let (state, verifier) = (random(), random());
        let nonce = scope.split(' ').any(|it| it == "openid").then(random);
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", &redirect.uri)
            .append_pair("state", &state)
            .append_pair("code_challenge", &challenge)
            .append_pair("code_challenge_method", "S256")
            .extend_pairs((!scope.is_empty()).then_some(("scope", scope)))
            .extend_pairs(nonce.as_ref().map(|nonce| ("nonce", nonce)))
            .extend_pairs(extra);
        let resource = extra.iter().find(|(name, _)| *name == "resource");
        Ok(Self {
            url: url.into(),
            client,
            redirect,
            state,
            verifier,
            nonce,
            resource: resource.map(|(_, value)| (*value).to_owned()),
        })
    }

    /// Waits up to `time` for the browser, and trades its code for tokens.
    pub fn finish(self, fetch: Fetch, time: Duration) -> anyhow::Result<Tokens> {
        let mut query = self.redirect.wait(&self.state, time)?;
        let server = &self.client.server;
        // RFC 9207: a code that another server made must not be sent to this one.
        let is_from_it = match query.get("iss") {
            Some(issuer) => *issuer == server.issuer,
            None => server.authorization_response_iss_parameter_supported != Some(true),
        };
        ensure!(is_from_it, "the browser's answer is from another issuer");
        if let Some(code) = query.remove("error") {
            let description = query.remove("error_description").unwrap_or_default();
            return Err(Refused { code, description }.into());
        }
        let code = query.get("code").context("the browser brought no code")?;
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect.uri),
            ("code_verifier", &self.verifier),
        ];
        fields.extend(self.resource.as_deref().map(|it| ("resource", it)));
        let tokens = self.client.grant(fetch, &fields)?;
        self.client.check_identity(&tokens, self.nonce.as_deref())?;
        Ok(tokens)
    }
}

/// Starts `browser`, which is `$BROWSER`, or else the desktop's. Print `url` too: this may fail.
pub fn open_browser(url: &str, browser: Option<&OsString>) {
    let usual = match cfg!(target_os = "macos") {
        true => "open",
        false => "xdg-open",
    };
    let mut command = Command::new(browser.map_or(OsStr::new(usual), OsString::as_os_str));
    command.arg(url).current_dir("/").stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::spawn(move || command.status());
}
