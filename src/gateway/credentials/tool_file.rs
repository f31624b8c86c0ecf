//! Takes the logins out of a package manager's configuration.

use std::ffi::OsStr;
use std::io;

use cordon_policy::network::{Credential, Host, HostPattern};
use cordon_secrets::{Exchange, StandIn, Syntax};

use super::{Secret, Secrets, stand_in_for};
use crate::Environment;

struct Taker<'a> {
    secrets: &'a mut Secrets,
    credential: &'a Credential,
    host: &'a Environment,
    env: &'a Environment,
    failure: Option<io::Error>,
}

impl Secrets {
    /// The copy for the command, or `None` if the file must stay hidden.
    pub(super) fn mask_tool_file(
        &mut self,
        syntax: Syntax,
        real: &[u8],
        credential: &Credential,
        host: &Environment,
        env: &Environment,
    ) -> io::Result<Option<Vec<u8>>> {
        let mut taker = Taker {
            secrets: self,
            credential,
            host,
            env,
            failure: None,
        };
        let shown = syntax.mask(real, &mut taker);
        taker.failure.map_or(Ok(shown), Err)
    }
}

impl Exchange for Taker<'_> {
    fn withheld(&self, variable: &str) -> Option<String> {
        let name = OsStr::new(variable);
        let value = self.host.get(name).map(|value| value.to_string_lossy());
        (!self.env.contains_key(name)).then(|| value.unwrap_or_default().into_owned())
    }

    fn stand_in(&mut self, secret: &str, registry: Option<&str>) -> StandIn {
        let stand_in = stand_in_for(secret.as_bytes()).unwrap_or_else(|error| {
            self.failure = Some(error);
            Vec::new()
        });
        let text = String::from_utf8_lossy(&stand_in).into_owned();
        let hosts = &self.credential.hosts;
        // A login whose registry cannot be read is for none.
        let registry = registry.map(str::parse::<Host>).transpose().ok();
        let registry = registry.filter(|own| {
            let is_for =
                |listed: &HostPattern| own.as_ref().is_none_or(|own| listed.matches_host(own));
            !secret.is_empty() && hosts.as_ref().is_none_or(|hosts| hosts.iter().any(is_for))
        });
        let is_accepted = registry.is_some();
        self.secrets.0.extend(registry.map(|registry| Secret {
            real: secret.into(),
            stand_in,
            hosts: hosts.clone(),
            registry,
            goes_in_plain: false,
        }));
        StandIn { text, is_accepted }
    }
}
