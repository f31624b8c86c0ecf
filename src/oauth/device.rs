//! The login for a machine with no browser: the user types a code on another (RFC 8628).

use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};

use crate::tokens::answer;
use crate::{Client, Fetch, Refused, Tokens, secure_url};

const USUAL_PAUSE: u64 = 5;
const LONGEST_LIFE: u64 = 1800;

/// A login that waits for the user to type `user_code` at `url`.
pub struct DeviceCode<'a> {
    pub url: String,
    pub user_code: String,
    client: &'a Client,
    device_code: String,
    pause: Duration,
    end: Instant,
}

impl<'a> DeviceCode<'a> {
    pub fn begin(
        fetch: Fetch,
        client: &'a Client,
        fields: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let endpoint = client.server.device_authorization_endpoint.as_ref();
        let endpoint = endpoint.context("the server offers no login by device code")?;
        let json = answer(&fetch(client.post(endpoint, fields)?)?)?;
        let text = |name: &str| {
            let text = json[name].as_str().map(str::to_owned);
            text.with_context(|| format!("the server gave no {name}"))
        };
        let seconds = |name: &str, usual| {
            Duration::from_secs(json[name].as_u64().unwrap_or(usual).clamp(1, LONGEST_LIFE))
        };
        Ok(Self {
            url: secure_url(&text("verification_uri")?)?.into(),
            user_code: text("user_code")?,
            client,
            device_code: text("device_code")?,
            pause: seconds("interval", USUAL_PAUSE),
            end: Instant::now() + seconds("expires_in", LONGEST_LIFE),
        })
    }

    /// Asks until the user has answered, or the code has expired.
    pub fn finish(mut self, fetch: Fetch) -> anyhow::Result<Tokens> {
        let fields = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", &self.device_code),
        ];
        while Instant::now() < self.end {
            std::thread::sleep(self.pause);
            let error = match self.client.grant(fetch, &fields) {
                Ok(tokens) => return self.client.check_identity(&tokens, None).map(|()| tokens),
                Err(error) => error,
            };
            match error.downcast_ref().map(|it: &Refused| it.code.as_str()) {
                Some("authorization_pending") => {}
                Some("slow_down") => self.pause += Duration::from_secs(USUAL_PAUSE),
                _ => return Err(error),
            }
        }
        bail!("nobody signed in before the code expired")
    }
}
