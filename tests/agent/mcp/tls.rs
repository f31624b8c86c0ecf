//! A server and a model behind TLS, under an authority of the user's own.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::commands::mcp;
use super::*;

const ROOTS: &str = "NODE_EXTRA_CA_CERTS";

/// Passes each request on to `plain`. Gives its own host and port, and its certificate's file.
fn front(world: &World, plain: String) -> (String, PathBuf) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "the provider that Cordon itself builds with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key.into());
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            let _ = pass_on(StreamOwned::new(connection, stream), &plain);
        }
    });
    (own, world.write("../outside/root.pem", made.cert.pem()))
}

fn pass_on(mut secure: StreamOwned<ServerConnection, TcpStream>, plain: &str) -> io::Result<()> {
    let request = Request::read(&mut secure).ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut onward = TcpStream::connect(plain)?;
    write!(onward, "{} {} HTTP/1.1\r\n", request.method, request.path)?;
    for (name, value) in &request.headers {
        write!(onward, "{name}: {value}\r\n")?;
    }
    onward.write_all(&[&b"\r\n"[..], &request.bytes].concat())?;
    io::copy(&mut onward, &mut secure)?;
    secure.conn.send_close_notify();
    secure.flush()
}

#[test]
fn a_model_is_asked_only_under_a_trusted_root_and_is_not_tried_again_without() {
    let (world, model) = (World::new(), script([]));
    let (own, root) = front(&world, model.url().replace("http://", ""));
    let run = || agent(&world, &model, STREAM).env("ANTHROPIC_BASE_URL", format!("https://{own}"));
    world.user_settings(json!({"env": {ROOTS: root}}));
    let refused = run()
        .run()
        .exits(1)
        .stdout_has("export NODE_EXTRA_CA_CERTS=");
    let refused = refused.stderr_has("does not reach Cordon's own requests");
    assert!(!refused.stdout.contains("api_retry") && model.requests().is_empty());
    run().env(ROOTS, &root).run().ok();
    model.finished();
}

#[test]
fn a_server_is_reached_only_under_a_trusted_root() {
    let world = World::new();
    let server = Server::start(|request, out| {
        let mut reply = json!({"jsonrpc": "2.0", "id": request.body["id"]});
        match request.body["method"].as_str() {
            _ if request.method != "POST" => return respond(out, 405, &[], ""),
            _ if reply["id"].is_null() => return respond(out, 202, &[], ""),
            Some("initialize") => {
                reply["result"] = json!({"protocolVersion": "2025-06-18", "capabilities": {}})
            }
            _ => reply["error"] = json!({"code": -32601, "message": "no such method"}),
        }
        respond(
            out,
            200,
            &[("content-type", "application/json")],
            reply.to_string(),
        );
    });
    let (own, root) = front(&world, format!("127.0.0.1:{}", server.port));
    let config =
        json!({"mcpServers": {"s": {"type": "http", "url": format!("https://{own}/mcp")}}})
            .to_string();
    let list = || {
        mcp(
            &world,
            &["list", "--allow-domain", &own, "--mcp-config", &config],
        )
    };
    list().run().stdout_has("invalid peer certificate");
    list().env(ROOTS, &root).run().ok().stdout_has("connected");
}
