//! `ports.publish`

use std::num::NonZeroU16;

use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::json;

use super::{Call, RpcResult, approvals};

pub fn publish(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        port: NonZeroU16,
    }
    let Params { port } = call.params()?;
    let published = call.live.publish(port.get(), &approvals::who(&call));
    let code = match call.live.context().lock_on_ports() {
        Some(_) => Fault::REFUSED,
        None => Fault::FAILED,
    };
    published.map_err(|error| Fault::new(code, format_args!("{error:#}")))?;
    Ok(json!({}))
}
