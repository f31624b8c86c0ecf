//! Makes a request of the loop's into one for the provider.
//!
//! The loop names the model beside the body, and the supervisor alone writes it into the request.
//! So the model that is judged is the model that answers.

use std::collections::BTreeMap;

use anyhow::{Context as _, anyhow, ensure};
use bytes::Bytes;
use cordon_audit::{Event, Kind};
use cordon_policy::Decision;
use cordon_protocol::agent::Options;
use cordon_protocol::models::{Provider, split_long};
use cordon_text::printable;
use hyper::Request;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde::de::IgnoredAny;
use serde_json::json;

use super::credential::Proof;
use super::signing::{self, RESERVED};
use super::{Endpoint, aws, catalog, post};
use crate::Live;

const BETAS: &str = "anthropic-beta";
const IN_BEDROCK: &AsciiSet = &RESERVED.remove(b':');
const IN_VERTEX: &AsciiSet = &RESERVED.remove(b'@');
/// What a body may hold. Gateways have many other members that choose a model.
const MEMBERS: &str = "messages system tools tool_choice stream stream_options thinking \
    output_config reasoning_effort max_tokens max_completion_tokens";

impl Endpoint {
    /// Refuses a model that is ruled out before the session has done anything.
    pub fn check_options(&self, live: &Live, options: &Options) -> anyhow::Result<()> {
        let fallbacks = options.fallback_model.iter().flat_map(|it| it.split(','));
        let first = options.model.as_deref().unwrap_or("default");
        for name in [first].into_iter().chain(fallbacks) {
            self.admit(live, &self.catalog.resolve(name))
                .map_err(|why| match self.catalog.allowed().join(", ") {
                    none if none.is_empty() => why,
                    others => anyhow!("{why}: choose one of {}", printable(others)),
                })?;
        }
        Ok(())
    }

    fn admit(&self, live: &Live, model: &str) -> anyhow::Result<()> {
        let restrictions = catalog::restrictions(&live.context(), self.address.provider);
        let Err(refusal) = self.catalog.check_by(&restrictions, model) else {
            return Ok(());
        };
        let why = anyhow!(printable(refusal.to_string()));
        live.log.record(Event {
            operation: Some("model".to_owned()),
            detail: Some(refusal.model),
            ..Event::new(Kind::Permission, Decision::Deny, *refusal.rule)
        });
        Err(why)
    }

    pub fn request(
        &self,
        live: &Live,
        model: &str,
        betas: &[String],
        body: &str,
    ) -> anyhow::Result<Request<Bytes>> {
        self.admit(live, model)?;
        let members = members(body)?;
        let (address, id) = (&self.address, self.id(model));
        ensure!(
            !id.trim_matches('.').is_empty(),
            "\"{id}\" is not a model's name"
        );
        let json = HeaderValue::from_static("application/json");
        let mut headers = HeaderMap::from_iter([(ACCEPT, json.clone()), (CONTENT_TYPE, json)]);
        if address.provider == Provider::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        headers.extend(self.headers.clone());
        let custom = headers.remove(BETAS);
        let custom = custom.iter().filter_map(|it| it.to_str().ok());
        let custom = custom.flat_map(|it| it.split(',')).map(str::trim);
        let betas: Vec<_> = custom.chain(betas.iter().map(String::as_str)).collect();

        let (path, mut added) = match address.provider {
            Provider::Anthropic => ("v1/messages".to_owned(), json!({"model": id})),
            Provider::OpenAi => ("chat/completions".to_owned(), json!({"model": id})),
            Provider::Bedrock => (
                format!(
                    "model/{}/invoke-with-response-stream",
                    utf8_percent_encode(&id, IN_BEDROCK)
                ),
                json!({"anthropic_version": "bedrock-2023-05-31"}),
            ),
            Provider::Vertex => (
                format!(
                    "projects/{}/locations/{}/publishers/anthropic/models/{}:streamRawPredict",
                    utf8_percent_encode(&address.project, IN_BEDROCK),
                    address.region,
                    utf8_percent_encode(&id, IN_VERTEX)
                ),
                json!({"anthropic_version": "vertex-2023-10-16"}),
            ),
        };
        if address.speaks_messages() && !betas.is_empty() {
            let names = betas.join(",").parse();
            headers.insert(BETAS, names.context("--betas cannot be sent as a header")?);
            if address.provider == Provider::Bedrock {
                added["anthropic_beta"] = json!(betas);
            }
        }
        let mut whole = added.to_string();
        whole.pop();
        whole.extend([",", members]);
        let mut request = post(format!("{}/{path}", address.base).parse()?, headers, whole);
        match self.credential.proof(&live.context(), &live.log)? {
            Proof::Headers(proof) => {
                let proof = proof.iter().filter(|it| !self.headers.contains_key(it.0));
                let proof = proof.map(|(name, value)| (name.clone(), value.clone()));
                request.headers_mut().extend(proof);
            }
            Proof::Aws(keys) => {
                let (host, now) = (self.host_header(), jiff::Timestamp::now());
                signing::sign(&mut request, &host, &address.region, &keys, now)?;
            }
        }
        Ok(request)
    }

    /// True if the credential was refused, and a new one may get past.
    pub fn note_answer(&self, status: u16) -> bool {
        self.credential.note_answer(status)
    }

    /// The provider's name for `model`. One that is in a provider's form already stays as it is.
    fn id(&self, model: &str) -> String {
        if let Some(overridden) = self.catalog.overridden(model) {
            return overridden.id.clone();
        }
        let name = split_long(model).0;
        let known = self.catalog.find(name);
        let is_plain = name.starts_with("claude-") && !name.contains('@');
        match self.address.provider {
            Provider::Bedrock if is_plain => {
                let own = known.and_then(|it| it.bedrock.as_deref());
                let geography = aws::geography(&self.address.region);
                format!("{geography}.anthropic.{}", own.unwrap_or(name))
            }
            Provider::Vertex if is_plain => {
                let own = known.and_then(|it| it.vertex.as_deref());
                own.unwrap_or(name).to_owned()
            }
            _ => name.to_owned(),
        }
    }

    /// As the HTTP client writes it.
    fn host_header(&self) -> String {
        let origin = self.address.origin();
        let (scheme, authority) = origin.split_once("://").unwrap_or_default();
        let usual = if scheme == "https" { ":443" } else { ":80" };
        authority.strip_suffix(usual).unwrap_or(authority).into()
    }
}

/// The body after its opening brace. Its values are passed over, and not read.
fn members(body: &str) -> anyhow::Result<&str> {
    let names: BTreeMap<String, IgnoredAny> = serde_json::from_str(body)?;
    let is_known = |name: &String| MEMBERS.split(' ').any(|known| known == name);
    let is_valid = !names.is_empty() && names.keys().all(is_known);
    let members = body.strip_prefix('{').filter(|_| is_valid);
    members.context("the request holds more than a request to a model may")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_cannot_name_a_model_in_any_spelling() {
        assert_eq!(members(r#"{"messages":[]}"#).unwrap(), r#""messages":[]}"#);
        for name in ["model", "Model", r"m\u006fdel", "models", "fallbacks"] {
            assert!(members(&format!(r#"{{"messages":[],"{name}":"x"}}"#)).is_err());
        }
        assert!(members(r#"{"messages":[]} {"model":"x"}"#).is_err());
    }
}
