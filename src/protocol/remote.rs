//! What passes between `cordon` and the process that faces an editor or the network.
//!
//! That process starts as the front end does, and gets [`Start`]. It has no key, so it cannot start
//! a session itself: it sends [`Request`]s, and `cordon` builds each command line.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ring::{digest, hmac};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The argument that makes `cordon-agent` serve an editor or the network.
pub const ARGUMENT: &str = "--agent-remote";
/// The argument that makes it `cordon attach`. An [`Attach`] follows, as JSON.
pub const ATTACH_ARGUMENT: &str = "--agent-attach";

#[derive(Serialize, Deserialize)]
pub enum Start {
    /// Comes with standard input and standard output.
    Editor,
    /// Comes with the listening socket.
    Server(Server),
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    /// The folder of the stored sessions.
    pub store: PathBuf,
    pub workspaces: Vec<Workspace>,
    pub token: Digest,
    pub view_token: Digest,
    pub tls: Option<Tls>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Workspace {
    pub path: PathBuf,
    pub requires_draft: bool,
}

/// Both are PEM.
#[derive(Serialize, Deserialize)]
pub struct Tls {
    pub certificates: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The server takes connections from now on.
    Ready,
    /// Comes with three sockets: the job's input and output, its standard error, and one that
    /// gets its exit status as a byte.
    Run {
        id: u64,
        cwd: PathBuf,
        job: Job,
    },
    /// Sends the job SIGTERM.
    Stop {
        id: u64,
    },
    Log(Note),
    /// With what went wrong, if anything did.
    Exit(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// `cordon agent`, speaking `stream-json`.
    Session {
        conversation: String,
        opening: Opening,
        draft: Option<String>,
        /// An editor's MCP servers, by name.
        servers: Option<Value>,
    },
    Draft {
        name: String,
        action: DraftAction,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    /// The conversation must exist.
    Resume,
    ResumeOrBegin,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum DraftAction {
    Diff,
    Apply,
    Drop,
}

/// Something that a client did or tried, for the log.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub who: String,
    pub operation: String,
    pub session: Option<String>,
    /// The rule that refused it.
    pub refusal: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub url: String,
    pub token_file: Option<PathBuf>,
    /// That of a server on this machine.
    pub usual_token_file: PathBuf,
    pub ca_file: Option<PathBuf>,
    pub view: bool,
    pub new: bool,
    pub draft: Option<String>,
    pub workspace: Option<String>,
    pub list: bool,
    pub json: bool,
}

/// A bearer token. It has no `Debug`, so that no message can show it.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

/// A token's SHA-256, which is all that the server keeps of it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

impl Token {
    const VIEW: &str = "view-";

    pub fn random() -> Self {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let bytes = random.expect("the system gives random numbers").expose();
        Self(hex::encode(bytes))
    }

    /// Reads a token file's content.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_token =
            (16..=256).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_token
            .then(|| Self(text.to_owned()))
            .ok_or("a token is one word of 16 to 256 ASCII characters")
    }

    pub fn only_views(&self) -> bool {
        self.0.starts_with(Self::VIEW)
    }

    /// The token that can only watch. Nothing leads back from it to this one.
    pub fn for_viewing(&self) -> Self {
        match self.only_views() {
            true => self.clone(),
            false => Self(Self::VIEW.to_owned() + &sign(self.0.as_bytes(), b"view")),
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut sum = [0; 32];
        sum.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        Self(sum)
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// What a server without TLS answers to a client's challenge, to show that it is no other
    /// program that has taken the port.
    pub fn proof(&self, challenge: &[u8]) -> String {
        sign(&self.0, &[b"proof ", challenge].concat())
    }
}

fn sign(key: &[u8], message: &[u8]) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message))
}

/// Marks a TCP port as a server's until the result is dropped, so that no gateway leads there.
///
/// The mark is an abstract Unix socket. It has the scope that the port has, the network namespace,
/// so it binds sessions of any user and any state folder, and it goes when its process does.
pub fn mark_port(port: u16) -> io::Result<OwnedFd> {
    let socket = cordon_sys::portable::unix_socket()?;
    rustix::net::bind(&socket, &mark(port)?)?;
    rustix::net::listen(&socket, 0)?;
    Ok(socket)
}

/// Says yes if it cannot tell.
pub fn is_marked(port: u16) -> bool {
    let Ok(address) = mark(port) else {
        return false;
    };
    // Nobody accepts, so all calls but the first find the queue full.
    let called = cordon_sys::portable::unix_socket().and_then(|socket| {
        rustix::io::ioctl_fionbio(&socket, true)?;
        rustix::net::connect(&socket, &address)
    });
    called != Err(rustix::io::Errno::CONNREFUSED)
}

#[cfg(target_os = "linux")]
fn mark(port: u16) -> io::Result<rustix::net::SocketAddrUnix> {
    let name = format!("cordon-server-{port}");
    Ok(rustix::net::SocketAddrUnix::new_abstract_name(
        name.as_bytes(),
    )?)
}

/// Seatbelt lets a command connect to an allowed port with no gateway in between.
#[cfg(not(target_os = "linux"))]
fn mark(_: u16) -> io::Result<rustix::net::SocketAddrUnix> {
    Err(io::Error::other(
        "this system has no way to keep confined commands from a port that a rule allows",
    ))
}
