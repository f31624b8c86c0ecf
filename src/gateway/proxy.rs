//! The proxy port: SOCKS5, CONNECT, and HTTP requests that name their server in full.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use cordon_policy::network::Host;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::gate::{Client, Failure, Via};
use super::http::{self, Origin, Reply, Upload};
use super::lock::lock;
use super::relay::Unflushed;
use super::stream::{Body, Watched};
use super::target::{Target, target_of};
use super::tunnel::Tunnel;
use super::{dial, limits, socks};

pub async fn serve(client: Arc<Client>, inside: TcpStream, unflushed: Unflushed) {
    let mut first = [0];
    let Ok(Ok(1)) = timeout(limits::HEAD_TIME, inside.peek(&mut first)).await else {
        return;
    };
    if first == [socks::VERSION] {
        let _ = serve_socks(client, inside, unflushed).await;
        return;
    }
    // An HTTP client waits for its answer, so it leaves nothing behind when it exits.
    drop(unflushed);
    let last_origin = Mutex::new(None);
    let service = service_fn(|request| {
        http::respond(request, |request| handle(&client, &last_origin, request))
    });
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
    request: Request<Upload>,
) -> Result<Response<Body>, Reply> {
    let is_connect = request.method() == Method::CONNECT;
    let (target, secure) = target_of(request.uri(), is_connect)
        .map_err(|why| Reply::Text(StatusCode::BAD_REQUEST, why))?;
    if is_connect {
        client.passage.forget();
        return connect(Arc::clone(client), target, request).await;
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

async fn connect(
    client: Arc<Client>,
    target: Target,
    request: Request<Upload>,
) -> Result<Response<Body>, Reply> {
    let unflushed = client.gate.relay.hold();
    let server = dial::open_unless_http_only(client.attempt(&target, Via::Connect)).await?;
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
    Ok(Response::new(Body::default()))
}

async fn serve_socks(
    client: Arc<Client>,
    mut inside: TcpStream,
    unflushed: Unflushed,
) -> io::Result<()> {
    let mut target =
        match timeout(limits::HANDSHAKE_TIME, socks::read_request(&mut inside)).await?? {
            Ok(target) => target,
            Err(code) => return socks::reply(&mut inside, code).await,
        };
    // A client that resolves names itself sends the stub's answer.
    if let Host::Ip(address) = target.host {
        target.host = lock(&client.gate.names)
            .name_of(address)
            .unwrap_or(target.host);
    }
    let server = match dial::open_unless_http_only(client.attempt(&target, Via::Socks)).await {
        Ok(server) => server,
        Err(failure) => return socks::reply(&mut inside, socks_code(&failure)).await,
    };
    socks::reply(&mut inside, socks::SUCCEEDED).await?;
    let (via, early) = (Via::Socks, Vec::new());
    tokio::spawn(
        Tunnel {
            client,
            target,
            via,
            early,
            inside,
            server,
            unflushed,
        }
        .run(),
    );
    Ok(())
}

fn socks_code(failure: &Failure) -> u8 {
    match failure {
        Failure::Refused { .. } => socks::NOT_ALLOWED,
        Failure::Unreachable { cause, .. } if cause.kind() == ErrorKind::ConnectionRefused => {
            socks::CONNECTION_REFUSED
        }
        Failure::Unreachable { .. } => socks::HOST_UNREACHABLE,
    }
}
