//! Credential masking. The command gets random stand-ins, and the gateway exchanges them for the
//! real values in the headers of requests to the named hosts.
//!
//! No type that holds a real value implements `Debug` or `Display`.

mod swap;
mod tool_file;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_policy::Layer;
use cordon_policy::network::{Credential, Host, HostPattern, NoMatch, Source};
use cordon_secrets::Syntax;
use ring::rand::{SecureRandom, SystemRandom};

use super::target::Target;
use super::{Environment, Error, Furnishings};

const MAX_FILE_BYTES: u64 = cordon_secrets::LARGEST;
/// A shorter stand-in could turn up in a request by chance.
const MIN_RANDOM: usize = 16;
/// A shorter secret could turn up in other text by chance, so it is not looked for there.
const MIN_RECOGNISABLE: usize = 8;
/// Public marks by which tools tell the kind of a token. The stand-in keeps them.
const PREFIXES: [&str; 12] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "pypi-",
    "sk-ant-",
    "sk-",
    "xoxb-",
];

/// A secret whose stand-in the supervisor has chosen, and has given out itself.
pub struct HeldKey {
    pub real: String,
    pub stand_in: String,
    pub hosts: Vec<HostPattern>,
    /// Whether it may be sent without TLS.
    pub goes_in_plain: bool,
}

#[derive(Default)]
pub struct Secrets(Vec<Secret>);

struct Secret {
    real: Vec<u8>,
    stand_in: Vec<u8>,
    /// `None` is every allowed host.
    hosts: Option<Vec<HostPattern>>,
    /// The one of them that a tool's file has it for.
    registry: Option<Host>,
    /// The user has named these hosts by an `http:` URL.
    goes_in_plain: bool,
}

impl Secret {
    fn may_go_to(&self, target: &Target) -> bool {
        let names =
            |hosts: &Vec<HostPattern>| hosts.iter().any(|h| h.matches(&target.host, target.port));
        self.hosts.as_ref().is_none_or(names)
            && self.registry.as_ref().is_none_or(|own| *own == target.host)
    }
}

/// Takes the real values from the `host` environment and from files, and leaves stand-ins in
/// all that the command is given.
pub fn mask(
    credentials: &[Credential],
    host: &Environment,
    env: &mut Environment,
    argv: &mut [OsString],
    out: &mut Furnishings,
) -> Result<Secrets, Error> {
    let mut secrets = Secrets::default();
    let is_built_in = |credential: &&Credential| credential.rule.origin.layer == Layer::Default;
    let (built_in, written): (Vec<_>, Vec<_>) = credentials.iter().partition(is_built_in);
    for credential in written {
        secrets
            .mask_one(credential, host, env, out)
            .map_err(|error| Error::Mask {
                rule: Box::new(credential.rule.clone()),
                reason: error.to_string(),
            })?;
    }
    // The same secret often has a second name, or stands in a URL, or was expanded by the shell.
    for secret in secrets
        .0
        .iter()
        .filter(|secret| secret.real.len() >= MIN_RECOGNISABLE)
    {
        for text in env.values_mut().chain(&mut *argv) {
            *text = OsString::from_vec(text.as_bytes().replace(&secret.real, &secret.stand_in));
        }
    }
    // These come last, since nobody asked for them: a variable that is passed keeps its value.
    for credential in built_in {
        if let Source::File(path) = &credential.source
            && let Ok(path) = path.canonicalize()
            && let Ok(real) = cordon_files::read_regular(&path, MAX_FILE_BYTES)
            && let Some(syntax) = Syntax::of(&credential.rule.text)
            && let Some(shown) = secrets.mask_tool_file(syntax, &real, credential, host, env)?
        {
            out.files.push((path, shown));
        }
    }
    Ok(secrets)
}

impl Secrets {
    pub fn may_go_to(&self, target: &Target) -> bool {
        self.0.iter().any(|secret| secret.may_go_to(target))
    }

    pub fn goes_in_plain_to(&self, target: &Target) -> bool {
        let mut plain = self.0.iter().filter(|secret| secret.goes_in_plain);
        plain.any(|secret| secret.may_go_to(target))
    }

    pub fn hold(&mut self, key: &HeldKey) {
        self.0.push(Secret {
            real: key.real.clone().into(),
            stand_in: key.stand_in.clone().into(),
            hosts: Some(key.hosts.clone()),
            registry: None,
            goes_in_plain: key.goes_in_plain,
        });
    }

    fn mask_one(
        &mut self,
        credential: &Credential,
        host: &Environment,
        env: &mut Environment,
        out: &mut Furnishings,
    ) -> io::Result<()> {
        match &credential.source {
            Source::Variable(name) => {
                let name = OsString::from(name);
                // A value from the `env` setting is in `env` already, and beats the inherited one.
                if let Some(real) = env.remove(&name).or_else(|| host.get(&name).cloned())
                    && let Some(shown) =
                        self.disguise(real.as_bytes(), credential, &mut out.warnings)?
                {
                    env.insert(name, OsString::from_vec(shown));
                }
            }
            // The policy denies the real file, so without a stand-in it is hidden.
            Source::File(path) => {
                let Some((path, real)) = read_file(path)? else {
                    return Ok(());
                };
                let syntax = Syntax::of(&credential.rule.text);
                let shown = match syntax.filter(|_| credential.extract.is_none()) {
                    Some(syntax) => self.mask_tool_file(syntax, &real, credential, host, env)?,
                    None => self.disguise(&real, credential, &mut out.warnings)?,
                };
                out.files.extend(shown.map(|shown| (path, shown)));
            }
        }
        Ok(())
    }

    /// `text` with stand-ins for its secrets, or `None` if it must be hidden altogether.
    fn disguise(
        &mut self,
        text: &[u8],
        credential: &Credential,
        warnings: &mut Vec<String>,
    ) -> io::Result<Option<Vec<u8>>> {
        let spans = spans(text, credential);
        if let Some(extract) = credential.extract.as_ref().filter(|_| spans.is_empty()) {
            let rule = &credential.rule;
            match extract.on_no_match {
                NoMatch::Error => {
                    return Err(io::Error::other("\"extract\" matches nothing in it"));
                }
                NoMatch::Deny => return Ok(None),
                NoMatch::Warn => warnings.push(format!(
                    "{}: \"extract\" matches nothing in {}, so the command sees it as it is",
                    rule.origin, rule.text
                )),
            }
        }
        let first = self.0.len();
        let (mut shown, mut done) = (Vec::new(), 0);
        for span in spans {
            let real = &text[span.clone()];
            let known = self.0[first..].iter().find(|secret| secret.real == real);
            let stand_in = match known {
                Some(secret) => secret.stand_in.clone(),
                None => self.add(real, credential)?,
            };
            shown.extend([&text[done..span.start], &stand_in].concat());
            done = span.end;
        }
        shown.extend(&text[done..]);
        if credential
            .extract
            .as_ref()
            .is_some_and(|extract| extract.duplicates)
        {
            for secret in &self.0[first..] {
                shown = shown.replace(&secret.real, &secret.stand_in);
            }
        }
        Ok(Some(shown))
    }

    fn add(&mut self, real: &[u8], credential: &Credential) -> io::Result<Vec<u8>> {
        let stand_in = stand_in_for(real)?;
        self.0.push(Secret {
            real: real.to_vec(),
            stand_in: stand_in.clone(),
            hosts: credential.hosts.clone(),
            registry: None,
            goes_in_plain: false,
        });
        Ok(stand_in)
    }
}

/// Where the secrets are in `text`, in order.
fn spans(text: &[u8], credential: &Credential) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    match &credential.extract {
        Some(extract) => {
            let matches = extract.pattern.captures_iter(text);
            spans.extend(matches.filter_map(|found| Some(found.get_group(1)?.range())));
        }
        None => {
            let value = text
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(text)
                .trim_ascii_start();
            let start = text.len() - value.len();
            spans.push(start..start + value.trim_ascii_end().len());
        }
    }
    spans.retain(|span| !span.is_empty());
    spans
}

/// As long as the real value, where that leaves room for enough randomness.
fn stand_in_for(real: &[u8]) -> io::Result<Vec<u8>> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let prefix = PREFIXES
        .into_iter()
        .find(|prefix| real.starts_with_str(prefix))
        .unwrap_or("");
    let mut random = vec![0; (real.len() - prefix.len()).max(MIN_RANDOM)];
    SystemRandom::new()
        .fill(&mut random)
        .map_err(|_| io::Error::other("the system gives no random numbers"))?;
    let letters = random
        .into_iter()
        .map(|byte| ALPHABET[usize::from(byte) % ALPHABET.len()]);
    Ok(prefix.bytes().chain(letters).collect())
}

/// The file's real path and contents, or `None` if it does not exist.
fn read_file(path: &Path) -> io::Result<Option<(PathBuf, Vec<u8>)>> {
    let path = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        path => path?,
    };
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(
            "it is not a regular file; use \"mode\": \"deny\"",
        ));
    }
    if metadata.nlink() > 1 {
        return Err(io::Error::other(
            "it has another hard link, which would show the real value; replace it with a copy",
        ));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(&path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(Some((path, bytes)))
}
