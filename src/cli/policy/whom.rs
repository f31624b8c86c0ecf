//! Asking about the policy of another user, machine or day.

use std::time::Duration;

use anyhow::Context as _;
use cordon_settings::{self as settings, Audience, Places, Which};

// As flags, or as the `[for]` table of a test file.
#[derive(Clone, Default, clap::Args, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Whom {
    /// Match the managed files' scopes against this user, by name or uid
    #[arg(id = "for_user", long = "for-user", global = true, value_name = "NAME")]
    user: Option<String>,
    /// Take the user to be in these groups and no others
    #[arg(long = "for-group", global = true, value_name = "NAME")]
    groups: Option<Vec<String>>,
    /// Match the scopes against this host name
    #[arg(id = "for_host", long = "for-host", global = true, value_name = "NAME")]
    host: Option<String>,
    /// Match the scopes against this time, or the end of this day in UTC
    #[arg(long, global = true, value_name = "TIME")]
    at: Option<String>,
}

impl Whom {
    /// With `other`'s answers where this gives none.
    pub fn or(self, other: Self) -> Self {
        Self {
            user: self.user.or(other.user),
            groups: self.groups.or(other.groups),
            host: self.host.or(other.host),
            at: self.at.or(other.at),
        }
    }

    pub fn audience(self) -> anyhow::Result<Audience> {
        // A day ends at the next one's first moment, when a file that lasts for it has expired.
        let within = |text: &str| {
            let early = Duration::from_nanos(u64::from(!text.contains(':')));
            settings::moment(text).map(|end| end.checked_sub(early).unwrap_or(end))
        };
        let time = self.at.as_deref().map(within).transpose();
        let time = time.map_err(|why| anyhow::anyhow!(cordon_text::printable(why)));
        Ok(Audience {
            user: self.user.map_or(Which::Actual, Which::Named),
            groups: self.groups,
            host: self.host.map_or(Which::Actual, Which::Named),
            time: time.context("cannot ask about that time")?,
        })
    }

    pub fn places(self) -> anyhow::Result<Places> {
        Ok(Places {
            audience: self.audience()?,
            ..crate::places()?
        })
    }
}
