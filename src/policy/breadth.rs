//! Which path is worth granting: one that lasts from run to run, and holds one program's files.

use std::path::Path;

/// Folders that many programs share. A relative path starts at home.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "/var/cache", "/var/lib", "/var/log", "/var/tmp", "/private/tmp", "/private/var",
    "/usr/local/share", "/usr/share",
    ".cache", ".config", ".local/share", ".local/state", "Desktop", "Documents", "Downloads",
    "Library/Application Support", "Library/Caches",
];

/// Whether `path` is, or holds, the home folder or another that many programs share.
pub fn is_shared(home: &Path, path: &Path) -> bool {
    let mut shared = SHARED.iter().map(|name| home.join(name));
    path.components().count() <= 2 || shared.any(|dir| dir.starts_with(path))
}

/// Whether the next run will use another such name, so that only the folder is of use.
pub fn looks_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let words: Vec<_> = name.split(['.', '_', '-']).collect();
    let is_marked = name.starts_with("tmp") && name.len() > 6
        || name.contains(".tmp")
        || name.starts_with("sed") && name.len() == 9 && !is_word(&name)
        || words.len() > 2 && words[..words.len() - 1].contains(&"tmp");
    let is_hex = |word: &&str| {
        word.len() >= 8
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && word.contains(char::is_alphabetic)
    };
    let ends_in_a_pid = name
        .rsplit_once('.')
        .is_some_and(|(_, end)| end.len() >= 3 && end.bytes().all(|byte| byte.is_ascii_digit()));
    // `mkstemp` ends a name in six random letters and digits.
    let is_random = name.as_bytes().last_chunk::<6>().is_some_and(|end| {
        let capitals = end[1..].iter().filter(|byte| byte.is_ascii_uppercase());
        let is_mixed = |pair: &[u8]| pair[0].is_ascii_digit() && pair[1].is_ascii_lowercase();
        end.iter().all(u8::is_ascii_alphanumeric)
            && end.iter().any(u8::is_ascii_lowercase)
            && capitals.count() + usize::from(end.windows(2).any(is_mixed)) >= 2
    });
    let ends_in_no_word = words.len() > 1
        && words
            .last()
            .is_some_and(|end| (6..=12).contains(&end.len()) && !is_word(end));
    is_marked || is_random || ends_in_no_word || ends_in_a_pid || words.iter().any(is_hex)
}

/// Letters as people write them, and then perhaps a number.
fn is_word(text: &str) -> bool {
    let letters = text.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_all = |test: fn(char) -> bool, skipped| letters.chars().skip(skipped).all(test);
    !text.chars().all(|c| c.is_ascii_alphanumeric())
        || is_all(char::is_lowercase, 1)
        || is_all(char::is_uppercase, 0)
}

/// Whether the file is written on the way to changing another beside it.
pub fn is_companion(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let endings = [".lock", ".lck", ".part", ".swp", "-journal", "-wal", "-shm"];
    endings.iter().any(|ending| name.ends_with(ending))
}

/// Whether `path`, which a rule hides, is a private key or a folder of them.
pub fn is_private_key(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_in = |folder: &str| path.iter().any(|part| part == folder);
    let is_public = [".pub", ".conf", ".kbx"].iter().any(|e| name.ends_with(e))
        || [
            "known_hosts",
            "config",
            "allowed_signers",
            "authorized_keys",
        ]
        .iter()
        .any(|start| name.starts_with(start))
        || is_in("config.d");
    let is_named_so = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"]
        .iter()
        .any(|start| name.starts_with(start));
    !is_public && (is_in(".ssh") || is_in(".gnupg") || is_named_so)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_name_is_told_from_one_that_a_person_chose() {
        let temporary = "_tmp_2_89f5c0de a.tmp91 tmp.k3j2h1aaaa tmpab12cd out.x7k2p9 out.aBcdef \
                         sedA1b2c3 state.48213 3f2a9c1e-77aa fileXyZ12a";
        for name in temporary.split(' ') {
            assert!(looks_temporary(Path::new(name)), "{name}");
        }
        let lasting = "notes.txt README.md report-2026 data.sqlite3 sedimenta tmp Makefile \
                       build-output app.Config a.SHA256 20260101.log";
        for name in lasting.split(' ') {
            assert!(!looks_temporary(Path::new(name)), "{name}");
        }
    }
}
