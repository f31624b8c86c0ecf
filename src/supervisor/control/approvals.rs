//! The `approvals.*` methods, by which an operator's program stands in for `cordon approve`.

use cordon_protocol::approval;
use cordon_protocol::control::Fault;
use serde::Deserialize;
use serde_json::json;

use super::{Call, Nothing, RpcResult};
use crate::approvals::{BadAnswer, user_name};

fn who(call: &Call) -> String {
    format!("{} (protocol client, pid {})", user_name(), call.peer.pid)
}

pub fn listen(mut call: Call) -> RpcResult {
    call.params::<Nothing>()?;
    Ok(json!({"questions": call.live.approvals.listen(&call.peer)}))
}

pub fn answer(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: u64,
        answer: approval::Answer,
    }
    let Params { id, answer } = call.params()?;
    match call.live.approvals.answer(id, answer, &who(&call)) {
        Ok(taken) => Ok(json!({"answer": taken})),
        Err(error @ BadAnswer::Settled) => Err(Fault::new(Fault::NOT_FOUND, error)),
        Err(error) => Err(Fault::params(error)),
    }
}

pub fn list(mut call: Call) -> RpcResult {
    call.params::<Nothing>()?;
    Ok(json!({"approvals": call.live.approvals.list()}))
}

pub fn revoke(mut call: Call) -> RpcResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: String,
    }
    let Params { id } = call.params()?;
    let revoked = call.live.approvals.revoke(&id, &who(&call));
    revoked.map_err(|error| Fault::new(Fault::NOT_FOUND, format_args!("{error:#}")))?;
    Ok(json!({}))
}
