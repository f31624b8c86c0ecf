//! The supervisor's end of the `worker`, whose sandbox starts with the first order.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context as _, anyhow, bail};
use cordon_policy::Effect;
use cordon_protocol::Channel;
use cordon_protocol::broker::Exit;
use cordon_sandbox::Prepared;
use cordon_supervisor::agent::fixed;
use cordon_supervisor::{Context, Outcome, Session, binaries};
use cordon_text::printable;

use super::worker::{Order, Reply};

pub struct Confined {
    context: Context,
    argv: Vec<OsString>,
    /// The draft's own objects, which git may read.
    objects: Option<PathBuf>,
    running: Option<(Channel, JoinHandle<anyhow::Result<()>>)>,
}

/// Where git looks for objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objects {
    Checkout,
    DraftToo,
}

impl Confined {
    pub fn new(context: &Context, draft: &str, objects: Option<PathBuf>) -> anyhow::Result<Self> {
        let [cordon, _] = binaries()?;
        let mut context = context.clone();
        let files = &mut context.policy.files;
        files.add(fixed(Effect::AllowRead, &cordon, "Cordon's binary"));
        if let Some(objects) = &objects {
            files.add(fixed(Effect::AllowRead, objects, "the draft's objects"));
        }
        Ok(Self {
            argv: vec![cordon.into(), "draft".into(), "replay".into(), draft.into()],
            context,
            objects,
            running: None,
        })
    }

    fn start(&self) -> anyhow::Result<(Channel, JoinHandle<anyhow::Result<()>>)> {
        let (ours, theirs) = Channel::pair().context("cannot make a socket pair")?;
        let (context, argv) = (self.context.clone(), self.argv.clone());
        let attend = move || {
            let session = Session::open(&context, crate::run::notices(false))?;
            let [_, _, errors] = crate::run::stdio();
            let stdio = [theirs.as_fd(), errors, errors];
            let outcome = session.run(&context, Prepared::default(), &argv, stdio, None);
            // An order must not wait for a worker that is gone.
            drop(theirs);
            crate::summary::print(&session.log.finish()?, &context, &argv, false);
            match outcome? {
                Outcome::Ended(Exit::Code(0)) => Ok(()),
                Outcome::Ended(exit) => bail!("the confined worker ended with {}", exit.status()),
                Outcome::NotStarted(error) => Err(error).context("cannot start the worker"),
                Outcome::Unconfinable(failure) => Err(failure.into()),
            }
        };
        let thread = thread::Builder::new().spawn(attend);
        Ok((ours, thread.context("cannot start a thread")?))
    }

    /// Fails if the worker is gone. [`Self::finish`] then says why.
    pub fn ask(&mut self, order: &Order, file: Option<BorrowedFd<'_>>) -> anyhow::Result<Reply> {
        let (channel, _) = match &self.running {
            Some(running) => running,
            None => self.running.insert(self.start()?),
        };
        let sent = channel.send(order, file.as_slice());
        let reply = sent.and_then(|()| channel.receive()).ok().flatten();
        Ok(reply.context("the confined worker is gone")?.0)
    }

    /// Git's output, or else its complaint.
    pub fn try_git(
        &mut self,
        objects: Objects,
        args: &[&str],
        input: &[u8],
    ) -> anyhow::Result<Reply> {
        let borrowed = self.objects.as_deref();
        let order = Order::Git {
            args: args.iter().map(OsString::from).collect(),
            input: input.to_vec(),
            borrowed: borrowed
                .filter(|_| objects == Objects::DraftToo)
                .map(quoted),
        };
        self.ask(&order, None)
    }

    pub fn git(&mut self, args: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        let reply = self.try_git(Objects::Checkout, args, input)?;
        reply.map_err(|fault| anyhow!("git {} failed: {}", args[0], printable(fault.text)))
    }

    /// The file at `path` in one of the checkout's own commits, as git would check it out.
    pub fn committed(&mut self, commit: &str, path: &Path) -> Option<Vec<u8>> {
        let object = [commit.as_ref(), path.as_os_str()].join(OsStr::new(":"));
        let order = Order::Git {
            args: vec!["cat-file".into(), "--filters".into(), object],
            input: Vec::new(),
            borrowed: None,
        };
        self.ask(&order, None).ok()?.ok()
    }

    /// Ends the sandbox, and returns when it has been scrubbed after.
    pub fn finish(self) -> anyhow::Result<()> {
        let Some((channel, thread)) = self.running else {
            return Ok(());
        };
        drop(channel);
        thread.join().map_err(|_| anyhow!("a thread panicked"))?
    }
}

/// Git would split the path at each colon, unless it is quoted as in C.
fn quoted(path: &Path) -> OsString {
    let mut text = vec![b'"'];
    for &byte in path.as_os_str().as_bytes() {
        text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        text.push(byte);
    }
    text.push(b'"');
    OsString::from_vec(text)
}
