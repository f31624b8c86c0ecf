//! The model's provider, address and credential. No type that holds a secret implements `Debug`
//! or `Display`.
//!
//! `address` finds where requests go, `credential` what proves them, and `catalog` which models
//! there are. `request` puts the three together for each request of the loop's.

mod address;
mod aws;
mod catalog;
mod credential;
mod google;
mod helper;
pub mod login;
mod operator;
mod request;
mod signing;

use std::path::Path;

use anyhow::Context as _;
use bytes::Bytes;
use cordon_policy::Effect;
use cordon_protocol::models::Catalog;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};

use crate::Context;
use crate::agent::{Agent, fixed};
pub use address::Address;
pub use catalog::complete_options;
use credential::Credential;
pub use operator::remarks;

const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

pub struct Endpoint {
    pub address: Address,
    pub catalog: Catalog,
    headers: HeaderMap,
    credential: Credential,
}

impl Endpoint {
    /// Reads settings and files, but runs no helper and makes no request. An error says what to set.
    pub fn new(context: &Context) -> anyhow::Result<Self> {
        let address = Address::new(context)?;
        let credential = Credential::find(context, &address)?;
        let mut headers = HeaderMap::new();
        let custom = operator::variable(context, HEADERS).filter(|_| address.speaks_messages());
        let custom = custom.unwrap_or_default();
        for line in custom.lines().filter(|line| !line.trim().is_empty()) {
            let field = line.split_once(':');
            let field = field.and_then(|(name, value)| header(name, value));
            let (name, value) = field.with_context(|| unsendable(HEADERS))?;
            headers.insert(name, value);
        }
        let mut catalog = catalog::read(context, address.provider)?;
        catalog.credential.clone_from(&credential.name);
        Ok(Self {
            address,
            catalog,
            headers,
            credential,
        })
    }

    /// As [`Self::new`], and leaves nothing of the model's within reach of the loop or a command.
    pub(super) fn open(agent: &mut Agent, context: &Context) -> anyhow::Result<Self> {
        let endpoint = Self::new(context)?;
        agent.endpoints.push(endpoint.address.site.clone());
        for name in credential::variables(endpoint.address.provider) {
            let value = operator::variable(context, name).unwrap_or_default();
            agent.note_secret(value.as_ref());
            agent.withheld.push(name);
        }
        for file in endpoint.credential.files(context) {
            let rule = fixed(Effect::DenyRead, &file, "the model's credential");
            agent.own_rules.push(rule.clone());
            agent.shared_rules.push(rule);
        }
        Ok(endpoint)
    }
}

/// The content of a file that may hold a credential, if it is there.
fn read_if_present(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match cordon_files::read_regular(path, cordon_oauth::LARGEST as u64) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        // `/dev/null` is the usual way to say that there is none.
        Err(_) if path.as_os_str() == "/dev/null" => Ok(None),
        read => Ok(Some(read.with_context(|| {
            format!("cannot read {}", cordon_text::printable(path))
        })?)),
    }
}

fn unsendable(source: &str) -> String {
    format!("{source} holds something that cannot be sent as a header")
}

pub fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

pub fn post(url: Uri, headers: HeaderMap, body: String) -> Request<Bytes> {
    let mut request = Request::new(body.into());
    (
        *request.method_mut(),
        *request.uri_mut(),
        *request.headers_mut(),
    ) = (Method::POST, url, headers);
    request
}
