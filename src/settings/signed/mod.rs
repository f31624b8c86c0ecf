//! Signed policy: one more managed file, which comes from elsewhere and counts only if a key that
//! the machine's own managed files pin has signed it.
//!
//! It is verified again at every start, so that unpinning a key, or the policy's age, takes effect
//! without a pull.

mod bundle;
mod signature;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use ssh_key::PublicKey;

pub use bundle::{Bundle, Header, MAX_BUNDLE, NAMESPACE, is_name};

use super::document::{Node, Value};
use super::finding::{Error, Findings, Place};
use super::key::is_beneath;
use super::keys::signed::{MAX_AGE, NAME, SIGNERS, TABLE, URL};
use super::source::{Document, unreadable};
use super::{Merged, Places, Setting, managed, scope, validate};
use cordon_files::read_regular;

pub const DEFAULT_NAME: &str = "default";
const DEFAULT_MAX_AGE: i64 = 30;
const DAY: i64 = 24 * 60 * 60;
const PULL: &str = "An administrator must run `cordon policy pull`";
const RENEW: &str = "Its publisher must sign it again with `cordon policy sign`, and then root here must run `cordon policy pull`";

/// What the machine asks of a signed policy.
pub struct Pins {
    keys: Vec<PublicKey>,
    name: String,
    max_age_days: i64,
    pub url: Option<String>,
}

/// Whether a policy that is too old is refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Counts,
    Ignored,
}

/// Where `cordon policy pull` puts the policy.
pub fn installed_path() -> PathBuf {
    Path::new(managed::DIRECTORIES[1][0]).join("signed-policy")
}

/// The installed policy, unverified.
pub fn installed() -> Result<Option<Vec<u8>>, Error> {
    let path = installed_path();
    let read = || read_regular(&path, MAX_BUNDLE).map_err(|cause| unreadable(&path, &cause));
    managed::check(&path)?.then(read).transpose()
}

impl Pins {
    /// Reads them ahead of all other settings, since they decide whether there is one more file.
    pub fn among(managed: &[Document]) -> Result<Option<Self>, Error> {
        let mut settings = Vec::new();
        for document in managed {
            settings.extend(pinning(document)?);
        }
        Self::read(&Merged::new(settings, &mut Findings::default())?)
    }

    pub(super) fn read(merged: &Merged) -> Result<Option<Self>, Error> {
        let key = |setting: &Setting| {
            signature::public_key(setting.text()).map_err(|why| setting.error(&setting.node, why))
        };
        let keys: Vec<_> = merged.list(SIGNERS).map(key).collect::<Result<_, _>>()?;
        let [url, name, max_age] = [URL, NAME, MAX_AGE].map(|key| merged.value(key));
        if keys.is_empty() {
            return match url.or(name).or(max_age) {
                Some(other) => Err(other.error(&other.node, format!("{SIGNERS} lists no key"))),
                None => Ok(None),
            };
        }
        let max_age = max_age.and_then(|setting| setting.node.integer());
        Ok(Some(Self {
            keys,
            name: name.map_or(DEFAULT_NAME, Setting::text).to_owned(),
            max_age_days: max_age.unwrap_or(DEFAULT_MAX_AGE),
            url: url.map(|setting| setting.text().trim().to_owned()),
        }))
    }

    /// The policy in `bytes`, of whatever age, if it is signed by a pinned key and for this machine.
    pub fn open(&self, bytes: &[u8]) -> Result<Bundle, String> {
        let bundle = Bundle::open(bytes)?;
        if !self.keys.iter().any(|key| *key.key_data() == bundle.signer) {
            let signer = bundle.fingerprint();
            return Err(format!(
                "it is signed by {signer}, which {SIGNERS} does not list"
            ));
        }
        let (signed_as, wanted) = (&bundle.header.name, &self.name);
        if signed_as != wanted {
            return Err(format!(
                "it is signed as \"{signed_as}\", and {NAME} is \"{wanted}\""
            ));
        }
        Ok(bundle)
    }

    /// A date ahead would stretch the age, so only as much is allowed as clocks may differ.
    pub fn check_age(&self, header: &Header) -> Result<(), String> {
        let (signed, days) = (header.signed, self.max_age_days);
        match Timestamp::now().as_second() - signed.as_second() {
            age if age > days * DAY => Err(format!(
                "it was signed at {signed}, which is more than {days} days ago ({MAX_AGE})"
            )),
            age if age < -DAY => Err(format!(
                "it is dated {signed}, which is in the future: check the clocks"
            )),
            _ => Ok(()),
        }
    }

    /// What to say of a policy in its last week, or in the last quarter of a shorter life.
    pub fn warning(&self, header: &Header) -> Option<String> {
        let life = SignedDuration::from_secs(self.max_age_days * DAY);
        let end = header.signed.checked_add(life).ok()?;
        (end.duration_since(Timestamp::now()) <= scope::NOTICE.min(life / 4)).then(|| {
            format!("the signed policy expires at {end:.0}, and then nothing starts. {RENEW}")
        })
    }

    pub(super) fn load(&self, places: &Places, age: Age) -> Result<Document, Error> {
        let path = installed_path();
        let refusal = |why: String, remedy: &str| {
            let message = format!("a signed policy is required, but {why}. {remedy}");
            Error::new(Place::whole(path.to_string_lossy()), message)
        };
        let refused = |why: String| refusal(why, PULL);
        let bytes = installed()?.ok_or_else(|| refused("none is installed".to_owned()))?;
        let bundle = self.open(&bytes).map_err(refused)?;
        if age == Age::Counts {
            self.check_age(&bundle.header)
                .map_err(|why| refusal(why, RENEW))?;
        }
        let mut document = bundle.document(&path.to_string_lossy(), places)?;
        document.source.path = Some(path);
        document.source.warning = self.warning(&bundle.header);
        document.source.signed = Some((bundle.header.name.clone(), bundle.header.version));
        Ok(document)
    }
}

/// Whoever holds a signing key must not be able to choose the keys, or to stretch the age.
pub fn refuse_pins(document: &Document) -> Result<(), Error> {
    match pinning(document)?.first() {
        Some(pin) => Err(pin.error(&pin.node, "only the machine's own managed files can set it")),
        None => Ok(()),
    }
}

/// The document's settings in `cordon.signedPolicy`.
fn pinning(document: &Document) -> Result<Vec<Setting>, Error> {
    let members = document.root.members().iter();
    let ours = members.filter(|member| member.name.starts_with("cordon"));
    let root = Node {
        value: Value::Table(ours.cloned().collect()),
        at: document.root.at,
    };
    let source = Arc::new(document.source.clone());
    let mut settings = validate::settings(&source, root, &mut Findings::default())?;
    settings.retain(|setting| is_beneath(setting.key.name, TABLE));
    Ok(settings)
}
