//! Has a confined worker bring a source, and writes what that sends into the store.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_audit::{Event, Kind};
use cordon_plugins::source::Source;
use cordon_plugins::store::{self, Index, Inventory};
use cordon_policy::{Decision, Effect, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::Exit;
use cordon_sandbox::Prepared;
use cordon_settings::keys::{ALLOWED_DOMAINS, PRESETS_KEY};
use cordon_settings::{self as settings, Flags, Given, Merged, Places, Value};
use cordon_supervisor::agent::fixed;
use cordon_supervisor::{Context, Outcome, Session, binaries};
use cordon_text::printable;
use sha2::{Digest, Sha256};

use super::worker::Sent;
use crate::flags::{self, PolicyFlags};

const MOST_FILES: usize = 100_000;
const MOST_BYTES: usize = 1 << 30;

/// The store, for as long as one command has it to itself.
pub struct Store {
    pub places: Places,
    pub inventory: Inventory,
    context: Context,
    flags: Flags,
    _lock: File,
}

/// A folder in the store. It goes again unless the index comes to name it.
pub struct Fetched {
    pub name: PathBuf,
    pub path: PathBuf,
    /// Of all its files.
    pub digest: String,
}

impl Store {
    pub fn open(flags: PolicyFlags) -> anyhow::Result<Self> {
        crate::run::become_supervisor()?;
        let (places, flags) = (crate::run::recovered_places()?, flags.into_flags());
        let lock = Index::lock(&places)?;
        // Saving an index that could not be read would lose it.
        Index::load(&places)?;
        let inventory = Inventory::load(&places);
        inventory
            .faults
            .iter()
            .for_each(|fault| say!("{}", printable(fault)));
        let context =
            Context::build(settings::gather(&flags, &places)?, places.clone())?.enforceable()?;
        Ok(Self {
            places,
            inventory,
            context,
            flags,
            _lock: lock,
        })
    }

    pub fn merged(&self) -> &Merged {
        &self.context.settings.merged
    }

    pub fn save(&mut self) -> anyhow::Result<()> {
        self.inventory.own.save(&self.places)
    }

    /// Fails, and logs that, if there is a rule against `what`.
    pub fn admit(&self, what: &str, bar: Option<Rule>) -> anyhow::Result<()> {
        let Some(rule) = bar else { return Ok(()) };
        let message = printable(format!("{what} is ruled out by {rule} ({})", rule.origin));
        let session = Session::open(&self.context, crate::run::notices(false))?;
        session.log.record(Event {
            operation: Some("install".to_owned()),
            detail: Some(what.to_owned()),
            ..Event::new(Kind::Permission, Decision::Deny, rule)
        });
        session.log.finish()?;
        bail!(message)
    }

    /// `is_typed` says that the user has named the source. Only then may it be on this machine or
    /// at a bare address without a rule of its own. `readable` is a folder of the store that it lies in.
    pub fn fetch(
        &self,
        source: &Source,
        is_typed: bool,
        readable: Option<&Path>,
    ) -> anyhow::Result<Fetched> {
        let mut context = self.context_for(source, is_typed)?;
        let [cordon, _] = binaries()?;
        let files = &mut context.policy.files;
        files.add(fixed(Effect::AllowRead, &cordon, "Cordon's binary"));
        let store = store::folder(&self.places);
        if let Some(dir) = readable.filter(|dir| dir.parent() == Some(&store)) {
            files.add(fixed(Effect::AllowRead, dir, "the marketplace"));
        }
        let name = PathBuf::from(cordon_protocol::agent::new_id());
        let path = store.join(&name);
        let argv = [
            cordon.into(),
            "plugin".into(),
            "fetch".into(),
            serde_json::to_string(source)?.into(),
        ];
        let (ours, theirs) = Channel::pair().context("cannot make a socket pair")?;
        let session = Session::open(&context, crate::run::notices(false))?;
        let (outcome, digest) = std::thread::scope(|scope| {
            let receiving = scope.spawn(|| receive(ours, &path));
            let [_, _, errors] = crate::run::stdio();
            let outcome = session.run(
                &context,
                Prepared::default(),
                &argv,
                [theirs.as_fd(), errors, errors],
                None,
            );
            drop(theirs);
            (
                outcome,
                receiving
                    .join()
                    .unwrap_or_else(|_| Err(anyhow!("a thread panicked"))),
            )
        });
        let has_failed = outcome.as_ref().map_or(true, Outcome::is_failure);
        crate::summary::print(&session.log.finish()?, &context, &argv, has_failed);
        let digest = digest.and_then(|digest| match outcome? {
            Outcome::Ended(Exit::Code(0)) => Ok(digest),
            Outcome::Ended(exit) => bail!("the confined worker ended with {}", exit.status()),
            Outcome::NotStarted(error) => Err(error.into()),
            Outcome::Unconfinable(failure) => Err(failure.into()),
        });
        let digest = digest.inspect_err(|_| drop(fs::remove_dir_all(&path)));
        let digest =
            digest.with_context(|| format!("cannot fetch {}", printable(source.to_string())))?;
        Ok(Fetched { name, path, digest })
    }

    /// The policy here, with a read-only workspace and with the source's host. Locks bind that grant.
    fn context_for(&self, source: &Source, is_typed: bool) -> anyhow::Result<Context> {
        let mut flags = self.flags.clone();
        let mut give = |key, value| {
            flags.given.push(Given {
                flag: "cordon plugin",
                key,
                value,
            })
        };
        let one =
            |text: String| flags::list([Value::Text(text)].into_iter()).unwrap_or(Value::Null);
        give("cordon.workspaceWritable", Value::Flag(false));
        let is_public = |host: &url::Host| matches!(host, url::Host::Domain(name) if name.contains('.') && !name.ends_with(".localhost"));
        if let Some((host, port)) = source
            .server()
            .filter(|(host, _)| is_typed || is_public(host))
        {
            give(ALLOWED_DOMAINS, one(format!("{host}:{port}")));
        }
        if matches!(source, Source::Npm { .. }) {
            give(PRESETS_KEY, one("npm".to_owned()));
        }
        Context::load(&flags, self.places.clone())
    }
}

/// The worker has run a stranger's input through git, so what it sends is checked.
fn receive(channel: Channel, dir: &Path) -> anyhow::Result<String> {
    fs::create_dir(dir)?;
    let (mut digest, mut files, mut bytes) = (Sha256::new(), 0, 0);
    while let Some((sent, _)) = channel.receive::<Sent>()? {
        (files, bytes) = (files + 1, bytes + sent.bytes.len());
        ensure!(
            files <= MOST_FILES && bytes <= MOST_BYTES,
            "it has more than {MOST_FILES} files or {} MiB",
            MOST_BYTES >> 20
        );
        let path = cordon_plugins::within(dir, &sent.path)?;
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        let mode = if sent.is_program { 0o700 } else { 0o600 };
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path)?
            .write_all(&sent.bytes)?;
        digest.update(format!("{} {mode} {}\0", sent.path, sent.bytes.len()));
        digest.update(&sent.bytes);
    }
    Ok(hex::encode(digest.finalize()))
}
