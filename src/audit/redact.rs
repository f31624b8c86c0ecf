//! Takes secrets out of command lines and URLs before they are logged.
//!
//! A secret is recognised by its place (after a telling name, or before the `@` of a URL) or by a
//! well-known prefix. The text is scanned once and is not parsed as shell, so a script inside a
//! quoted argument is covered too.

use std::ffi::OsStr;
use std::ops::Range;

const MARK: &str = "[redacted]";

/// Endings that make a name telling, whatever comes before them.
const TELLING_ENDINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "signature",
    "token",
];

/// These are telling only as a whole last word: `DB_PASS`, but not `bypass`.
const TELLING_WORDS: &[&str] = &["auth", "key", "pass", "pat", "pwd", "sig"];

const TOKEN_PREFIXES: &[&str] = &[
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "pypi-",
    "rk_live_",
    "sk-",
    "sk_live_",
    "xoxb-",
    "xoxp-",
];
const MIN_TOKEN_LENGTH: usize = 20;

/// An argument list as one line, quoted as for a shell, with its secrets redacted.
pub fn command_line(argv: &[impl AsRef<OsStr>]) -> String {
    let mut words = Vec::new();
    let mut after_flag = false;
    for argument in argv {
        let argument = argument.as_ref().to_string_lossy();
        let word = match argument.split_once('=') {
            _ if after_flag && !argument.starts_with('-') => MARK.to_owned(),
            Some((flag, _)) if is_telling_flag(flag) => format!("{flag}={MARK}"),
            _ => redact(&argument),
        };
        after_flag = is_telling_flag(&argument);
        words.push(quoted(word));
    }
    words.join(" ")
}

fn quoted(word: String) -> String {
    let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.split(MARK).all(|part| part.chars().all(plain)) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The text with each secret replaced by a mark.
pub fn redact(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    let (mut copied, mut at) = (0, 0);
    while let Some(offset) = text[at..].find(is_word_char) {
        let start = at + offset;
        at = end_of(text, start, is_word_char);
        if let Some(secret) = secret_at(text, start..at).filter(|range| !range.is_empty()) {
            clean.push_str(&text[copied..secret.start]);
            clean.push_str(MARK);
            (copied, at) = (secret.end, secret.end);
        }
    }
    clean + &text[copied..]
}

/// The secret that this word is, or announces.
fn secret_at(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let (name, rest) = (&text[word.clone()], &text[word.end..]);
    let after_spaces = |from| end_of(text, from, |c| c == ' ');
    if rest.starts_with("://") {
        return user_info(text, name, word.end + "://".len());
    }
    if is_telling(name) {
        // The name may be a quoted key, as in JSON.
        let sign = end_of(text, word.end, |c| "\"'\\".contains(c));
        if text[sign..].starts_with('=') {
            return Some(value(text, sign + 1));
        }
        if text[sign..].starts_with(": ") || text[sign..].starts_with(":\"") {
            return Some(header_value(text, name, after_spaces(sign + 1)));
        }
        if text[sign..].starts_with(':') && !text[sign..].starts_with("::") {
            return Some(header_value(text, name, sign + 1));
        }
    }
    let next = after_spaces(word.end);
    if next > word.end && !text[next..].starts_with('-') {
        if is_telling_flag(name) || name == "Bearer" {
            return Some(value(text, next));
        }
        if matches!(name, "-u" | "--user" | "--proxy-user") {
            let login = value(text, next);
            let (user, password) = text[login.clone()].split_once(':')?;
            return (!password.starts_with("//")).then(|| login.start + user.len() + 1..login.end);
        }
    }
    looks_like_token(name).then_some(word)
}

/// What stands before the `@` of a URL. An SSH user's name is no secret.
fn user_info(text: &str, scheme: &str, start: usize) -> Option<Range<usize>> {
    let end = end_of(text, start, |c| c != '/' && !c.is_whitespace());
    let (user, _) = text[start..end].rsplit_once('@')?;
    (user.contains(':') || !scheme.ends_with("ssh")).then_some(start..start + user.len())
}

/// These headers hold several words, and run to the end of their quotes or line.
fn header_value(text: &str, name: &str, start: usize) -> Range<usize> {
    let name = name.to_ascii_lowercase();
    let several_words = name.ends_with("authorization") || name.ends_with("cookie");
    if several_words && !text[start..].starts_with(['"', '\'', '\\']) {
        start..end_of(text, start, |c| !"\"'\n".contains(c))
    } else {
        value(text, start)
    }
}

/// A quoted string's inside, or else one word.
fn value(text: &str, start: usize) -> Range<usize> {
    for quote in ["\\\"", "\"", "'"] {
        if let Some(inside) = text[start..].strip_prefix(quote) {
            let start = start + quote.len();
            return start..start + inside.find(quote).unwrap_or(inside.len());
        }
    }
    let in_word = |c: char| !c.is_whitespace() && !"\"'&;|".contains(c);
    start..end_of(text, start, in_word)
}

fn is_telling_flag(word: &str) -> bool {
    word.starts_with('-')
        && !word.starts_with("--no-")
        && word.chars().all(is_word_char)
        && is_telling(word)
}

fn is_telling(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default();
    name != "pwd"
        && (TELLING_WORDS.contains(&last_word)
            || TELLING_ENDINGS.iter().any(|end| last_word.ends_with(end)))
}

fn looks_like_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN_LENGTH
        && TOKEN_PREFIXES.iter().any(|start| word.starts_with(start))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Where the run of such characters that begins at `start` ends.
fn end_of(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> usize {
    let length = text[start..].find(|c| !belongs(c));
    length.map_or(text.len(), |length| start + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_by_place_and_by_prefix() {
        for shape in [
            "GITHUB_TOKEN=§ make",
            "export AWS_SECRET_ACCESS_KEY='§'; make",
            "PGPASSWORD=\"§\" psql",
            "login --password § --verbose",
            "login --api-key=§",
            "npm config set //a.test/:_authToken=§",
            "git clone https://§@a.test/r.git",
            "curl 'https://a.test/?page=2&access_token=§&x=1'",
            "curl -H 'Authorization: §' a.test",
            "curl -H \"X-Api-Key: §\" a.test",
            "curl -u me:§ a.test",
            r#"curl -d '{"password": "§", "user": "me"}'"#,
            r#"curl -d "{\"secret\":\"§\"}""#,
        ] {
            let clean = shape.replace('§', MARK);
            assert_eq!(redact(&shape.replace('§', "hunter2")), clean);
            assert_eq!(redact(&clean), clean);
        }
        let token = format!("ghp_{}", "a1".repeat(18));
        assert_eq!(redact(&format!("echo {token}")), "echo [redacted]");
        assert_eq!(
            redact("Authorization: Basic bWU6"),
            "Authorization: [redacted]"
        );
        assert_eq!(redact("db://me:p@ss@a.test/"), "db://[redacted]@a.test/");
    }

    #[test]
    fn ordinary_commands_are_unchanged() {
        for line in [
            "make -j2 CC=gcc PWD=/w bypass=1",
            "git push -u origin main",
            "git clone ssh://git@a.test/r.git",
            "docker login --password-stdin a.test",
            "cargo test token::parses -- --nocapture",
            "npm install https://a.test/@scope/naïve",
            "npm_config_update_notifier=false npm test",
        ] {
            assert_eq!(redact(line), line);
        }
    }

    #[test]
    fn an_argument_is_redacted_whole_and_quoted_where_needed() {
        assert_eq!(
            command_line(&["db", "--password", "a b", "--token=c d", "it's", ""]),
            r"db --password [redacted] --token=[redacted] 'it'\''s' ''"
        );
        let line = command_line(&["sh", "-c", "TOKEN='two words' make"]);
        assert!(!redact(&line).contains("words"));
    }
}
