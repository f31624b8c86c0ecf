//! `cordon audit collect`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;

use anyhow::{Context as _, ensure};
use cordon_audit::collector::{Collector, SOCKET, STORE};
use cordon_audit::{Account, Store};
use cordon_text::printable;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{follow, forward, unconfined};

#[derive(clap::Args)]
pub struct Args {
    /// Serve standard input alone, for `--user`
    #[arg(long, hide = true)]
    for_uid: Option<u32>,
    /// Standard input is the socket, from the collector that this one replaces
    #[arg(long = follow::INHERITING_FLAG, hide = true)]
    inheriting: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the collector runs as root: start cordon-audit.service"
    );
    let private = args.for_uid.map(|uid| -> io::Result<_> {
        let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok((stream, Account::of(uid)))
    });
    let private = private.transpose()?;
    let prepared =
        roots_folder(Path::new(STORE), 0o700).and_then(|_| Ok(cordon_settings::machine_audit()?));
    let policy = prepared.inspect_err(|why| {
        if let Some((stream, _)) = &private {
            Collector::turn_away(stream, format!("{why:#}"));
        }
    })?;
    let store = Store::new(STORE);
    let collector = Collector::new(&store, &policy);
    let tell = |trouble: &str| say!("{}", printable(trouble));
    if let Some((stream, account)) = private {
        let serve = || collector.serve(&stream, &account, std::os::unix::process::parent_id());
        forward::during(&store, &policy.forwarding, tell, serve);
        return Ok(());
    }
    // Each session takes three descriptors.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let (listener, _lock) = listen(Path::new(SOCKET), args.inheriting)?;
    say!("collecting from {SOCKET} into {STORE}");
    forward::during(&store, &policy.forwarding, tell, || {
        thread::scope(|scope| {
            scope.spawn(|| follow::follow(&policy, &listener));
            if policy.logs_unconfined {
                scope.spawn(|| unconfined::watch(&store, &policy));
            }
            collector.listen(&listener);
        });
    });
    Ok(())
}

/// The socket, and the lock by which a second collector knows that it is in use.
fn listen(socket: &Path, inheriting: bool) -> anyhow::Result<(UnixListener, File)> {
    let folder = roots_folder(socket.parent().unwrap_or(socket), 0o755)?;
    ensure!(folder.try_lock().is_ok(), "a collector is running already");
    let bind = || -> io::Result<_> {
        if inheriting {
            return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
        }
        folder.set_permissions(Permissions::from_mode(0o755))?;
        let _ = fs::remove_file(socket);
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        Ok(listener)
    };
    let listener = bind().with_context(|| format!("cannot listen on {SOCKET}"))?;
    Ok((listener, folder))
}

/// Makes the folder if need be, and refuses one that others could change.
fn roots_folder(path: &Path, mode: u32) -> anyhow::Result<File> {
    let name = printable(path);
    let made = DirBuilder::new().recursive(true).mode(mode).create(path);
    let folder = made.and_then(|()| File::open(path));
    let folder = folder.with_context(|| format!("cannot create {name}"))?;
    let found = folder.metadata()?;
    ensure!(
        found.uid() == 0 && found.mode() & 0o022 == 0,
        "others than root can change {name} (`chown root {name}; chmod go-w {name}`)"
    );
    Ok(folder)
}
