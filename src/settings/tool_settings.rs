//! Files in which a build tool keeps both its settings and its passwords.
//!
//! Maven, Gradle and Yarn do not start if they cannot read theirs, and most people's hold only a
//! mirror or a heap size. So such a file stays readable if it is known to hold nothing else.

use std::path::Path;

use cordon_files::read_regular;

const LARGEST: u64 = 64 << 10;

/// Parts of words, and the `@` that follows a password in a URL.
const SIGNS_OF_A_SECRET: [&str; 9] = [
    "pass",
    "pwd",
    "secret",
    "token",
    "key",
    "auth",
    "credential",
    "@",
    "?",
];

/// The elements of Maven's settings, but for `server`, `proxy` and `properties`.
const MAVEN: &str = "settings localrepository interactivemode offline plugingroups plugingroup \
    servers proxies mirrors mirror mirrorof id name url layout blocked profiles profile activation \
    activebydefault jdk repositories repository pluginrepositories pluginrepository releases \
    snapshots enabled updatepolicy checksumpolicy activeprofiles activeprofile";
/// How the names of Gradle's and Yarn's own plain settings start.
const GRADLE: &str = "org.gradle. kotlin. android.";
const YARN: &str = "enable nodelinker nm compressionlevel cachefolder globalfolder yarnpath \
    npmregistryserver httptimeout httpretry networkconcurrency defaultsemverrangeprefix";

pub fn holds_no_secret(path: &Path) -> bool {
    let is_plain: fn(&str) -> bool = match path.file_name().and_then(|name| name.to_str()) {
        Some("settings.xml") => is_plain_maven,
        Some("gradle.properties") => |text| has_only(text, GRADLE),
        Some(".yarnrc.yml") => |text| has_only(text, YARN),
        _ => return false,
    };
    let Ok(bytes) = read_regular(path, LARGEST) else {
        return false;
    };
    let text = String::from_utf8_lossy(&bytes).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim();
    let declared = text
        .strip_prefix("<?xml")
        .and_then(|rest| rest.split_once("?>"));
    let text = declared.map_or(text, |(_, rest)| rest.trim());
    is_plain(text) && !SIGNS_OF_A_SECRET.iter().any(|sign| text.contains(sign))
}

fn is_plain_maven(text: &str) -> bool {
    let is_known = |tag: &str| {
        let mut name = tag
            .trim_start_matches('/')
            .split(|c: char| !c.is_alphanumeric());
        let name = name.next().unwrap_or_default();
        tag.starts_with("!--") || MAVEN.split_whitespace().any(|known| known == name)
    };
    text.ends_with('>') && text.starts_with("<settings") && text.split('<').skip(1).all(is_known)
}

fn has_only(text: &str, starts: &str) -> bool {
    let is_known = |line: &str| {
        line.is_empty()
            || line.starts_with('#') && !line.contains('=')
            || starts
                .split_whitespace()
                .any(|start| line.starts_with(start))
    };
    text.lines().map(str::trim).all(is_known)
}
