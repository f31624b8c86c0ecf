//! Finds the registries that package managers have been pointed at.
//!
//! Only a URL's host and port are taken, so no login or token in these files goes any further.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_files::read_regular;
use cordon_policy::network::{Host, wildcard};
use cordon_settings::Places;

use super::toolchains::{is_named, marker_of};

/// Lock files grow to several megabytes.
const LARGEST_FILE: u64 = 32 << 20;

pub struct Registry {
    pub host: Host,
    pub port: u16,
    /// The file or variable that names it.
    pub origin: String,
}

/// Where in a file the addresses of registries stand.
#[derive(Clone, Copy)]
enum Syntax {
    /// On lines that have one of these words before the URL, and on lines that continue those.
    Lines(&'static [&'static str]),
    /// In TOML, at any depth beneath these keys.
    Toml(&'static [&'static str]),
    /// In XML, in the `url` of these elements.
    Xml(&'static [&'static str]),
    /// In Gradle's `repositories { … }`.
    Gradle,
}

use Syntax::{Gradle, Lines, Toml, Xml};

const NPM: Syntax = Lines(&["registry"]);
const PIP: Syntax = Lines(&["index-url", "index_url", "find-links", "-i ", "-f "]);
const UV: Syntax = Toml(&["index", "index-url", "extra-index-url", "pip"]);
const CARGO: Syntax = Toml(&["registries", "source"]);
const BUN: Syntax = Toml(&["install"]);
const MAVEN: Syntax = Xml(&["mirror", "repository", "pluginRepository"]);

#[rustfmt::skip]
const PROJECT_FILES: &[(&str, Syntax)] = &[
    (".npmrc", NPM), (".yarnrc", NPM), (".yarnrc.yml", NPM), ("bunfig.toml", BUN),
    ("requirements*.txt", PIP), ("pip.conf", PIP), ("uv.toml", UV), ("Pipfile", Toml(&["source"])),
    ("pyproject.toml", Toml(&[
        "tool.uv.index", "tool.uv.index-url", "tool.uv.extra-index-url", "tool.uv.sources",
        "tool.uv.pip", "tool.poetry.source", "tool.pdm.source",
    ])),
    (".cargo/config.toml", CARGO), (".cargo/config", CARGO),
    ("pom.xml", MAVEN), (".mvn/settings.xml", MAVEN),
    ("*.gradle", Gradle), ("*.gradle.kts", Gradle),
    ("*-wrapper.properties", Lines(&["distributionurl", "wrapperurl"])),
    (".pre-commit-config.yaml", Lines(&["repo:"])),
    ("Gemfile", Lines(&["source"])),
    ("package-lock.json", Lines(&["\"resolved\""])),
    ("yarn.lock", Lines(&["resolved "])),
    ("pnpm-lock.yaml", Lines(&["tarball:"])),
    ("Cargo.lock", Lines(&["\"git+", "\"sparse+"])),
    ("uv.lock", Lines(&["registry =", "git =", "url ="])),
];

/// With the toolchains that read each. A relative path starts at home.
#[rustfmt::skip]
const USER_FILES: &[(&str, &str, Syntax)] = &[
    ("npm deno", ".npmrc", NPM), ("npm", ".yarnrc", NPM), ("npm", ".yarnrc.yml", NPM),
    ("npm", ".config/pnpm/rc", NPM), ("npm", ".bunfig.toml", BUN),
    ("pip", ".config/pip/pip.conf", PIP), ("pip", ".pip/pip.conf", PIP),
    ("pip", "Library/Application Support/pip/pip.conf", PIP), ("pip", "/etc/pip.conf", PIP),
    ("pip", ".config/uv/uv.toml", UV), ("pip", "/etc/uv/uv.toml", UV),
    ("cargo", ".cargo/config.toml", CARGO), ("cargo", ".cargo/config", CARGO),
    ("go", ".config/go/env", Lines(&["goproxy", "gosumdb"])),
    ("maven", ".m2/settings.xml", MAVEN),
    ("gradle", ".gradle/init.gradle", Gradle), ("gradle", ".gradle/init.gradle.kts", Gradle),
];

/// Variables that name another such file.
const FILE_VARIABLES: &[(&str, &str, Syntax)] = &[
    ("npm", "NPM_CONFIG_USERCONFIG", NPM),
    ("pip", "PIP_CONFIG_FILE", PIP),
    ("pip", "UV_CONFIG_FILE", UV),
];

/// Variables that hold URLs, in any letter case.
#[rustfmt::skip]
const VARIABLES: &[(&str, &[&str])] = &[
    ("npm deno", &["NPM_CONFIG_*REGISTRY", "YARN_*REGISTRY*", "COREPACK_NPM_REGISTRY", "BUN_CONFIG_REGISTRY"]),
    ("deno", &["JSR_URL"]),
    ("pip", &["PIP_*INDEX_URL", "PIP_FIND_LINKS", "UV_*INDEX_URL", "UV_INDEX", "UV_DEFAULT_INDEX"]),
    ("cargo", &["CARGO_REGISTRIES_*_INDEX"]),
    ("go", &["GOPROXY", "GOSUMDB"]),
];

/// `files` are the project's, from `root`.
pub fn of_project(root: &Path, files: &[PathBuf]) -> Vec<Registry> {
    let mut found = Vec::new();
    for (pattern, syntax) in PROJECT_FILES {
        for file in files.iter().filter(|file| is_named(file, pattern)) {
            let origin = file.display().to_string();
            found.extend(in_file(&root.join(file), *syntax, &origin));
        }
    }
    found
}

/// Those of the toolchains that the project with these `files` uses.
pub fn of_user(places: &Places, files: &[PathBuf]) -> Vec<Registry> {
    let is_used = |names: &str| {
        names
            .split(' ')
            .any(|name| marker_of(name, files).is_some())
    };
    let mut found = Vec::new();
    for (_, name, syntax) in USER_FILES.iter().filter(|row| is_used(row.0)) {
        let mut moved = places.moved.iter();
        let moved =
            moved.find_map(|(usual, to)| Some(to.join(Path::new(name).strip_prefix(usual).ok()?)));
        let path = moved.unwrap_or_else(|| places.home.join(name));
        let origin = Path::new("~").join(name).display().to_string();
        found.extend(in_file(&path, *syntax, &origin));
    }
    for (name, value) in &places.env {
        let upper = name.to_string_lossy().to_ascii_uppercase();
        let origin = format!("${}", OsStr::display(name));
        let names_urls = |(toolchains, patterns): &(&str, &[&str])| {
            patterns.iter().any(|pattern| wildcard(pattern, &upper)) && is_used(toolchains)
        };
        if VARIABLES.iter().any(names_urls) {
            found.extend(in_text(&value.to_string_lossy(), &origin));
        }
        let mut files = FILE_VARIABLES.iter();
        if let Some((.., syntax)) = files.find(|row| row.1 == upper && is_used(row.0)) {
            found.extend(in_file(value.as_ref(), *syntax, &origin));
        }
    }
    found
}

/// A file that cannot be read or parsed names no registry: its own tool will say what is wrong.
fn in_file(path: &Path, syntax: Syntax, origin: &str) -> Vec<Registry> {
    let bytes = read_regular(path, LARGEST_FILE).unwrap_or_default();
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let parts = match syntax {
        Lines(words) => lines(&text, words),
        Toml(keys) => toml_values(&text, keys),
        Xml(elements) => xml_urls(&text, elements),
        Gradle => gradle_repositories(&text),
    };
    let mut found: Vec<_> = parts.iter().flat_map(|it| in_text(it, origin)).collect();
    found.dedup_by(|one, other| (&one.host, one.port) == (&other.host, other.port));
    found
}

fn in_text(text: &str, origin: &str) -> Vec<Registry> {
    // Java's property files put a backslash before a colon.
    let text = text.replace("\\:", ":");
    let words = text.split(|c: char| c.is_whitespace() || "\"'<>(),|".contains(c));
    let registry = |word: &str| {
        let start = word.to_ascii_lowercase().find("http")?;
        let url = url::Url::parse(&word[start..]).ok()?;
        Some(Registry {
            host: url.host_str()?.parse().ok()?,
            port: url.port_or_known_default()?,
            origin: origin.to_owned(),
        })
    };
    let urls = words.filter(|word| word.contains("://"));
    urls.filter_map(registry).collect()
}

fn lines(text: &str, words: &[&str]) -> Vec<String> {
    let (mut found, mut is_meant) = (Vec::new(), false);
    for line in text.lines().map(str::trim) {
        let line = line.split(" #").next().unwrap_or(line);
        if line.starts_with(['#', ';']) || line.starts_with("//") {
            continue;
        }
        let lower = line.to_ascii_lowercase();
        let before = lower.split("http").next().unwrap_or_default();
        if !before.is_empty() {
            is_meant = words.iter().any(|word| before.contains(word));
        }
        found.extend(is_meant.then(|| line.to_owned()));
    }
    found
}

fn toml_values(text: &str, keys: &[&str]) -> Vec<String> {
    let root = toml::Value::Table(text.parse().unwrap_or_default());
    let named = |key: &&str| key.split('.').try_fold(&root, |at, name| at.get(name));
    let mut waiting: Vec<_> = keys.iter().rev().filter_map(named).collect();
    let mut found = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            toml::Value::String(text) => found.push(text.clone()),
            toml::Value::Array(items) => waiting.extend(items.iter().rev()),
            toml::Value::Table(members) => {
                let fetching = members.iter().filter(|(name, _)| *name != "publish-url");
                waiting.extend(fetching.map(|(_, value)| value));
            }
            _ => {}
        }
    }
    found
}

fn xml_urls(text: &str, elements: &[&str]) -> Vec<String> {
    let text = without(text, "<!--", "-->");
    // That is where the project is uploaded to.
    let text = without(
        &text,
        "<distributionManagement>",
        "</distributionManagement>",
    );
    let bodies = elements.iter().flat_map(|name| contents(&text, name));
    let urls = bodies.flat_map(|body| contents(body, "url"));
    urls.map(str::to_owned).collect()
}

fn contents<'a>(xml: &'a str, element: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{element}>"), format!("</{element}>"));
    let starts = xml.split(open.as_str()).skip(1);
    let bodies = starts.filter_map(|rest| Some(rest.split_once(close.as_str())?.0));
    bodies.collect()
}

fn without(text: &str, open: &str, close: &str) -> String {
    let mut parts = text.split(open);
    let first = parts.next();
    let rest = parts.filter_map(|part| Some(part.split_once(close)?.1));
    first.into_iter().chain(rest).collect()
}

fn gradle_repositories(text: &str) -> Vec<String> {
    // Each open block, by whether it lists repositories and whether it is for uploads.
    let mut blocks: Vec<(bool, bool)> = Vec::new();
    let mut found = Vec::new();
    let code = text.lines().filter(|line| {
        let line = line.trim_start();
        !line.starts_with("//") && !line.starts_with("/*") && !line.starts_with('*')
    });
    for part in code.flat_map(|line| line.split_inclusive(['{', '}'])) {
        let (lists, uploads) = blocks.last().copied().unwrap_or_default();
        if lists && !uploads {
            let google = part.contains("google()").then_some("https://dl.google.com");
            found.push(google.unwrap_or(part).to_owned());
        }
        if part.ends_with('{') {
            let (is_list, is_upload) = (part.contains("repositories"), part.contains("publishing"));
            blocks.push((lists || is_list, uploads || is_upload));
        } else if part.ends_with('}') {
            blocks.pop();
        }
    }
    found
}
