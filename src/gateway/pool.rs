//! The connections that the supervisor's own requests leave open for the next request.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cordon_http::Client;
use cordon_policy::network::NetworkPolicy;
use http_body_util::Full;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::limits;
use super::lock::lock;
use super::target::Target;

const MOST_IDLE: usize = 16;

#[derive(Default)]
pub struct Pool {
    /// Its thread starts with the first request, and ends when the sender is dropped.
    runtime: Mutex<Option<(Handle, oneshot::Sender<()>)>>,
    /// The oldest first.
    idle: Arc<Mutex<Vec<(Instant, Connection)>>>,
}

pub struct Connection {
    pub target: Target,
    pub secure: bool,
    /// The policy that allowed it. It serves under no other.
    pub policy: Arc<NetworkPolicy>,
    /// The server's, unless a proxy chose it.
    pub address: Option<IpAddr>,
    pub client: Client<Full<Bytes>>,
}

impl Pool {
    /// The runtime that drives the connections, so that one that the server closes is noticed.
    pub fn runtime(&self) -> io::Result<Handle> {
        let mut running = lock(&self.runtime);
        if let Some((handle, _)) = &*running {
            return Ok(handle.clone());
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("http client".into());
        thread.spawn(move || {
            let _ = runtime.block_on(stopped);
            // A lookup that hangs is not waited for.
            runtime.shutdown_background();
        })?;
        *running = Some((handle.clone(), stop));
        Ok(handle)
    }

    /// An idle connection, or else one that is still to be dialled.
    pub fn take(&self, target: &Target, secure: bool, policy: &Arc<NetworkPolicy>) -> Connection {
        let mut idle = lock(&self.idle);
        let fits = |(_, idle): &(_, Connection)| {
            idle.target == *target && idle.secure == secure && Arc::ptr_eq(&idle.policy, policy)
        };
        match idle.iter().rposition(fits) {
            Some(index) => idle.remove(index).1,
            None => Connection {
                target: target.clone(),
                secure,
                policy: Arc::clone(policy),
                address: None,
                client: Client::new(target.to_string(), secure),
            },
        }
    }

    /// Call it on the pool's runtime.
    pub fn put(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        if idle.len() == MOST_IDLE {
            idle.remove(0);
        }
        idle.push((Instant::now(), connection));
        tokio::spawn(expire(Arc::clone(&self.idle), limits::KEEP_ALIVE_TIME));
    }

    /// Closes each connection that another policy allowed.
    pub fn retain(&self, policy: &Arc<NetworkPolicy>) {
        lock(&self.idle).retain(|(_, idle)| Arc::ptr_eq(&idle.policy, policy));
    }
}

async fn expire(idle: Arc<Mutex<Vec<(Instant, Connection)>>>, time: Duration) {
    tokio::time::sleep(time).await;
    lock(&idle).retain(|(since, _)| since.elapsed() < time);
}
