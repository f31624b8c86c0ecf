//! Has `cordon` run a job, and carries that job's lines.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cordon_protocol::agent::Link;
use cordon_protocol::remote::{Job, Request};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

const LONGEST_LINE: u64 = 64 << 20;
const LONGEST_REMARK: u64 = 4096;
/// What may wait for a job that does not read its input.
const MOST_UNREAD: usize = 64 << 20;
/// How long after a job's end its output may go on, if something that it started holds that open.
const LINGER: Duration = Duration::from_secs(2);
/// How many of a job's last lines on standard error explain its end.
const KEPT_REMARKS: usize = 8;

pub struct Launcher {
    link: Arc<Link>,
    last_id: Cell<u64>,
}

/// Dropping it stops the job.
pub struct Child {
    id: u64,
    link: Arc<Link>,
    input: mpsc::UnboundedSender<String>,
    unread: Rc<Cell<usize>>,
    is_stopping: Cell<bool>,
}

pub enum Output {
    Line(Value),
    /// A line on standard error.
    Remark(String),
    /// The last of all: whether the exit status was 0, and the last remarks.
    Ended {
        is_success: bool,
        remarks: String,
    },
}

impl Launcher {
    pub fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            last_id: Cell::new(0),
        }
    }

    /// If `cordon` has gone, this process is about to end.
    pub fn tell(&self, request: &Request) {
        let _ = self.link.send(request, &[]);
    }

    pub fn run(&self, cwd: &Path, job: Job) -> io::Result<(Child, mpsc::Receiver<Output>)> {
        self.last_id.update(|id| id + 1);
        let (id, cwd) = (self.last_id.get(), cwd.to_owned());
        let (io, errors, status) = (pair()?, pair()?, pair()?);
        let theirs = [io.1.as_fd(), errors.1.as_fd(), status.1.as_fd()];
        self.link.send(&Request::Run { id, cwd, job }, &theirs)?;

        let (reader, writer) = io.0.into_split();
        let ((input, unwritten), (sender, output)) = (mpsc::unbounded_channel(), mpsc::channel(8));
        let unread = Rc::new(Cell::new(0));
        spawn_local(write(writer, unwritten, Rc::clone(&unread)));
        spawn_local(read(reader, errors.0, status.0, sender));
        let child = Child {
            id,
            link: Arc::clone(&self.link),
            input,
            unread,
            is_stopping: Cell::new(false),
        };
        Ok((child, output))
    }
}

impl Child {
    /// A job that has stopped reading is stopped, so that no line is lost in silence.
    pub fn send(&self, line: &Value) {
        if self.unread.get() > MOST_UNREAD {
            return self.stop();
        }
        let line = format!("{line}\n");
        self.unread.update(|unread| unread + line.len());
        let _ = self.input.send(line);
    }

    /// The first call lets a session end its turn. After the second it waits for nothing.
    pub fn stop(&self) {
        self.is_stopping.set(true);
        let _ = self.link.send(&Request::Stop { id: self.id }, &[]);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_stopping.get() {
            self.stop();
        }
    }
}

/// Our end, and the job's.
fn pair() -> io::Result<(UnixStream, std::os::unix::net::UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs))
}

async fn write(
    mut writer: OwnedWriteHalf,
    mut lines: mpsc::UnboundedReceiver<String>,
    unread: Rc<Cell<usize>>,
) {
    while let Some(line) = lines.recv().await
        && writer.write_all(line.as_bytes()).await.is_ok()
    {
        unread.update(|unread| unread - line.len());
    }
}

async fn read(
    lines: impl AsyncRead + Unpin,
    errors: UnixStream,
    mut status: UnixStream,
    output: mpsc::Sender<Output>,
) {
    let mut kept = VecDeque::new();
    let code = {
        let lines = each_line(lines, LONGEST_LINE, &output, |line| {
            let line = serde_json::from_slice(line).ok();
            line.filter(Value::is_object).map(Output::Line)
        });
        let remarks = each_line(errors, LONGEST_REMARK, &output, |line| {
            let line = String::from_utf8_lossy(line);
            let remark = line.strip_prefix("cordon: ").unwrap_or(&line).trim_end();
            kept.drain(..kept.len().saturating_sub(KEPT_REMARKS - 1));
            kept.push_back(remark.to_owned());
            Some(Output::Remark(remark.to_owned()))
        });
        let mut both = std::pin::pin!(async { tokio::join!(lines, remarks) });
        tokio::select! {
            _ = &mut both => status.read_u8().await,
            code = status.read_u8() => {
                let _ = tokio::time::timeout(LINGER, both).await;
                code
            }
        }
    };
    let ended = Output::Ended {
        is_success: matches!(code, Ok(0)),
        remarks: Vec::from(kept).join("\n"),
    };
    let _ = output.send(ended).await;
}

async fn each_line(
    source: impl AsyncRead + Unpin,
    longest: u64,
    output: &mpsc::Sender<Output>,
    mut parse: impl FnMut(&[u8]) -> Option<Output>,
) {
    let mut source = BufReader::new(source);
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut source)
            .take(longest)
            .read_until(b'\n', &mut line)
            .await
        else {
            return;
        };
        if let Some(parsed) = parse(&line) {
            let _ = output.send(parsed).await;
        }
    }
}
