//! `cordon agent --server`: sessions that outlast their clients, over HTTP and WebSockets.
//!
//! A request passes `access`, and then `routes`. A `session` stores every line in its `journal`,
//! from which each `socket` serves one client. It all runs on one thread, and waits for nobody.

pub mod access;
mod drafts;
mod journal;
pub mod limits;
mod reply;
mod routes;
mod session;
mod socket;
mod state;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cordon_protocol::remote::{self, Note, Request, Workspace};
use cordon_text::printable;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::launcher::Launcher;
use access::Access;
use limits::Rate;
use session::{Header, Session};

/// The pause after an `accept` that failed, as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

struct Server {
    access: Access,
    launcher: Rc<Launcher>,
    store: PathBuf,
    workspaces: Vec<Workspace>,
    sessions: RefCell<BTreeMap<String, Rc<Session>>>,
    /// By role, so that viewers cannot crowd out the user.
    places: [Arc<Semaphore>; 2],
    request_rates: [RefCell<Rate>; 2],
    refusal_rate: RefCell<Rate>,
}

pub async fn serve(
    launcher: Rc<Launcher>,
    setup: remote::Server,
    listener: std::net::TcpListener,
) -> anyhow::Result<()> {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    let _ = setrlimit(Resource::Nofile, descriptors);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let server = Rc::new(Server {
        access: Access::new(&setup)?,
        launcher,
        store: setup.store,
        workspaces: setup.workspaces,
        sessions: RefCell::default(),
        places: [limits::DRIVERS, limits::VIEWERS].map(|most| Arc::new(Semaphore::new(most))),
        request_rates: [(); 2].map(|()| RefCell::new(Rate::of_requests())),
        refusal_rate: RefCell::new(Rate::of_refusals()),
    });
    for entry in std::fs::read_dir(&server.store)
        .into_iter()
        .flatten()
        .flatten()
    {
        if let Err(error) = server.resume(&entry.path()) {
            let (folder, why) = (printable(entry.path()), printable(format!("{error:#}")));
            eprintln!("cordon: the session in {folder} is left as it is: {why}");
        }
    }
    server.launcher.tell(&Request::Ready);

    let mut callers = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        callers.retain(|caller| !caller.is_finished());
        if callers.len() >= limits::CALLERS {
            callers.pop_front().inspect(JoinHandle::abort);
        }
        callers.push_back(spawn_local(Rc::clone(&server).greet(stream, peer)));
    }
}

impl Server {
    /// Takes up a stored session, if it is of one of this server's workspaces.
    fn resume(&self, folder: &Path) -> anyhow::Result<()> {
        let header = Header::read(folder)?;
        if !self.workspaces.iter().any(|it| it.path == header.workspace) {
            return Ok(());
        }
        let Some(session) = Session::open(folder.to_owned(), header, Rc::clone(&self.launcher))?
        else {
            anyhow::bail!("another server has it");
        };
        session.close_turn("the server stopped");
        if session.state.borrow().is_busy() {
            session.wake();
        }
        self.sessions
            .borrow_mut()
            .insert(session.header.id.clone(), session);
        Ok(())
    }

    async fn greet(self: Rc<Self>, stream: TcpStream, peer: SocketAddr) {
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = self.access.acceptor() else {
            return self.converse(stream, peer).await;
        };
        if let Ok(Ok(stream)) = timeout(limits::REQUEST_TIME, acceptor.accept(stream)).await {
            self.converse(stream, peer).await;
        }
    }

    async fn converse(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
    ) {
        let service = service_fn(|request| {
            // What a client has asked for is finished even if it leaves.
            let answer = spawn_local(Rc::clone(&self).answer(request, peer));
            async {
                let failed = |error| reply::Refusal::from(error).response();
                Ok::<_, Infallible>(answer.await.unwrap_or_else(failed))
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits::REQUEST_TIME)
            .max_buf_size(limits::HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let _ = connection.with_upgrades().await;
    }

    fn log(&self, who: impl ToString, operation: &str, session: &Session) {
        self.launcher.tell(&Request::Log(Note {
            who: who.to_string(),
            operation: operation.to_owned(),
            session: Some(session.header.id.clone()),
            refusal: None,
        }));
    }

    /// Nothing that the client wrote goes into the log, since a token may be in it by mistake.
    fn log_refusal(&self, who: impl ToString, rule: &str) {
        if self.refusal_rate.borrow_mut().admits() {
            self.launcher.tell(&Request::Log(Note {
                who: who.to_string(),
                operation: "call the server".to_owned(),
                session: None,
                refusal: Some(rule.to_owned()),
            }));
        }
    }
}
