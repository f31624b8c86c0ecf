//! The process that answers for the masks. It has no content to give, and no answer of its lets an
//! open succeed. It alone holds the device, so when it dies the kernel fails every request.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, View};
use cordon_protocol::Channel;
use cordon_sys as sys;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::WaitOptions;
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};

use super::caller::{self, Caller, Purpose};
use super::fuse::{self, Operation, Request};
use super::messages::{Brief, Commission, Message, is_readable};
use super::nodes::{Node, Nodes, Shape};
use super::watcher;
use crate::native::namespaces;
use crate::wire;

struct Server {
    device: OwnedFd,
    line: Channel,
    nodes: Nodes,
    /// The rules and `/proc`, once a command may run.
    sandbox: Option<(View, OwnedFd)>,
    brokers: Vec<Broker>,
    discarded: Vec<OwnedFd>,
}

struct Broker {
    process: Caller,
    namespace: Option<u64>,
    events: Channel,
}

/// The parts of [`Message::Begin`].
type Beginning = (View, Brief, Vec<OwnedFd>);

pub fn main() -> ExitCode {
    let Ok(channel) = sys::process::take_channel() else {
        return wire::misused();
    };
    let _ = rustix::thread::set_name(c"mask-server");
    let _ = rustix::process::chdir("/");
    let mut channel = Some(Channel::from(channel));
    while let Some(Ok(Some((commission, files)))) = channel.as_ref().map(Channel::receive) {
        let Commission { is_one_of_many } = commission;
        let work = || {
            channel = None;
            serve(files);
        };
        if is_one_of_many {
            let _ = sys::process::fork_to(work);
        } else {
            work();
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    ExitCode::SUCCESS
}

/// Ends when nobody is left who could send a message.
fn serve(files: Vec<OwnedFd>) -> Option<()> {
    let [device, users, line] = wire::exactly(files).ok()?;
    let users = std::os::fd::AsFd::as_fd(&users);
    move_into_link_name_space(users, Some(LinkNameSpaceType::User)).ok()?;
    sys::process::forbid_inspection().ok()?;
    let mut server = Server {
        device,
        line: line.into(),
        nodes: Nodes::new(),
        sandbox: None,
        brokers: Vec::new(),
        discarded: Vec::new(),
    };
    server.line.send(&(), &[]).ok()?;
    let (view, brief, mut files) = server.run()?;
    let proc = files.pop()?;
    // Closed last, here: the watcher holds the sandbox's mounts, and so should end at once.
    let _inotify = files.first()?.try_clone().ok()?;

    // The watcher waits for this process's answers. Were it a thread, or to hold the device, a
    // kill at that moment would leave every caller waiting for good.
    let mut server = Some(server);
    let watcher = sys::process::fork_to(|| {
        server = None;
        watcher::run(&view, brief, files);
    });
    let (watcher, mut server) = (watcher.ok()?, server?);
    server.sandbox = Some((view, proc));
    // The second is for the entries in `/proc` of a caller that is not dumpable.
    let sight = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    namespaces::hold(sight, sight).ok()?;
    server.run();
    drop(server);
    let _ = rustix::process::waitpid(Some(watcher), WaitOptions::empty());
    Some(())
}

impl Server {
    fn run(&mut self) -> Option<Beginning> {
        let mut buffer = vec![0; fuse::BUFFER];
        loop {
            let mut sources = [
                PollFd::new(&self.device, PollFlags::IN),
                PollFd::new(&self.line, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut sources, None)).ok()?;
            let has_request = !sources[0].revents().is_empty();
            // A request may depend on a message that was sent before it was made.
            if is_readable(&self.line) {
                match self.line.receive().ok()?? {
                    (Message::Add(masks), _) => masks.into_iter().for_each(|it| self.nodes.add(it)),
                    (Message::Begin(view, brief), files) => return Some((*view, *brief, files)),
                    (Message::Join, files) => self.admit(files)?,
                    (Message::Discard, files) => self.discarded = files,
                }
            } else if has_request {
                match rustix::io::read(&self.device, &mut buffer) {
                    Ok(count) => self.answer(&Request::parse(&buffer[..count])?),
                    // The caller has been killed.
                    Err(Errno::AGAIN | Errno::NOENT | Errno::INTR) => {}
                    Err(_) => return self.outwait_the_sender(),
                }
            }
        }
    }

    /// The file system is gone, but what is to be closed here may not have been let go of yet.
    fn outwait_the_sender(&mut self) -> Option<Beginning> {
        while let (Message::Discard, files) = self.line.receive().ok()?? {
            self.discarded = files;
        }
        None
    }

    fn admit(&mut self, files: Vec<OwnedFd>) -> Option<()> {
        let [process, events] = wire::exactly(files).ok()?;
        // No broker sends anything.
        self.brokers.retain(|broker| !is_readable(&broker.events));
        let process = Caller(process);
        self.brokers.push(Broker {
            namespace: process.namespace(),
            process,
            events: events.into(),
        });
        Some(())
    }

    fn answer(&self, request: &Request<'_>) {
        let outcome = match (&request.operation, self.nodes.get(request.node)) {
            (Operation::Notice, _) => return,
            (Operation::Init, _) => Ok(fuse::greeting()),
            (Operation::StatFs, _) => Ok(fuse::no_space()),
            (Operation::Optional, _) => Err(Errno::NOSYS),
            (_, Some(node)) => self.answer_on(node, request),
            (_, None) => Err(Errno::ACCESS),
        };
        request.reply(&self.device, outcome);
    }

    fn answer_on(&self, node: &Node, request: &Request<'_>) -> Result<Vec<u8>> {
        let leads_on = !node.entries.is_empty();
        match (&request.operation, &node.shape) {
            (Operation::GetAttributes, _) => return Ok(node.attributes(request.node).alone()),
            (&Operation::Access(mode), _) if mode == 0 || leads_on && mode == libc::X_OK as u32 => {
                return Ok(Vec::new());
            }
            (Operation::ReadLink, Shape::Symlink(Some(target))) => {
                return Ok(target.as_bytes().into());
            }
            (Operation::Lookup(name), _) => {
                let name = OsStr::from_bytes(name);
                if let Some(&id) = node.entries.get(name) {
                    let entry = self.nodes.get(id).ok_or(Errno::IO)?;
                    return Ok(entry.attributes(id).as_entry(id));
                }
                self.report(request, node.path.join(name));
                // Programs look for optional files in every parent folder, and stop at `EACCES`.
                if leads_on {
                    return Err(Errno::NOENT);
                }
            }
            (Operation::Open | Operation::ReadLink, _) => {
                self.report(request, node.path.clone());
            }
            _ => {}
        }
        Err(Errno::ACCESS)
    }

    /// Tells the caller's broker, before the caller can go on.
    fn report(&self, request: &Request<'_>, reached: PathBuf) -> Option<()> {
        let (view, proc) = self.sandbox.as_ref()?;
        let caller = Caller::find(proc, &request.thread.to_string())?;
        // A broker reports its own refusals.
        let (pid, process) = caller.identity(proc).filter(|&(pid, _)| pid != 1)?;
        let path = match request.operation {
            Operation::Open => reached,
            _ => match caller.purpose() {
                Purpose::Open(Some(written)) => caller::goal(reached, &written),
                Purpose::Open(None) => reached,
                Purpose::Other => return None,
            },
        };
        let denial = Some(view.read(&path)).filter(|verdict| !verdict.allowed);
        // A symlink that has come in the way of a rule is masked, although no rule hides it.
        let is_link = matches!(request.operation, Operation::ReadLink);
        let link = self.nodes.get(request.node).filter(|_| is_link);
        let denial = denial.or_else(|| view.guards_beneath(&link?.path))?;
        let event = Event {
            pid: Some(pid),
            process,
            operation: Some("open".into()),
            path: Some(path),
            ..Event::new(Kind::FsRead, Decision::Deny, denial.rule.clone())
        };
        let namespace = Some(caller.namespace()?);
        let broker = self.brokers.iter().find(|it| it.namespace == namespace)?;
        broker.tell(&event)
    }
}

impl Broker {
    /// A killed broker keeps its end open while one of its threads waits for an answer from here.
    fn tell(&self, event: &Event) -> Option<()> {
        let patience = Timespec {
            tv_sec: 0,
            tv_nsec: 100_000_000,
        };
        let mut room = [PollFd::new(&self.events, PollFlags::OUT)];
        while poll(&mut room, Some(&patience)) != Ok(1) {
            if self.process.has_ended() {
                return None;
            }
        }
        self.events.send(event, &[]).ok()
    }
}
