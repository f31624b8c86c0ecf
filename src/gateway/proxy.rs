//! The proxy port: SOCKS5, CONNECT, and HTTP requests that name their server in full.

use std::sync::{Arc, Mutex};

use cordon_policy::network::Host;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::gate::{Client, Target, Via, lock};
use super::http::{self, Body, Origin, reply};
use super::relay::Unflushed;
use super::stream::Watched;
use super::tunnel::Tunnel;
use super::{dial, limits, socks};

pub async fn serve(client: Arc<Client>, inside: TcpStream, unflushed: Unflushed) {
    let mut first = [0];
    let Ok(Ok(1)) = timeout(limits::HEAD_TIME, inside.peek(&mut first)).await else {
        return;
    };
    if first == [socks::VERSION] {
        let _ = socks::serve(client, inside, unflushed).await;
        return;
    }
    // An HTTP client waits for its answer, so it leaves nothing behind when it exits.
    drop(unflushed);
    let last_origin = Mutex::new(None);
    let service = service_fn(|request| handle(&client, &last_origin, request));
    let io = TokioIo::new(Watched::new(inside, Vec::new(), &client.activity));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEAD_TIME)
        .max_header_size(limits::HEAD_BYTES)
        .max_headers(limits::HEADER_FIELDS)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(io, service);
    client
        .activity
        .unless_idle(connection.with_upgrades())
        .await;
}

async fn handle(
    client: &Arc<Client>,
    last_origin: &Mutex<Option<Arc<Origin>>>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Body>> {
    let is_connect = request.method() == Method::CONNECT;
    let (target, secure) = match target_of(request.uri(), is_connect) {
        Ok(target) => target,
        Err(why) => return Ok(reply::text(StatusCode::BAD_REQUEST, &why)),
    };
    if is_connect {
        client.passage.forget();
        return Ok(connect(Arc::clone(client), target, request).await);
    }
    let origin = {
        let mut last = lock(last_origin);
        if last
            .take_if(|origin| origin.target != target || origin.secure != secure)
            .is_some()
        {
            client.passage.forget();
        }
        let new = || Arc::new(Origin::new(Arc::clone(client), target, Via::Http, secure));
        Arc::clone(last.get_or_insert_with(new))
    };
    http::forward(origin, request).await
}

/// The server that a request names, and whether it wants the gateway to speak TLS to it.
pub fn target_of(uri: &Uri, is_connect: bool) -> Result<(Target, bool), String> {
    let (default_port, secure) = match (uri.scheme_str(), is_connect) {
        (None, true) => (None, false),
        (Some("http" | "ws"), false) => (Some(80), false),
        (Some("https" | "wss"), false) => (Some(443), true),
        _ => {
            return Err(
                "this is a proxy: ask for an http:// or https:// URL, or CONNECT to host:port"
                    .into(),
            );
        }
    };
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let address = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = Host::with_port(address).map_err(|error| error.to_string())?;
    let port = port.or(default_port).ok_or("CONNECT needs a port")?;
    Ok((Target { host, port }, secure))
}

async fn connect(
    client: Arc<Client>,
    target: Target,
    request: Request<Incoming>,
) -> Response<Body> {
    let unflushed = client.gate.outflow.hold();
    let server = match dial::open(client.attempt(&target, Via::Connect)).await {
        Ok(server) => server,
        Err(failure) => return reply::failure(&failure),
    };
    let upgrade = hyper::upgrade::on(request);
    tokio::spawn(async move {
        let (early, inside) = {
            let Ok(Ok(parts)) = upgrade
                .await
                .map(|u| u.downcast::<TokioIo<Watched<TcpStream>>>())
            else {
                return;
            };
            (parts.read_buf.to_vec(), parts.io.into_inner().inner)
        };
        let via = Via::Connect;
        Tunnel {
            client,
            target,
            via,
            early,
            inside,
            server,
            unflushed,
        }
        .run()
        .await;
    });
    Response::new(Body::default())
}
