//! What proves a request to the provider: where it comes from, and its renewal.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, bail, ensure};
use cordon_audit::Log;
use cordon_oauth::Tokens;
use cordon_protocol::models::Provider;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use jiff::Timestamp;

use super::login::{Login, Stored};
use super::operator::{self, is_on, variable};
use super::{Address, aws, google, helper, unsendable};
use crate::Context;
use crate::builtin::lock;

const API_KEY: &str = "x-api-key";
/// How long a helper's key is used, in milliseconds, unless a variable says otherwise.
const HELPER_TIME: i64 = 300_000;
/// A proof is renewed this many seconds before its end.
const MARGIN: i64 = 60;

pub struct Credential {
    /// For a person.
    pub name: String,
    source: Source,
    current: Mutex<Option<Lease>>,
    /// The server's last answer was a refusal.
    was_refused: AtomicBool,
}

enum Source {
    Fixed(Proof),
    /// With how long its key is used, in milliseconds.
    Helper(String, i64),
    Login(Login),
    Aws(aws::Source),
    Google(google::Source),
}

#[derive(Clone)]
pub enum Proof {
    Headers(HeaderMap),
    /// Each request is signed.
    Aws(aws::Keys),
}

pub struct Lease {
    pub proof: Proof,
    /// In seconds since 1970.
    pub renew_at: Option<i64>,
}

/// The variables that hold a credential for `provider`, beside Anthropic's.
pub fn variables(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::Anthropic | Provider::Vertex => &[],
        Provider::OpenAi => &["OPENAI_API_KEY"],
        Provider::Bedrock => &[
            "AWS_BEARER_TOKEN_BEDROCK",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ],
    }
}

impl Credential {
    pub fn find(context: &Context, address: &Address) -> anyhow::Result<Self> {
        let (name, source) = Source::find(context, address)?;
        Ok(Self {
            name,
            source,
            current: Mutex::default(),
            was_refused: AtomicBool::new(false),
        })
    }

    /// The real paths of the files that it is read from, where the policy does not hide them.
    pub fn files(&self, context: &Context) -> Vec<PathBuf> {
        let file = match &self.source {
            Source::Aws(aws::Source::File(_, file)) => Some(file),
            Source::Google(source) => Some(&source.file),
            _ => None,
        };
        let real = file.map(|file| cordon_files::resolve(file));
        Vec::from_iter(real.filter(|file| context.policy.files.read(file).allowed))
    }

    /// Requests that come together wait for one renewal.
    pub fn proof(&self, context: &Context, log: &Log) -> anyhow::Result<Proof> {
        let mut current = lock(&self.current);
        let now = Timestamp::now().as_second();
        let lease = current.take();
        let lease = match lease.filter(|it| it.renew_at.is_none_or(|time| now < time)) {
            Some(lease) => lease,
            None => self.renew(context, log, now)?,
        };
        Ok(current.insert(lease).proof.clone())
    }

    /// Notes the server's answer. True if it was a refusal that a new proof may get past.
    pub fn note_answer(&self, status: u16) -> bool {
        let is_refused = status == 401 || status == 403 && matches!(self.source, Source::Aws(_));
        let was_refused = self.was_refused.swap(is_refused, Ordering::Relaxed);
        if is_refused {
            lock(&self.current).take();
        }
        is_refused && !was_refused && !matches!(self.source, Source::Fixed(_))
    }

    fn renew(&self, context: &Context, log: &Log, now: i64) -> anyhow::Result<Lease> {
        let of_tokens = |tokens: Tokens| -> anyhow::Result<Lease> {
            let proof = bearer(&tokens.access_token, "the token")?;
            Ok(Lease::until(Proof::Headers(proof), tokens.expires_at))
        };
        match &self.source {
            Source::Fixed(proof) => Ok(Lease::until(proof.clone(), None)),
            Source::Helper(command, time) => {
                let printed = helper::run(context, "apiKeyHelper", command)?;
                let key = printed.trim();
                ensure!(!key.is_empty(), "apiKeyHelper has printed nothing");
                let mut headers = bearer(key, "apiKeyHelper's output")?;
                headers.insert(API_KEY, secret(key, "apiKeyHelper's output")?);
                Ok(Lease {
                    proof: Proof::Headers(headers),
                    renew_at: Some(now.saturating_add(time / 1000)),
                })
            }
            Source::Login(login) => {
                let must_renew = self.was_refused.load(Ordering::Relaxed);
                of_tokens(login.tokens(context, log, must_renew)?)
            }
            Source::Aws(source) => source.lease(context),
            Source::Google(source) => of_tokens(source.tokens(context, log)?),
        }
    }
}

impl Lease {
    pub fn until(proof: Proof, end: Option<i64>) -> Self {
        let renew_at = end.map(|end| end.saturating_sub(MARGIN));
        Self { proof, renew_at }
    }
}

impl Source {
    /// The first that there is of: a variable, the helper, a login, and the cloud's own.
    fn find(context: &Context, address: &Address) -> anyhow::Result<(String, Self)> {
        let fixed =
            |name: &str, headers| Ok((name.to_owned(), Self::Fixed(Proof::Headers(headers))));
        let login = Login::new(context, address);
        if login.is_required(context)? {
            login.check(context, login.stored()?.as_ref())?;
            return Ok(("`cordon auth login`".to_owned(), Self::Login(login)));
        }
        // A gateway in front of a cloud takes Anthropic's credentials, or none.
        let is_gateway = match address.provider {
            Provider::Bedrock => is_on(variable(context, "CLAUDE_CODE_SKIP_BEDROCK_AUTH")),
            Provider::Vertex => is_on(variable(context, "CLAUDE_CODE_SKIP_VERTEX_AUTH")),
            _ => false,
        };
        let is_anthropic = address.provider == Provider::Anthropic;
        let token = match is_anthropic || is_gateway {
            true => Some("ANTHROPIC_AUTH_TOKEN"),
            false => variables(address.provider).first().copied(),
        };
        let (mut names, mut headers) = (Vec::new(), HeaderMap::new());
        let name = "ANTHROPIC_API_KEY";
        if let Some(key) = variable(context, name).filter(|_| is_anthropic) {
            headers.insert(API_KEY, secret(&key, name)?);
            names.push(name);
        }
        if let Some((name, token)) = operator::first_variable(context, token.as_slice()) {
            headers.extend(bearer(&token, name)?);
            names.push(name);
        }
        if !names.is_empty() {
            return fixed(&names.join(" and "), headers);
        }
        if (is_anthropic || is_gateway)
            && let Some(command) = operator::text(context, "apiKeyHelper")?
        {
            let name = "CLAUDE_CODE_API_KEY_HELPER_TTL_MS";
            let time = variable(context, name).map_or(Ok(HELPER_TIME), |it| it.parse());
            let time = time.with_context(|| format!("{name} must be a whole number"))?;
            return Ok(("apiKeyHelper".to_owned(), Self::Helper(command, time)));
        }
        match login.stored()? {
            Some(Stored::Key(key)) => {
                let name = "the key from `cordon auth login`";
                return match is_anthropic {
                    true => fixed(name, one(API_KEY, secret(&key, name)?)),
                    false => fixed(name, bearer(&key, name)?),
                };
            }
            Some(Stored::Oidc { .. }) => {
                return Ok(("`cordon auth login`".to_owned(), Self::Login(login)));
            }
            None => {}
        }
        match address.provider {
            _ if is_gateway => fixed("no key", headers),
            Provider::OpenAi if address.is_custom => fixed("no key", headers),
            Provider::OpenAi => bail!(
                "there is no API key: run `export OPENAI_API_KEY=…` or `cordon auth login`, or set OPENAI_BASE_URL for a server of your own"
            ),
            Provider::Anthropic => bail!(
                "there is no API key: run `export ANTHROPIC_API_KEY=…` or `cordon auth login`, or choose another --provider. A Claude subscription cannot be used"
            ),
            Provider::Bedrock => aws::Source::find(context).map(|(name, source)| match source {
                aws::Source::Variables(keys) => (name, Self::Fixed(Proof::Aws(keys))),
                source => (name, Self::Aws(source)),
            }),
            Provider::Vertex => {
                let source = google::Source::find(context)?;
                Ok((cordon_text::printable(&source.file), Self::Google(source)))
            }
        }
    }
}

pub fn secret(value: &str, source: &str) -> anyhow::Result<HeaderValue> {
    let mut value: HeaderValue = value.parse().with_context(|| unsendable(source))?;
    value.set_sensitive(true);
    Ok(value)
}

fn bearer(token: &str, source: &str) -> anyhow::Result<HeaderMap> {
    let value = secret(&format!("Bearer {token}"), source)?;
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

fn one(name: &'static str, value: HeaderValue) -> HeaderMap {
    HeaderMap::from_iter([(hyper::header::HeaderName::from_static(name), value)])
}
