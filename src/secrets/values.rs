//! Replaces the secrets in one value, whatever file it is from.

use percent_encoding::percent_decode_str;

use super::signs;

/// Whoever keeps the real values.
pub trait Exchange {
    /// The value of a variable that the command is not given, or `None` if it is given it.
    fn withheld(&self, variable: &str) -> Option<String>;

    /// `secret` is as the tool would send it. `registry` is the host that the file has it for.
    fn stand_in(&mut self, secret: &str, registry: Option<&str>) -> StandIn;
}

pub struct StandIn {
    /// It needs no quoting in any syntax.
    pub text: String,
    /// A request that has it will be let in.
    pub is_accepted: bool,
}

pub struct Values<'a>(pub &'a mut dyn Exchange);

impl Values<'_> {
    /// For a value that is known to be secret. `decode` gives it as the tool sends it.
    pub fn secret(
        &mut self,
        written: &str,
        registry: Option<&str>,
        decode: impl FnOnce(&str) -> String,
    ) -> StandIn {
        // Yarn and pnpm give up on a file that names a variable which is not set.
        let real = match variable_in(written).map(|name| self.0.withheld(name)) {
            Some(None) => {
                return StandIn {
                    text: written.to_owned(),
                    is_accepted: true,
                };
            }
            Some(Some(value)) => decode(&value),
            None => decode(written),
        };
        self.0.stand_in(&real, registry.and_then(host_in))
    }

    /// `registry` is the address that a secret in this place would be for.
    pub fn mask(&mut self, is_secret: bool, value: &str, registry: Option<&str>) -> String {
        if value.is_empty() || signs::is_a_switch(value) {
            value.to_owned()
        } else if is_secret || value.contains("PRIVATE KEY") {
            self.secret(value, registry, str::to_owned).text
        } else if value.contains("BEGIN CERTIFICATE") {
            value.to_owned()
        } else {
            let words = value.split_inclusive(|c: char| c.is_whitespace() || "\"'?&,".contains(c));
            words.map(|word| self.mask_word(word)).collect()
        }
    }

    /// An address with a login, an option such as `-Dstore.password=…`, or a bare token.
    fn mask_word(&mut self, whole: &str) -> String {
        let word = whole.trim_end_matches(|c: char| c.is_whitespace() || "\"'?&,".contains(c));
        let masked = match (self.mask_login(word), word.split_once('=')) {
            (Some(address), _) => address,
            (_, Some((name, value))) if !signs::looks_random(name) => {
                let is_secret = signs::names_a_secret(name) || signs::looks_random(value);
                match is_secret && !value.is_empty() && !signs::is_a_switch(value) {
                    true => format!("{name}={}", self.secret(value, None, str::to_owned).text),
                    false => word.to_owned(),
                }
            }
            _ if signs::looks_random(word) => self.secret(word, None, str::to_owned).text,
            _ => word.to_owned(),
        };
        masked + &whole[word.len()..]
    }

    fn mask_login(&mut self, address: &str) -> Option<String> {
        let (scheme, rest) = address.split_once("://")?;
        let (login, place) = rest.rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // The `@` of a scope or a feed's view is in the path, which follows a host and its port.
        let port = password.split_once('/').map(|(port, _)| port);
        if user.contains('/') || port.is_some_and(|port| port.parse::<u16>().is_ok()) {
            return None;
        }
        let registry = format!("//{place}");
        let mut mask = |part: &str| {
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            self.secret(part, Some(&registry), decode).text
        };
        let is_a_token = password.is_empty() && scheme.contains("http");
        let mut login = match is_a_token || signs::looks_random(user) {
            true => mask(user),
            false => user.to_owned(),
        };
        if !password.is_empty() {
            login = format!("{login}:{}", mask(password));
        }
        Some(format!("{scheme}://{login}@{place}"))
    }
}

/// The name in `${NAME}`, as npm, Yarn and Maven write it, or in Bun's `$NAME`.
fn variable_in(value: &str) -> Option<&str> {
    let name = value.strip_prefix('$')?;
    let name = match name.strip_prefix('{') {
        Some(braced) => braced.strip_suffix('}')?.trim_end_matches([':', '-', '?']),
        None => name,
    };
    let name = name.strip_prefix("env.").unwrap_or(name);
    let is_in_names = |c: char| c.is_ascii_alphanumeric() || c == '_';
    (!name.is_empty() && name.chars().all(is_in_names)).then_some(name)
}

/// Of an address that may lack its scheme, as npm's `//host/path/` does.
fn host_in(address: &str) -> Option<&str> {
    let authority = address.split_once("//")?.1.split('/').next()?;
    let place = authority.rsplit('@').next()?;
    let without_port = place.rsplit_once(':').filter(|_| !place.ends_with(']'));
    Some(without_port.map_or(place, |(host, _)| host))
}
