//! `cordon publish`: puts a port of a running session on the host's loopback.

use std::process::ExitCode;

use anyhow::bail;
use cordon_protocol::control::Client;
use cordon_supervisor::live::operator_sockets;
use cordon_text::printable;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// The port on which a confined server listens, or will
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Which session, if several run in this workspace
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let places = crate::places()?;
    let root = places.workspace.root.to_string_lossy();
    let sockets = operator_sockets(&crate::state_dir()?);
    let clients = sockets.flat_map(|socket| Client::connect(&socket));
    let is_meant = |client: &Client| match &args.session {
        Some(id) => client.greeting["session"] == id.trim(),
        None => client.greeting["workspace"] == *root,
    };
    match &mut clients.filter(is_meant).collect::<Vec<_>>()[..] {
        [session] => session.call("ports.publish", json!({"port": args.port}))?,
        [] => bail!(
            "no such session of `cordon supervise`, `agent` or `serve` runs here: give `cordon run` --publish {}",
            args.port
        ),
        several => {
            let ids = several
                .iter()
                .flat_map(|it| it.greeting["session"].as_str());
            let ids = printable(ids.collect::<Vec<_>>().join(", "));
            bail!("several sessions run in this workspace: name one of {ids} with --session")
        }
    };
    say!(
        "port {0} is at 127.0.0.1:{0} until the session ends",
        args.port
    );
    Ok(ExitCode::SUCCESS)
}
