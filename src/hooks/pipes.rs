//! Feeds a command hook its input and collects its output, on one thread and with a deadline.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::MAX_OUTPUT;

/// The least time between two reports of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Our ends of a hook's standard streams.
pub struct Pipes {
    stdin: Option<PipeWriter>,
    outputs: [Output; 2],
}

#[derive(Default)]
struct Output {
    pipe: Option<PipeReader>,
    /// At most one byte past the limit, which shows that there was more.
    bytes: Vec<u8>,
    reported: usize,
}

impl Pipes {
    /// With the hook's own ends.
    pub fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let [(hook_in, stdin), (stdout, hook_out), (stderr, hook_err)] =
            [io::pipe()?, io::pipe()?, io::pipe()?];
        for ours in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            rustix::io::ioctl_fionbio(ours, true)?;
        }
        let outputs = [stdout, stderr].map(|pipe| Output {
            pipe: Some(pipe),
            ..Output::default()
        });
        let pipes = Self {
            stdin: Some(stdin),
            outputs,
        };
        Ok((pipes, [hook_in.into(), hook_out.into(), hook_err.into()]))
    }

    /// Gives standard output and error once `ended` is readable, or nothing at the deadline. A
    /// process that the hook left behind may hold the pipes open, so their end is not waited for.
    /// `progress` gets what is new in each.
    pub fn exchange(
        mut self,
        mut input: &[u8],
        ended: BorrowedFd<'_>,
        deadline: Instant,
        progress: &dyn Fn([&[u8]; 2]),
    ) -> io::Result<Option<[Vec<u8>; 2]>> {
        let mut next_report = Instant::now();
        loop {
            let now = Instant::now();
            if now >= deadline {
                return Ok(None);
            }
            let has_news = self
                .outputs
                .iter()
                .any(|output| output.reported < output.bytes.len());
            if has_news && now >= next_report {
                progress(self.outputs.each_mut().map(Output::news));
                next_report = now + PROGRESS_INTERVAL;
            }
            let until = if has_news {
                next_report.min(deadline)
            } else {
                deadline
            };
            let has_ended = self.wait(ended, until.saturating_duration_since(now))?;
            if let Some(stdin) = &mut self.stdin {
                match stdin.write(input) {
                    Ok(count) => input = &input[count..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // A hook need not read its input.
                    Err(_) => input = &[],
                }
            }
            self.stdin.take_if(|_| input.is_empty());
            self.outputs.iter_mut().for_each(Output::drain);
            if has_ended {
                return Ok(Some(self.outputs.map(|output| output.bytes)));
            }
        }
    }

    fn wait(&self, ended: BorrowedFd<'_>, time: Duration) -> io::Result<bool> {
        let readers = self.outputs.iter().flat_map(|output| &output.pipe);
        let mut fds = vec![PollFd::new(&ended, PollFlags::IN)];
        fds.extend(readers.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        fds.extend(
            self.stdin
                .iter()
                .map(|pipe| PollFd::new(pipe, PollFlags::OUT)),
        );
        let time = Timespec::try_from(time).ok();
        rustix::io::retry_on_intr(|| poll(&mut fds, time.as_ref()))?;
        Ok(!fds[0].revents().is_empty())
    }
}

impl Output {
    /// Reads what is there, but no more than the largest pipe holds, since a writer may never pause.
    fn drain(&mut self) {
        let Some(pipe) = &mut self.pipe else {
            return;
        };
        let before = self.bytes.len();
        let read = pipe.take(MAX_OUTPUT as u64).read_to_end(&mut self.bytes);
        if read.is_ok() && self.bytes.len() == before {
            self.pipe = None;
        }
        self.bytes.truncate(MAX_OUTPUT + 1);
    }

    /// What has not been reported, up to the last whole character.
    fn news(&mut self) -> &[u8] {
        let fresh = &self.bytes[self.reported..];
        let torn = match str::from_utf8(fresh) {
            Err(error) if error.error_len().is_none() && error.valid_up_to() > 0 => {
                error.valid_up_to()
            }
            _ => fresh.len(),
        };
        self.reported += torn;
        &fresh[..torn]
    }
}
