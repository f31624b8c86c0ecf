//! Tells the secrets in a package manager's configuration from its settings.
//!
//! To hide such a file would change what the tool does: npm would run install scripts that the
//! user has switched off, and ask the public registry for private packages. So a command gets a
//! copy in which each secret is replaced. The copy also lacks a comment that may hold a secret, and
//! any proxy, which would lead the tool away from the gateway.

mod lines;
mod maven;
mod signs;
mod tables;
#[cfg(test)]
mod tests;
mod values;

use lines::Dialect;
pub use values::{Exchange, StandIn};

/// A larger file is not read.
pub const LARGEST: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Lines(Dialect),
    Maven,
    Toml,
    Yarn,
}

/// How the path of each known file ends.
const FILES: &[(&str, Syntax)] = &[
    (".npmrc", Syntax::Lines(Dialect::Npm)),
    ("pnpm/rc", Syntax::Lines(Dialect::Npm)),
    ("pnpm/auth.ini", Syntax::Lines(Dialect::Npm)),
    (".yarnrc", Syntax::Lines(Dialect::ClassicYarn)),
    (".yarnrc.yml", Syntax::Yarn),
    ("bunfig.toml", Syntax::Toml),
    (".pypirc", Syntax::Lines(Dialect::Python)),
    ("pip.conf", Syntax::Lines(Dialect::Python)),
    ("uv.toml", Syntax::Toml),
    ("pypoetry/auth.toml", Syntax::Toml),
    (".cargo/config", Syntax::Toml),
    (".cargo/config.toml", Syntax::Toml),
    (".cargo/credentials", Syntax::Toml),
    (".cargo/credentials.toml", Syntax::Toml),
    (".m2/settings.xml", Syntax::Maven),
    ("gradle.properties", Syntax::Lines(Dialect::Java)),
];

impl Syntax {
    /// By the path that a rule gives, since a link or a variable may lead to any other name.
    pub fn of(path: &str) -> Option<Self> {
        let known = FILES.iter().find(|(end, _)| path.ends_with(end));
        known.map(|&(_, syntax)| syntax)
    }

    /// The copy for a command, or `None` if the file cannot be understood and so must stay hidden.
    pub fn mask(self, bytes: &[u8], exchange: &mut dyn Exchange) -> Option<Vec<u8>> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // UTF-16, in which no name would be recognised.
        if text.contains('\0') {
            return None;
        }
        let values = &mut values::Values(exchange);
        let masked = match self {
            Self::Lines(dialect) => lines::mask(dialect, &text, values),
            Self::Maven => maven::mask(&text, values),
            Self::Toml => tables::mask_toml(&text, values),
            Self::Yarn => tables::mask_yarn(&text, values),
        }?;
        Some(match masked == text {
            true => bytes.to_vec(),
            false => masked.into_bytes(),
        })
    }

    /// Whether the copy would be the file itself.
    pub fn is_plain(self, bytes: &[u8]) -> bool {
        self.mask(bytes, &mut Marker).as_deref() == Some(bytes)
    }
}

/// Replaces each secret by what no file that is understood contains.
struct Marker;

impl Exchange for Marker {
    fn withheld(&self, _: &str) -> Option<String> {
        Some(String::new())
    }

    fn stand_in(&mut self, _: &str, _: Option<&str>) -> StandIn {
        StandIn {
            text: "\0".to_owned(),
            is_accepted: false,
        }
    }
}
