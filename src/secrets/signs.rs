//! What marks a name, a value or a comment as secret.

/// A name that has one of these anywhere is a secret's.
const PARTS: &str = "password passwd passphrase secret token credential apikey accesskey \
    privatekey storepass keypass";
/// And so is one that has one of these as a word.
const WORDS: &str = "pass pwd psw pw pat key creds authorization ident otp jwt dsn cookie pin \
    sig signature";
/// Unless it ends in a word that says where the secret is, or whose.
const PLAIN_ENDS: &str = "file path dir home provider providers alias type url index id name \
    user username login email version encoding host port protocol protocols region abi abis \
    architectures";
/// A string of this length, with letters and digits, was made by a program.
const RANDOM_LENGTH: usize = 20;

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// In lower case. `npmAuthToken` and `NPM_AUTH_TOKEN` have the same.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

fn tells_of_a_secret(words: &[String]) -> bool {
    let whole = words.concat();
    PARTS.split_whitespace().any(|part| whole.contains(part))
        || words.iter().any(|word| is_among(word, WORDS))
}

pub fn names_a_plain_thing(name: &str) -> bool {
    words(name)
        .pop()
        .is_some_and(|end| is_among(&end, PLAIN_ENDS))
}

pub fn names_a_secret(name: &str) -> bool {
    let words = words(name);
    let is_login = words.last().is_some_and(|end| end == "auth");
    // A webhook's address is its password.
    words.concat().contains("webhook")
        || (is_login || tells_of_a_secret(&words)) && !names_a_plain_thing(name)
}

pub fn names_a_proxy(name: &str) -> bool {
    let end = name.rsplit('.').next().unwrap_or(name);
    let proxies = "proxy httpproxy httpsproxy noproxy proxies proxyhost proxyport proxyuser \
        proxypassword socksproxyhost socksproxyport";
    is_among(&words(end).concat(), proxies)
}

pub fn is_a_switch(value: &str) -> bool {
    is_among(&value.to_ascii_lowercase(), "true false yes no on off 0 1")
}

fn has_letters_and_digits(value: &str) -> bool {
    value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic)
}

pub fn looks_random(word: &str) -> bool {
    let is_in_tokens = |c: char| c.is_ascii_alphanumeric() || "_-+=".contains(c);
    let longest_part = word.split('-').map(str::len).max().unwrap_or(0);
    // A target such as `x86_64-unknown-linux-gnu` is made of short words, and a UUID is not.
    word.len() >= RANDOM_LENGTH
        && longest_part >= 12
        && word.chars().all(is_in_tokens)
        && has_letters_and_digits(word)
        && !is_made_of_words(word)
}

/// As `sqlite3_binary_host` and `armv7a-linux-androideabi21-clang` are.
fn is_made_of_words(text: &str) -> bool {
    let is_a_word = |part: &str| {
        let digits = part.trim_matches(char::is_alphabetic);
        part.len() <= 14 && digits.len() <= 2
    };
    let parts = text.split(['-', '_']);
    let has_one_case = !text.contains(char::is_lowercase) || !text.contains(char::is_uppercase);
    has_one_case && parts.clone().count() > 2 && parts.into_iter().all(is_a_word)
}

/// A commit's or a file's hash looks random, and is public.
pub fn names_a_hash(name: &str) -> bool {
    is_among(name, "rev branch tag checksum")
}

/// For Gradle's and Maven's properties, whose names each build chooses for itself.
pub fn may_be_a_password(name: &str, value: &str) -> bool {
    let tools = ["org.gradle.", "kotlin.", "android.", "maven.", "project."];
    let is_a_path_or_option = value.starts_with(['/', '~', '-', '$']) || value.contains("://");
    let is_a_version = value.contains('.') && value.starts_with(|c: char| c.is_ascii_digit());
    let is_known = tools.iter().any(|tool| name.starts_with(tool)) || names_a_plain_thing(name);
    has_letters_and_digits(value)
        && !(is_known || is_a_path_or_option || is_a_version || value.contains(' '))
}

/// People leave old logins in comments.
pub fn may_hold_a_secret(comment: &str) -> bool {
    let mut pieces = comment.split(|c: char| c.is_whitespace() || "=:\"'<>#;".contains(c));
    comment.contains('@')
        || comment.contains("_auth")
        || tells_of_a_secret(&words(comment))
        || pieces.any(looks_random)
}
