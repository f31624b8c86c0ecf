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

/// What ends a word, besides white space. A password may have any of these in it.
const MARKS: &str = "\"'?&,;";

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
            let (mut masked, mut rest) = (String::new(), value);
            while !rest.is_empty() {
                rest = self.mask_word(rest, &mut masked);
            }
            masked
        }
    }

    /// Adds the first word of `text` to `masked`, and gives the rest. The word may be an address with
    /// a login, an option such as `-Dstore.password=…`, or a bare token.
    fn mask_word<'t>(&mut self, text: &'t str, masked: &mut String) -> &'t str {
        let (word, rest) = until(text, ends_a_word);
        if let Some(first) = text.chars().next().filter(|_| word.is_empty()) {
            masked.push(first);
            return &text[first.len_utf8()..];
        }
        if let Some((scheme, _)) = word.split_once("://")
            && let Some((login, place)) = login_in(&text[scheme.len() + 3..])
        {
            let login = self.mask_login(scheme, login, place);
            masked.extend([scheme, "://", &login, "@"]);
            let (place, rest) = until(place, ends_a_word);
            masked.push_str(place);
            return rest;
        }
        let (head, secret, rest) = match word.split_once('=') {
            Some((name, value)) if !signs::looks_random(name) => {
                let start = name.len() + 1;
                if signs::names_a_secret(name) {
                    option_at(text, start)
                } else if signs::looks_random(value) {
                    (&text[..start], value, rest)
                } else {
                    (word, "", rest)
                }
            }
            _ if signs::looks_random(word) => ("", word, rest),
            _ => (word, "", rest),
        };
        masked.extend([head, &self.mask(true, secret, None)]);
        rest
    }

    fn mask_login(&mut self, scheme: &str, login: &str, place: &str) -> String {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let registry = format!("//{}", until(place, ends_a_word).0);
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
        login
    }
}

fn ends_a_word(c: char) -> bool {
    c.is_whitespace() || MARKS.contains(c)
}

fn until(text: &str, is_end: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(is_end).unwrap_or(text.len()))
}

/// The login that follows an address's `://`, and all that follows its `@`.
fn login_in(text: &str) -> Option<(&str, &str)> {
    // The `@` of a scope or a feed's view is in the path, which follows a host and its port.
    let (authority, path) = until(text, |c| c == '/' || c.is_whitespace());
    let at = authority.rfind('@').or_else(|| {
        // What is no port is a password with a slash in it.
        let port = until(authority.rsplit_once(':')?.1, ends_a_word).0;
        let is_address =
            path.starts_with("//") || port.parse::<u16>().is_ok() || port.ends_with(']');
        let at = until(path, |c| c.is_whitespace() || c == ':').0.find('@')?;
        (!is_address).then_some(authority.len() + at)
    })?;
    // In `//host;user=me@firm` and `//host?mail=me@firm`, the `@` is in a parameter.
    let user = until(&text[..at], |c| c == ':').0;
    let is_parameter = user.contains([';', '?']) && user.contains('=');
    (!is_parameter).then(|| (&text[..at], &text[at + 1..]))
}

/// Splits `text` around the option's value that begins at `start`, inside any quotes.
fn option_at(text: &str, start: usize) -> (&str, &str, &str) {
    let quote = text[start..].chars().next().filter(|c| "\"'".contains(*c));
    let (head, tail) = text.split_at(start + usize::from(quote.is_some()));
    // A command line's option goes on to the next space, and an address's to the next parameter.
    let marks = if head.starts_with('-') {
        "\"'"
    } else {
        "\"'&;"
    };
    let (value, rest) = until(tail, |c| match quote {
        Some(quote) => c == quote,
        None => c.is_whitespace() || marks.contains(c),
    });
    (head, value, rest)
}

/// The name in `${NAME}`, as npm, Yarn and Maven write it, or in Bun's `$NAME`.
fn variable_in(value: &str) -> Option<&str> {
    let name = value.strip_prefix('$')?;
    let name = match name.strip_prefix('{') {
        Some(braced) => braced.strip_suffix('}')?.trim_end_matches([':', '-', '?']),
        // A password may begin with a dollar.
        None if name.contains(char::is_lowercase) => return None,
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
