//! The files that a search may see.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use cordon_policy::FileRules;
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use serde::{Deserialize, Serialize};

const VERSION_CONTROL: [&str; 4] = [".git", ".hg", ".jj", ".svn"];

#[derive(Serialize, Deserialize)]
pub struct Scope {
    pub start: PathBuf,
    /// Paths beneath this are shown from here.
    pub cwd: PathBuf,
    /// A path that any of these would not let be read is passed over. The sandbox hides its
    /// content, but not its name.
    pub screens: Vec<FileRules>,
}

pub struct Walk {
    /// Follows no links, so that every path it gives is real.
    pub builder: WalkBuilder,
    root: PathBuf,
    scope: Arc<Scope>,
}

impl Scope {
    pub fn walk(self) -> anyhow::Result<Walk> {
        let root = self.start.canonicalize();
        let root = root.with_context(|| format!("cannot search {}", self.start.display()))?;
        let scope = Arc::new(self);
        let (mut builder, screen) = (WalkBuilder::new(&root), Arc::clone(&scope));
        builder
            .hidden(false)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| {
                !VERSION_CONTROL
                    .iter()
                    .any(|name| entry.file_name() == *name)
                    && screen.shows(entry.path())
            });
        Ok(Walk {
            builder,
            root,
            scope,
        })
    }

    fn shows(&self, path: &Path) -> bool {
        self.screens.iter().all(|rules| rules.read(path).allowed)
    }
}

impl Walk {
    /// As ripgrep reads `--glob`.
    pub fn globs<'a>(&self, globs: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Override> {
        let mut builder = OverrideBuilder::new(&self.root);
        for glob in globs {
            builder.add(
                glob.strip_prefix('.')
                    .filter(|rest| rest.starts_with('/'))
                    .unwrap_or(glob),
            )?;
        }
        Ok(builder.build()?)
    }

    /// Whether a link leads to something that a search may see.
    pub fn shows_target(&self, link: &Path) -> bool {
        link.canonicalize()
            .is_ok_and(|target| self.scope.shows(&target))
    }

    pub fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.scope.cwd)
            .unwrap_or(path)
            .display()
            .to_string()
    }
}
