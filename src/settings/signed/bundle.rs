//! The signed file: five lines of header, the policy, and an SSH signature of both.
//!
//! It is one file so that no download can pair a policy with another's signature.

use std::fmt;

use bstr::ByteSlice;
use cordon_policy::Layer;
use jiff::Timestamp;
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, SshSig};

use super::{refuse_pins, signature};
use crate::document::Syntax;
use crate::{Document, Error, MAX_SIZE, Places};

/// Keeps a signature that was made for anything else, such as a commit, from passing as a policy's.
pub const NAMESPACE: &str = "cordon-policy";
/// The largest policy, with room for its header and signature.
pub const MAX_BUNDLE: u64 = MAX_SIZE + (16 << 10);

const FORMAT: &str = "1";
const FIELDS: [&str; 5] = [
    "cordon-signed-policy",
    "name",
    "version",
    "signed",
    "syntax",
];
const ARMOUR: &str = "\n-----BEGIN SSH SIGNATURE-----\n";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub version: u64,
    pub signed: Timestamp,
    pub syntax: Syntax,
}

/// A file whose signature fits its content. Whose signature it is remains to be judged.
pub struct Bundle {
    pub header: Header,
    pub signer: KeyData,
    policy: Vec<u8>,
}

/// Whether a policy may be signed under this name.
pub fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    !text.is_empty() && text.len() <= 100 && text.chars().all(is_plain)
}

/// A checkout or a download may change line ends, so they are no part of what is signed.
fn canonical(bytes: &[u8]) -> Vec<u8> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    bytes.replace("\r\n", "\n")
}

impl Header {
    /// The bytes to sign, which the armoured signature then follows.
    pub fn with_policy(&self, policy: &[u8]) -> Vec<u8> {
        let mut message = [self.to_string().into_bytes(), canonical(policy)].concat();
        if !message.ends_with(b"\n") {
            message.push(b'\n');
        }
        message
    }

    /// Of two policies, the greater is the newer.
    pub fn rank(&self) -> (u64, Timestamp) {
        (self.version, self.signed)
    }

    /// The header, and what follows it.
    fn parse(mut rest: &[u8]) -> Result<(Self, &[u8]), String> {
        let mut field = |index: usize| {
            let (line, after) = rest.split_once_str("\n")?;
            rest = after;
            line.to_str()
                .ok()?
                .trim_end()
                .strip_prefix(&format!("# {}: ", FIELDS[index]))
        };
        match field(0) {
            Some(FORMAT) => {}
            Some(_) => return Err("its format needs a newer Cordon".to_owned()),
            None => return Err("it is no signed policy: `cordon policy sign` makes one".to_owned()),
        }
        let mut others = || {
            Some(Self {
                name: field(1).filter(|name| is_name(name))?.to_owned(),
                version: field(2)?.parse().ok()?,
                signed: field(3)?.parse().ok()?,
                syntax: match field(4)? {
                    "json" => Syntax::Json,
                    "toml" => Syntax::Toml,
                    _ => return None,
                },
            })
        };
        Ok((others().ok_or("its header is damaged")?, rest))
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let syntax = match self.syntax {
            Syntax::Json => "json",
            Syntax::Toml => "toml",
        };
        let values: [&dyn fmt::Display; 5] =
            [&FORMAT, &self.name, &self.version, &self.signed, &syntax];
        let mut lines = FIELDS.iter().zip(values);
        lines.try_for_each(|(field, value)| writeln!(f, "# {field}: {value}"))
    }
}

impl Bundle {
    pub fn open(bytes: &[u8]) -> Result<Self, String> {
        let bytes = canonical(bytes);
        let armour = bytes.rfind(ARMOUR).map(|at| at + 1);
        let (message, armour) = bytes.split_at(armour.unwrap_or(bytes.len()));
        let (header, policy) = Header::parse(message)?;
        let signature = SshSig::from_pem(armour.trim_ascii_end());
        let signature = signature.map_err(|_| "its signature is missing, cut off or damaged")?;
        signature::verify(&signature, NAMESPACE, message)?;
        Ok(Self {
            header,
            signer: signature.public_key().clone(),
            policy: policy.to_owned(),
        })
    }

    /// Of the signer's key, as `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.signer.fingerprint(HashAlg::Sha256).to_string()
    }

    pub fn has_policy_of(&self, other: &Self) -> bool {
        self.policy == other.policy
    }

    /// The policy as a managed file, with the line numbers that it has in the signed file.
    pub fn document(&self, name: &str, places: &Places) -> Result<Document, Error> {
        let text = [&[b'\n'; FIELDS.len()], self.policy.as_slice()].concat();
        let document =
            Document::from_text(Layer::Managed, name, &text, self.header.syntax, places)?;
        refuse_pins(&document)?;
        Ok(document)
    }
}
