//! Starts the front end's process, which draws what the model says and therefore has no key.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::Link;
use cordon_protocol::frontend::{ARGUMENT, RESTORE_TERMINAL, VERSION_LINE};
use cordon_text::printable;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

/// All of the environment that the terminal reads.
const VARIABLES: [&str; 5] = [
    "TERM",
    "TERM_PROGRAM",
    "COLORTERM",
    "NO_COLOR",
    "CLAUDE_AX_SCREEN_READER",
];
/// How long a program may take to give its version.
const PATIENCE: Duration = Duration::from_secs(20);
const REMEDY: &str = "install `cordon` and `cordon-agent` together, in one folder. The packages \
    have both, and so does `cargo install` without --no-default-features";

/// Dropping it ends the process.
pub struct Frontend {
    /// The real path of `cordon-agent`.
    pub binary: PathBuf,
    pub link: Arc<Link>,
    socket: UnixStream,
    child: Child,
    /// The modes of the terminal, if it is the front end's to change.
    terminal: Option<Termios>,
}

impl Frontend {
    /// It waits for its first message, and leaves the terminal alone until then.
    pub fn spawn() -> anyhow::Result<Self> {
        Self::spawn_as(ARGUMENT)
    }

    /// `argument` says which part of `cordon-agent` it is.
    pub fn spawn_as(argument: &str) -> anyhow::Result<Self> {
        let [_, named] = cordon_supervisor::binaries()?;
        let binary = cordon_files::resolve(&named);
        let (socket, theirs) = UnixStream::pair()?;
        let variables = VARIABLES.map(|name| Some((name, std::env::var_os(name)?)));
        let child = Command::new(&binary)
            .arg(argument)
            .current_dir("/")
            .env_clear()
            .envs(variables.into_iter().flatten())
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .spawn();
        let child = match child {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{} is missing: {REMEDY}", printable(&named))
            }
            child => child.with_context(|| format!("cannot start {}", printable(&named)))?,
        };
        let link = Arc::new(Link(OwnedFd::from(socket.try_clone()?).into()));
        Ok(Self {
            binary,
            link,
            socket,
            child,
            terminal: None,
        })
    }

    /// Has the terminal put back as it is now, should the front end be killed.
    pub fn guard_terminal(&mut self) {
        self.terminal = tcgetattr(io::stdin()).ok();
    }

    /// Tells it that no session will come, and waits until it has taken its frame off the screen.
    pub fn see_out(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(PATIENCE));
        let _ = io::copy(&mut &self.socket, &mut io::sink());
    }

    /// The messages between the two programs have no version of their own.
    pub fn check_version(&self) -> anyhow::Result<()> {
        let mut said = String::new();
        self.socket.set_read_timeout(Some(PATIENCE))?;
        // Whatever keeps it from saying the line has the same remedy.
        let _ = BufReader::new((&self.socket).take(100)).read_line(&mut said);
        ensure!(
            said == VERSION_LINE,
            "{} is of another version (it says \"{}\", and this Cordon needs \"{}\"): {REMEDY}",
            printable(&self.binary),
            printable(said.trim()),
            VERSION_LINE.trim()
        );
        Ok(self.socket.set_read_timeout(None)?)
    }
}

impl Drop for Frontend {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some((saved, now)) = self.terminal.as_ref().zip(tcgetattr(io::stdin()).ok())
            && saved.local_modes != now.local_modes
        {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
            let _ = writeln!(io::stdout(), "{RESTORE_TERMINAL}\r\x1b[J");
        }
    }
}
