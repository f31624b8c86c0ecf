//! Finds and reads the files and flags of every layer.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_files::{read_limited, read_regular, resolve};
use cordon_policy::{Layer, Standing};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::document::{self, Member, Node, Position, Syntax, Value};
use super::finding::{Error, Place};
use super::places::Places;
use super::{Flags, Given, embedded, older};

/// The largest settings file, in bytes.
pub const MAX_SIZE: u64 = 4 << 20;

/// A file, an embedded policy or a flag.
#[derive(Debug, Clone)]
pub struct Source {
    pub layer: Layer,
    /// The file's path, or what stands for it in messages.
    pub name: String,
    pub path: Option<PathBuf>,
    pub standing: Standing,
    /// For a project's file, a hash of its place and its bytes.
    pub fingerprint: Option<String>,
    /// Where relative paths start in `sandbox.filesystem`.
    pub base: PathBuf,
    /// Where `/x` starts in a permission rule.
    pub rule_base: PathBuf,
    /// Tells this source's lists from all others'.
    pub number: u32,
    /// It is JSON, so Claude Code may read it too and have keys of its own there.
    pub is_shared: bool,
    /// For the signed policy, its name and version.
    pub signed: Option<(String, u64)>,
    /// For the signed policy, what to tell its users once it is near its end.
    pub warning: Option<String>,
    pub reach: Reach,
}

/// What `cordon.scope` and `cordon.reportOnly` make of a file, here and now.
#[derive(Debug, Clone, Default)]
pub struct Reach {
    pub is_scoped: bool,
    pub is_report_only: bool,
    pub expires: Option<Timestamp>,
    /// Why the file does not count, if it does not.
    pub left_out: Option<&'static str>,
}

impl Reach {
    pub fn is_enforced(&self) -> bool {
        self.left_out.is_none() && !self.is_report_only
    }

    pub fn is_on_trial(&self) -> bool {
        self.left_out.is_none() && self.is_report_only
    }
}

impl Source {
    pub fn place(&self, at: Position) -> Place {
        let file = self.name.clone();
        Place { file, at }
    }

    pub fn is_project(&self) -> bool {
        matches!(self.layer, Layer::Project | Layer::Local)
    }
}

/// A source with its content.
#[derive(Debug, Clone)]
pub struct Document {
    pub source: Source,
    pub root: Node,
}

impl Document {
    /// Settings that stand in no file, with paths that start at the workspace.
    pub fn from_text(
        layer: Layer,
        name: &str,
        text: &[u8],
        syntax: Syntax,
        places: &Places,
    ) -> Result<Self, Error> {
        let source = new_source(layer, name, &places.workspace.root);
        let root = document::parse(text, syntax);
        let mut root = root.map_err(|(at, message)| Error::new(source.place(at), message))?;
        let mut source = source;
        source.is_shared = syntax == Syntax::Json;
        if layer == Layer::Flag && older::is_sandbox_runtime(&root) {
            older::from_sandbox_runtime(&mut root);
            source.base = places.cwd.clone();
        }
        Ok(Self { source, root })
    }

    pub fn from_file(
        layer: Layer,
        path: &Path,
        bytes: &[u8],
        places: &Places,
    ) -> Result<Self, Error> {
        let (name, syntax) = (path.to_string_lossy(), Syntax::of(path, bytes));
        let mut document = Self::from_text(layer, &name, bytes, syntax, places)?;
        document.source.path = Some(path.to_owned());
        if matches!(layer, Layer::User | Layer::Flag) {
            document.source.rule_base = path.parent().unwrap_or(path).to_owned();
        }
        Ok(document)
    }

    /// A project's file in the folder `dir`, untrusted.
    pub fn of_project(
        layer: Layer,
        dir: &Path,
        path: &Path,
        bytes: &[u8],
        places: &Places,
    ) -> Result<Self, Error> {
        let mut document = Self::from_file(layer, path, bytes, places)?;
        let source = &mut document.source;
        source.fingerprint = Some(fingerprint(path, bytes));
        source.base = dir.to_owned();
        source.rule_base = dir.to_owned();
        Ok(document)
    }

    /// A file that the user named, which may be a pipe.
    pub fn named(layer: Layer, path: &Path, places: &Places) -> Result<Self, Error> {
        let path: PathBuf = places.cwd.join(path).components().collect();
        let bytes = File::open(&path).and_then(|file| read_limited(file, MAX_SIZE));
        let bytes = bytes.map_err(|cause| unreadable(&path, &cause))?;
        Self::from_file(layer, &path, &bytes, places)
    }
}

fn new_source(layer: Layer, name: &str, base: &Path) -> Source {
    Source {
        layer,
        name: name.to_owned(),
        path: None,
        standing: match layer {
            Layer::Project | Layer::Local => Standing::Untrusted,
            Layer::Managed => Standing::Managed,
            _ => Standing::Ordinary,
        },
        fingerprint: None,
        base: base.to_owned(),
        rule_base: base.to_owned(),
        number: 0,
        is_shared: false,
        signed: None,
        warning: None,
        reach: Reach::default(),
    }
}

pub fn unreadable(path: &Path, cause: &io::Error) -> Error {
    let place = Place::whole(path.to_string_lossy());
    if cause.kind() == ErrorKind::NotFound && path.is_symlink() {
        let message = format!(
            "cannot read these settings: this is a link to {}, which does not exist. Restore \
             that file, or remove the link",
            resolve(path).display()
        );
        return Error::new(place, message);
    }
    Error::new(place, format!("cannot read these settings: {cause}"))
}

/// A link that leads nowhere is an error: the denies that it led to would be lost in silence.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    if let Err(cause) = fs::symlink_metadata(path)
        && matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
    {
        return Ok(None);
    }
    let bytes = read_regular(path, MAX_SIZE);
    bytes.map(Some).map_err(|cause| unreadable(path, &cause))
}

pub fn default(places: &Places) -> Result<Document, Error> {
    let text = embedded::DEFAULT.as_bytes();
    let name = "built-in default.toml";
    Document::from_text(Layer::Default, name, text, Syntax::Toml, places)
}

pub fn user(places: &Places) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for path in places.user_files() {
        if let Some(bytes) = read_if_present(&path)? {
            let mut document = Document::from_file(Layer::User, &path, &bytes, places)?;
            if path.starts_with(&places.claude_dir) {
                document.source.base = places.claude_dir.clone();
            }
            documents.push(document);
        }
    }
    Ok(documents)
}

/// The project and local layers, untrusted.
pub fn project(places: &Places) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for (layer, dir, path) in places.project_files() {
        if let Some(bytes) = read_if_present(&path)? {
            documents.push(Document::of_project(layer, dir, &path, &bytes, places)?);
        }
    }
    Ok(documents)
}

/// Covers the path, the real path and the content.
fn fingerprint(path: &Path, content: &[u8]) -> String {
    let mut hash = Sha256::new();
    for path in [path, &resolve(path)] {
        hash.update(path.as_os_str().as_bytes());
        hash.update([0]);
    }
    hash.update(content);
    hex::encode(hash.finalize())
}

/// `--policy`, then `--settings`, then the flags that set one key each.
pub fn flags(flags: &Flags, places: &Places) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for policy in &flags.policies {
        documents.extend(named_policy(policy, places)?);
    }
    for settings in &flags.settings {
        let text = settings.as_bytes();
        documents.push(match text.trim_ascii_start().first() {
            Some(b'{') => {
                Document::from_text(Layer::Flag, "--settings", text, Syntax::Json, places)?
            }
            _ => Document::named(Layer::Flag, Path::new(settings), places)?,
        });
    }
    documents.extend(flags.given.iter().map(|given| from_flag(given, places)));
    Ok(documents)
}

/// An embedded name always means the embedded policy, so that no file in a repository can pose as it.
fn named_policy(policy: &OsStr, places: &Places) -> Result<Option<Document>, Error> {
    let name = policy.to_string_lossy();
    if name == "default" {
        return Ok(None);
    }
    if let Some(text) = embedded::named(&name) {
        let (name, text) = (format!("built-in {name}.toml"), text.as_bytes());
        return Document::from_text(Layer::Flag, &name, text, Syntax::Toml, places).map(Some);
    }
    if !name.contains(['/', '.']) {
        let names = embedded::names().collect::<Vec<_>>().join(", ");
        let message = format!("no policy is named \"{name}\": choose from {names}, or give a path");
        return Err(Error::new(Place::whole("--policy"), message));
    }
    Document::named(Layer::Flag, Path::new(policy), places).map(Some)
}

fn from_flag(given: &Given, places: &Places) -> Document {
    let at = Position::default();
    let node = |value| Node { value, at };
    let member = Member {
        name: given.key.to_owned(),
        at,
        node: node(given.value.clone()),
    };
    Document {
        source: new_source(Layer::Flag, given.flag, &places.cwd),
        root: node(Value::Table(vec![member])),
    }
}
