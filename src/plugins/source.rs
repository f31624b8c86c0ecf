//! Where a marketplace or a plugin comes from, and whether the administrator admits that.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use cordon_policy::Rule;
use cordon_settings::{Merged, Setting};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "lowercase")]
pub enum Source {
    Git {
        url: String,
        /// A branch or a tag.
        r#ref: Option<String>,
        /// The commit, which then decides.
        sha: Option<String>,
        /// A plugin's folder in the repository, or a marketplace's file.
        path: Option<String>,
    },
    /// A marketplace's file on the web.
    Url {
        url: String,
    },
    File {
        path: PathBuf,
    },
    Directory {
        path: PathBuf,
    },
    Npm {
        package: String,
        version: Option<String>,
    },
}

impl Source {
    /// As a user types it: a path, `owner/repo`, or a URL. `#REF` names a branch or tag.
    pub fn typed(text: &str, cwd: &Path) -> anyhow::Result<Self> {
        if let Ok(path) = cwd.join(text).canonicalize() {
            return Ok(match path.is_dir() {
                true => Self::Directory { path },
                false => Self::File { path },
            });
        }
        ensure!(
            !text.starts_with(['.', '/', '~']),
            "there is no file or folder {text}"
        );
        let mark = if text.contains(':') {
            &['#'][..]
        } else {
            &['#', '@']
        };
        let (place, name) = text
            .split_once(mark)
            .map_or((text, None), |(a, b)| (a, Some(b)));
        Self::of_marketplace(&match place {
            _ if place.ends_with(".json") => json!({"source": "url", "url": place}),
            _ if place.contains(':') => json!({"source": "git", "url": place, "ref": name}),
            _ => json!({"source": "github", "repo": place, "ref": name}),
        })
    }

    /// A `source` as Claude Code writes it for a marketplace.
    pub fn of_marketplace(written: &Value) -> anyhow::Result<Self> {
        let path = || {
            written["path"]
                .as_str()
                .context("its source needs a \"path\"")
        };
        Ok(match written["source"].as_str() {
            Some("url") => {
                let url = word(written, "url")?.context("its source needs a \"url\"")?;
                let is_web = |url: Url| ["https", "http"].contains(&url.scheme());
                ensure!(
                    parse(&url).is_some_and(is_web),
                    "\"{url}\" is no file, and no http(s):// URL"
                );
                Self::Url { url }
            }
            Some("file") => Self::File {
                path: path()?.into(),
            },
            Some("directory") => Self::Directory {
                path: path()?.into(),
            },
            _ => Self::of_plugin(written)?,
        })
    }

    /// Likewise for a plugin, where `url` means a git repository.
    pub fn of_plugin(written: &Value) -> anyhow::Result<Self> {
        let needed =
            |name| word(written, name)?.with_context(|| format!("its source needs \"{name}\""));
        let url = match written["source"].as_str().unwrap_or_default() {
            "github" => needed("repo")?,
            "git" | "url" | "git-subdir" => needed("url")?,
            "npm" => {
                ensure!(
                    written["registry"].is_null(),
                    "a source's own \"registry\" is not supported: set it in npm's configuration"
                );
                let (package, version) = (needed("package")?, word(written, "version")?);
                return Ok(Self::Npm { package, version });
            }
            other => bail!("a source of the kind \"{other}\" is not supported"),
        };
        let url = match url.split('/').count() {
            2 if !url.contains(':') => {
                format!("https://github.com/{}.git", url.trim_end_matches(".git"))
            }
            _ => url,
        };
        let is_known = |url: Url| ["https", "http", "ssh", "file"].contains(&url.scheme());
        ensure!(
            parse(&url).is_some_and(is_known),
            "\"{url}\" is no owner/repo, and no https://, ssh:// or file:/// URL"
        );
        Ok(Self::Git {
            url,
            r#ref: word(written, "ref")?,
            sha: word(written, "sha")?,
            path: word(written, "path")?,
        })
    }

    /// The host and port that fetching it connects to.
    pub fn server(&self) -> Option<(url::Host, u16)> {
        let url = self.url()?;
        let host = url::Host::parse(url.host_str()?).ok()?;
        Some((host, url.port_or_known_default().unwrap_or(22)))
    }

    fn url(&self) -> Option<Url> {
        match self {
            Self::Git { url, .. } | Self::Url { url } => parse(url),
            _ => None,
        }
    }

    /// The same for every way of writing one place.
    fn place(&self) -> String {
        match self {
            Self::File { path } | Self::Directory { path } => {
                cordon_files::resolve(path).display().to_string()
            }
            Self::Npm { package, .. } => format!("npm:{package}"),
            Self::Git { .. } | Self::Url { .. } => self.url().map_or(String::new(), |url| {
                let host = url.host_str().unwrap_or_default().trim_end_matches('.');
                let path = url.path().trim_end_matches('/').trim_end_matches(".git");
                format!("{}{path}", host.trim_start_matches("www.")).to_lowercase()
            }),
        }
    }

    /// An entry of a list of allowed sources must have the same `ref` and `path`. One of a list of
    /// blocked sources that has none means them all.
    fn is_named_by(&self, entry: &Value, blocks: bool) -> bool {
        let finds = |member: &str, text: &str| {
            let pattern = entry[member]
                .as_str()
                .and_then(|it| regress::Regex::new(it).ok());
            pattern.map_or(blocks, |pattern| pattern.find(text).is_some())
        };
        match (entry["source"].as_str(), self) {
            (Some("hostPattern"), _) => {
                let server = self.server();
                return server.is_some_and(|(host, _)| finds("hostPattern", &host.to_string()));
            }
            (Some("pathPattern"), Self::File { .. } | Self::Directory { .. }) => {
                return finds("pathPattern", &self.place());
            }
            _ => {}
        }
        let Ok(listed) = Self::of_marketplace(entry) else {
            return false;
        };
        let (theirs, ours) = (listed.place(), self.place());
        let owner = theirs
            .strip_suffix('*')
            .filter(|_| entry["source"] == "github");
        if let Some(owner) = owner.filter(|owner| owner.ends_with('/')) {
            return ours.starts_with(owner);
        }
        let details = |source: &Self| match source {
            Self::Git {
                r#ref, path, sha, ..
            } => [r#ref.clone(), path.clone(), sha.clone()],
            _ => [None, None, None],
        };
        let mut details = details(&listed).into_iter().zip(details(self));
        theirs == ours && details.all(|(theirs, ours)| theirs == ours || blocks && theirs.is_none())
    }

    /// The entry of `blockedMarketplaces` that names it.
    pub fn block(&self, merged: &Merged) -> Option<Rule> {
        let mut entries = merged.list("blockedMarketplaces");
        entries
            .find(|it| self.is_named_by(&it.node.to_json(), true))
            .map(Setting::rule)
    }
}

/// The rule that rules out a marketplace. One whose source is not known is on no list.
pub fn bar(source: Option<&Source>, merged: &Merged) -> Option<Rule> {
    let lists = || {
        merged
            .list("strictKnownMarketplaces")
            .chain(merged.list("allowedMarketplaces"))
    };
    let is_listed = source.is_some_and(|source| {
        let mut entries = lists().flat_map(|list| list.node.items());
        entries.any(|entry| source.is_named_by(&entry.to_json(), false))
    });
    let unlisted = lists().last().filter(|_| !is_listed).map(Setting::rule);
    source.and_then(|source| source.block(merged)).or(unlisted)
}

/// A member that goes onto a command line.
fn word(written: &Value, name: &str) -> anyhow::Result<Option<String>> {
    let text = written[name]
        .as_str()
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let is_bad = text.is_some_and(|it| it.starts_with('-') || it.contains(char::is_control));
    ensure!(
        !is_bad,
        "its source's \"{name}\" cannot be {}",
        written[name]
    );
    Ok(text.map(str::to_owned))
}

/// Also in git's short form, `user@host:path`. Nothing if git or curl would go to another place than
/// the lists are held against: they pass over a `file` URL's host, and take no backslash for a slash.
fn parse(url: &str) -> Option<Url> {
    let is_honest = |url: &Url| url.scheme() != "file" || url.host().is_none();
    match url.contains("://") {
        _ if url.contains('\\') => None,
        true => Url::parse(url).ok().filter(is_honest),
        false => {
            let (host, path) = url.split_once(':').filter(|(host, _)| host.contains('@'))?;
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()
        }
    }
}

/// Without a login that the URL may hold.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.url()) {
            (Self::File { path } | Self::Directory { path }, _) => path.display().fmt(f),
            (_, Some(url)) => write!(
                f,
                "{}://{}",
                url.scheme(),
                &url[url::Position::BeforeHost..url::Position::AfterPath]
            ),
            _ => f.write_str(&self.place()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_a_repository_however_it_is_written() {
        let source = |text| Source::typed(text, Path::new("/nonexistent")).unwrap();
        let entry = json!({"source": "github", "repo": "acme/tools"});
        for text in [
            "acme/tools",
            "https://GitHub.com/Acme/tools.git/",
            "git@github.com:acme/tools.git",
            "https://github.com/x/../acme/tools",
        ] {
            assert!(source(text).is_named_by(&entry, false), "{text}");
        }
        for text in [
            "acme/tools2",
            "acme/tools#other",
            "https://github.com.example/acme/tools",
        ] {
            assert!(!source(text).is_named_by(&entry, false), "{text}");
        }
        assert!(source("acme/tools#other").is_named_by(&entry, true));
        let owner = json!({"source": "github", "repo": "acme/*"});
        assert!(source("acme/any").is_named_by(&owner, false));
        assert!(!source("acme2/any").is_named_by(&owner, false));
        let host = json!({"source": "hostPattern", "hostPattern": "^git\\.example$"});
        assert!(source("git@git.example:a/b").is_named_by(&host, false));
        assert!(!source("acme/tools").is_named_by(&host, false));
    }

    #[test]
    fn a_source_cannot_be_an_option_or_a_program() {
        for url in ["--upload-pack=x", "ext::sh -c x", "ftp://example.com/x"] {
            assert!(
                Source::of_plugin(&json!({"source": "url", "url": url})).is_err(),
                "{url}"
            );
        }
    }
}
