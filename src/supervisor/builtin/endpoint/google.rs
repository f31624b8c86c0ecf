//! Finds Google Cloud's region, project and application default credentials, and trades those for
//! a token. A machine's metadata service is never asked.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cordon_audit::Log;
use cordon_oauth::{Tokens, form};
use cordon_settings::document::{self, Syntax};
use cordon_text::printable;
use jiff::Timestamp;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::operator::{self, first_variable, variable};
use super::{helper, login, read_if_present};
use crate::Context;

const FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Google's command line, for the kinds of credentials that take several steps.
const GCLOUD: &str = "gcloud auth application-default print-access-token";
/// In seconds: how long an assertion counts, and how long a token of gcloud's is used.
const ASSERTION_LIFE: i64 = 3600;
const GCLOUD_LIFE: i64 = 600;

/// It is read for each token, so a new login counts in a session that is running.
pub struct Source {
    pub file: PathBuf,
}

pub fn region(context: &Context) -> anyhow::Result<String> {
    let region = variable(context, "CLOUD_ML_REGION").map(|it| it.to_lowercase());
    region.context("Vertex needs a region: run `export CLOUD_ML_REGION=global`, or name one")
}

pub fn project(context: &Context) -> anyhow::Result<String> {
    let names = [
        "ANTHROPIC_VERTEX_PROJECT_ID",
        "GOOGLE_CLOUD_PROJECT",
        "GCLOUD_PROJECT",
    ];
    let in_file = || {
        let json = Source::at(context).read().ok()?;
        json["project_id"].as_str().map(str::to_owned)
    };
    let project = first_variable(context, &names).map(|it| it.1);
    let project = project.or_else(in_file);
    project.context("Vertex needs a project: run `export ANTHROPIC_VERTEX_PROJECT_ID=…`")
}

impl Source {
    pub fn find(context: &Context) -> anyhow::Result<Self> {
        let source = Self::at(context);
        source.read().map(|_| source)
    }

    fn at(context: &Context) -> Self {
        let folder = operator::path(context, "CLOUDSDK_CONFIG");
        let folder = folder.unwrap_or(context.home.join(".config/gcloud"));
        let usual = folder.join("application_default_credentials.json");
        Self {
            file: operator::path(context, FILE).unwrap_or(usual),
        }
    }

    fn read(&self) -> anyhow::Result<Value> {
        let shown = printable(&self.file);
        let bytes = read_if_present(&self.file)?.with_context(|| {
            format!("there are no Google credentials in {shown}: run `gcloud auth application-default login`, or set {FILE}")
        })?;
        let root = document::parse(&bytes, Syntax::Json);
        let root = root.map_err(|(at, why)| anyhow!("{shown}:{}: {why}", at.line))?;
        let json = Some(root.to_json()).filter(|json| json["type"].is_string());
        json.with_context(|| format!("{shown} has no \"type\", so it holds no Google credentials"))
    }

    pub fn tokens(&self, context: &Context, log: &Log) -> anyhow::Result<Tokens> {
        let (json, shown) = (self.read()?, printable(&self.file));
        let text = |name: &str| {
            let text = json[name].as_str();
            text.with_context(|| format!("{shown} lacks \"{name}\""))
        };
        let (url, now) = (text("token_uri").unwrap_or(TOKEN_URL), Timestamp::now());
        let request = match text("type")? {
            "authorized_user" => {
                let mut fields = vec![("grant_type", "refresh_token")];
                for name in ["client_id", "client_secret", "refresh_token"] {
                    fields.push((name, text(name)?));
                }
                form(url, &fields)?
            }
            "service_account" => {
                let head = json!({"typ": "JWT", "alg": "RS256", "kid": json["private_key_id"]});
                let claims = json!({
                    "iat": now.as_second(), "exp": now.as_second() + ASSERTION_LIFE,
                    "iss": text("client_email")?, "aud": TOKEN_URL, "scope": SCOPE,
                });
                let assertion = signed(&head, &claims, text("private_key")?);
                let assertion = assertion
                    .with_context(|| format!("the private_key in {shown} is not an RSA key"))?;
                let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                form(url, &[("assertion", &assertion), ("grant_type", grant)])?
            }
            _ => {
                let printed = helper::run(context, &format!("`{GCLOUD}`"), GCLOUD)?;
                return Ok(Tokens {
                    access_token: printed.trim().to_owned(),
                    refresh_token: None,
                    id_token: None,
                    scope: None,
                    expires_at: Some(now.as_second() + GCLOUD_LIFE),
                });
            }
        };
        let answer = login::fetch(context, log, request).map_err(Into::into);
        let tokens = answer.and_then(|answer| Tokens::read(&answer));
        tokens.with_context(|| format!("Google gives no token for {shown}"))
    }
}

/// A JSON Web Token.
fn signed(head: &Value, claims: &Value, pem: &str) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        key => RsaKeyPair::from_pkcs8(key.secret_der()),
    };
    let parts = [head, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let (key, text) = (key.ok()?, parts.join("."));
    let mut signature = vec![0; key.public().modulus_len()];
    let random = ring::rand::SystemRandom::new();
    key.sign(&RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature)
        .ok()?;
    Some(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
