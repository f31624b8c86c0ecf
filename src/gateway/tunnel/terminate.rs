//! TLS termination. The gateway shakes hands with the server first, and then offers the client
//! the protocol that the server chose, so that HTTP/2 and HTTP/1.1 both stay what they were.

use std::sync::Arc;

use cordon_policy::Rule;
use tokio::io::{AsyncBufReadExt, copy_bidirectional};
use tokio::time::timeout;

use super::{Tunnel, refuse_unread};
use crate::http::{self, Origin};
use crate::relay;
use crate::stream::Watched;
use crate::target::Target;
use crate::tls::Hello;

/// Stands between the client and `name`, the server that its hello asks for.
pub async fn terminate(tunnel: Tunnel, name: Target, hello: Hello) {
    let Tunnel {
        client,
        target,
        via,
        early,
        inside,
        server,
        unflushed,
    } = tunnel;
    let gate = Arc::clone(&client.gate);
    let Ok(_place) = gate.tls.tunnels.try_acquire() else {
        let rule = Rule::built_in("sandbox.network.tlsTerminate.maxTunnels", "reached");
        client
            .attempt(&target, via)
            .refuse(&rule, None, format!("raise {}", rule.key));
        return relay::reset(&inside);
    };
    let mut protocols: Vec<_> = hello.http_protocols().cloned().collect();
    // If this fails, the client's first request tries again and is answered with the reason.
    let mut server = gate
        .tls
        .connect(server, &name.host, protocols.clone())
        .await
        .ok();
    match server
        .as_ref()
        .and_then(|server| server.get_ref().1.alpn_protocol())
    {
        Some(chosen) => protocols = vec![chosen.to_vec()],
        None => protocols.sort_by_key(|protocol| protocol == b"h2"),
    }
    let Some(acceptor) = gate.tls.acceptor(&name.host, protocols.clone()) else {
        return relay::reset(&inside);
    };
    let inside = acceptor.accept(Watched::new(inside, early, &client.activity));
    let Ok(Ok(mut inside)) = timeout(gate.tls.handshake_time, inside).await else {
        return;
    };
    let mut first = Vec::new();
    // Without ALPN, only the first bytes tell HTTP from IMAP or a database's protocol.
    if protocols.is_empty()
        && let Some(speaker) = &mut server
    {
        let is_http = tokio::select! {
            biased;
            is_http = http::is_request(&mut inside, &mut first) => is_http,
            _ = speaker.fill_buf() => false,
        };
        if !is_http {
            if [&target, &name]
                .iter()
                .all(|t| refuse_unread(client.attempt(t, via)).is_ok())
            {
                let mut inside = Watched::new(inside, first, &client.activity);
                client.count_for(&name, via, None);
                if let Some(server) = server {
                    let mut server = Watched::to_server(server, &client.activity);
                    let _ = copy_bidirectional(&mut inside, &mut server).await;
                }
            }
            return;
        }
    }
    drop(unflushed);
    let inside = Watched::new(inside, first, &client.activity);
    let origin = Origin::new(client, target, via, true).named(name, protocols);
    if let Some(server) = server {
        origin.offer_secure(server);
    }
    http::serve(origin, inside).await;
}
