//! Adds grants to the workspace's `.cordon.toml`, for `cordon init` and `cordon policy learn`.
//!
//! The file is read once. What is shown, what is written and what is trusted are that one text.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, ensure};
use cordon_policy::{Layer, Standing};
use cordon_settings::amend::{Addition, amend};
use cordon_settings::trust::Trust;
use cordon_settings::{self as settings, Document, Flags, Places};
use cordon_supervisor::Context;
use cordon_text::printable;

use crate::trust;

const NAME: &str = ".cordon.toml";
const HEADING: &str = "\
# What commands may do here under Cordon. `cordon policy show` prints the whole policy.
# After you add a grant by hand, run `cordon trust`.
";

/// The file as it is about to be.
pub struct Amendment {
    pub path: PathBuf,
    /// `None` if the file stays as it is.
    text: Option<String>,
    document: Document,
    /// The policy with the file trusted.
    context: Context,
    /// The file had grants before that the user has not approved.
    pub has_unseen_grants: bool,
}

impl Amendment {
    pub fn prepare(additions: &[Addition], places: &Places) -> anyhow::Result<Self> {
        let root = &places.workspace.root;
        let path = root.join(NAME);
        let name = printable(&path);
        ensure!(
            !path.is_symlink(),
            "{name} is a link, and Cordon does not write through one: replace it with a file"
        );
        let mut others = settings::gather(&Flags::default(), places)?;
        others.retain(|other| other.source.path.as_ref() != Some(&path));
        let read = |text: &[u8]| Document::of_project(Layer::Project, root, &path, text, places);
        let trusting = |document: &Document| {
            let mut all = others.clone();
            let mut document = document.clone();
            document.source.standing = Standing::Ordinary;
            all.push(document);
            Context::build(all, places.clone())?.enforceable()
        };

        let old = settings::read_if_present(&path)?;
        let mut has_unseen_grants = false;
        if let Some(old) = &old {
            let old = read(old)?;
            has_unseen_grants = !Trust::load(places)?.covers(&old, places)
                && !trust::grants(&old.source, &trusting(&old)?).is_empty();
        }
        let old = old.map(String::from_utf8).transpose()?;
        let text = amend(old.as_deref().unwrap_or(HEADING), additions)
            .map_err(|why| anyhow!("cannot add to {name}: {why}"))?;
        let document = read(text.as_bytes())?;
        let context = trusting(&document)?;
        trust::check_permitted(&context)?;
        Ok(Self {
            text: (old.as_ref() != Some(&text)).then_some(text),
            path,
            document,
            context,
            has_unseen_grants,
        })
    }

    pub fn changes_the_file(&self) -> bool {
        self.text.is_some()
    }

    /// All that the file would grant, as `cordon trust` shows it.
    pub fn describe(&self) -> anyhow::Result<String> {
        trust::describe(&self.document.source, false, &self.context)
    }

    pub fn grants(&self) -> serde_json::Value {
        let grants = trust::grants(&self.document.source, &self.context);
        let row = |grant: &settings::Setting| {
            serde_json::json!({
                "key": grant.key.name,
                "member": grant.member,
                "value": grant.node.to_json(),
                "line": grant.node.at.line,
                "in_force": grant.status == settings::Status::InForce,
            })
        };
        grants.into_iter().map(row).collect()
    }

    /// Writes the file, and says whether it is trusted now. Grants that were in it before are
    /// trusted only if a person `has_reviewed` them.
    pub fn apply(&self, has_reviewed: bool, places: &Places) -> anyhow::Result<bool> {
        let name = printable(&self.path);
        if let Some(text) = &self.text {
            let old = self.path.metadata().map(|file| file.permissions());
            cordon_files::replace_at(rustix::fs::CWD, &self.path, |file| {
                file.set_permissions(old.unwrap_or(Permissions::from_mode(0o644)))?;
                file.write_all(text.as_bytes())
            })
            .with_context(|| format!("cannot write {name}"))?;
        }
        if self.has_unseen_grants && !has_reviewed {
            say!(
                "{name} is NOT trusted, since it already had grants that you have not approved: \
                 review them with `cordon trust`"
            );
            return Ok(false);
        }
        let mut trust = Trust::load(places)?;
        trust.approve(&self.document, places);
        trust.save(places)?;
        match self.text {
            Some(_) => say!("wrote and trusted {name}"),
            None => say!("{name} is up to date, and trusted"),
        }
        Ok(true)
    }
}
