//! What a project's file asks for, apart from how it is written.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_files::resolve;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::document::{Node, Value};
use crate::key::{Key, Power, Shape};
use crate::validate::is_comment;
use crate::{Document, Findings, keys, older, without_dots};

/// Values are kept as hashes, since one may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The file's path and its real path, from the workspace's root.
    place: String,
    /// Every value that is not known to restrict, unknown keys included.
    grants: BTreeSet<String>,
    restrictions: BTreeSet<String>,
}

impl Terms {
    pub fn of(document: &Document, root: &Path) -> Self {
        let source = &document.source;
        let path = source.path.clone().unwrap_or_default();
        let paths = [resolve(&path), path].map(|path| within(root, &path));
        let mut tree = document.root.clone();
        older::modernise(&mut tree, &source.name, &mut Findings::default());
        let mut reader = Reader {
            root,
            base: &source.base,
            histories: HashMap::new(),
            terms: Self {
                place: digest(paths.iter().map(|path| path.as_os_str().as_bytes())),
                grants: BTreeSet::new(),
                restrictions: BTreeSet::new(),
            },
        };
        reader.table("", &tree);
        reader.terms
    }

    /// Whether `other` allows no more than these. A deny may have been the limit of a grant, so
    /// none may have gone.
    pub fn cover(&self, other: &Self) -> bool {
        self.place == other.place
            && other.grants.is_subset(&self.grants)
            && self.restrictions.is_subset(&other.restrictions)
    }
}

struct Reader<'a> {
    root: &'a Path,
    base: &'a Path,
    /// For each key, a hash of its values so far.
    histories: HashMap<String, String>,
    terms: Terms,
}

impl Reader<'_> {
    fn table(&mut self, table: &str, node: &Node) {
        for member in node.members() {
            let path = match table {
                "" => member.name.clone(),
                _ => format!("{table}.{}", member.name),
            };
            match keys::named(&path) {
                _ if is_comment(&member.name) => {}
                Some(key) => self.value(Some(key), key.shape, &path, &member.node),
                None if keys::is_table(&path) => self.table(&path, &member.node),
                None => self.value(None, Shape::Any, &path, &member.node),
            }
        }
    }

    fn value(&mut self, key: Option<&Key>, shape: Shape, name: &str, node: &Node) {
        match (shape, &node.value) {
            (Shape::List(entry), Value::List(items)) => {
                for item in items {
                    self.value(key, *entry, name, item);
                }
            }
            (Shape::Map(entry), Value::Table(members)) => {
                for member in members {
                    self.value(
                        key,
                        *entry,
                        &format!("{name} {}", member.name),
                        &member.node,
                    );
                }
            }
            _ => self.add(key, name, node),
        }
    }

    fn add(&mut self, key: Option<&Key>, name: &str, node: &Node) {
        let text = node.to_json().to_string();
        let is_list = key.is_some_and(|key| key.adds_up() && !matches!(key.shape, Shape::Set(_)));
        let is_exception = text.contains('!');
        let place = self.place_outside(name, node, &text);
        let parts = [
            name.as_bytes(),
            text.as_bytes(),
            place.as_os_str().as_bytes(),
        ];

        // A repeated value replaces the one before it, and an exception cuts into those before it.
        let history = self.histories.entry(name.to_owned()).or_default();
        let in_order = digest(parts.into_iter().chain([history.as_bytes()]));
        history.clone_from(&in_order);
        let tightens = key.is_some_and(|key| matches!(key.power, Power::Tightens));
        let hash = match is_list && !(tightens && is_exception) {
            true => digest(parts),
            false => in_order,
        };
        let restricts = match key.map(|key| (key.power, key.switch(node))) {
            Some((Power::Tightens, Some(is_on))) => is_on,
            Some((Power::Tightens, None)) => is_list && !is_exception,
            _ => false,
        };
        // A limit or a mode is a grant or a restriction, by what lies beneath it.
        let may_restrict = key.is_some_and(|key| key.restricts_with(node)) && !is_exception;
        if restricts || may_restrict {
            self.terms.restrictions.insert(hash.clone());
        }
        if !restricts {
            self.terms.grants.insert(hash);
        }
    }

    /// A path with `..` in it may mean another place in another worktree.
    fn place_outside(&self, name: &str, node: &Node, text: &str) -> PathBuf {
        if !text
            .split(['/', '(', ')', '"', ' '])
            .any(|part| part == "..")
        {
            return PathBuf::new();
        }
        let is_path = name.starts_with("sandbox.filesystem.") || name.ends_with("Directories");
        match node.text().filter(|_| is_path) {
            Some(path) => within(self.root, &without_dots(&self.base.join(path))),
            None => self.base.to_owned(),
        }
    }
}

fn within(root: &Path, path: &Path) -> PathBuf {
    path.strip_prefix(root).unwrap_or(path).to_owned()
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}
