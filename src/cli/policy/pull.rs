//! `cordon policy pull`: fetch the signed policy, and install it if it passes every check.
//!
//! The installed policy takes no part but to bar older ones, so one that has expired or is damaged
//! cannot block its replacement. It is replaced by one rename, after all checks.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::Bytes;
use cordon_audit::Log;
use cordon_files::{read_regular, replace_at};
use cordon_gateway::{self as gateway, Rules};
use cordon_policy::network::NetworkPolicy;
use cordon_policy::tools::host_and_port;
use cordon_policy::{Decision, Rule};
use cordon_settings::signed::{self, Bundle, MAX_BUNDLE, Pins};
use cordon_settings::{self as settings, Audience, Document, Places};
use cordon_text::{json_line, printable};
use hyper::{Request, StatusCode};
use serde_json::json;
use url::Url;

const DOWNLOAD_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// An HTTPS URL or a file, in place of cordon.signedPolicy.url
    #[arg(value_name = "URL|FILE")]
    source: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let local = settings::managed_files(&Places::nowhere())?;
    let pins = Pins::among(&local)?;
    let pins = pins.context("no key is pinned: set cordon.signedPolicy.keys in a managed file")?;
    let source = args.source.or(pins.url.clone());
    let source = source.context("give a URL or a file, or set cordon.signedPolicy.url")?;
    let target = signed::installed_path();
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root can install {}",
        target.display()
    );

    let dir = target.parent().unwrap_or(&target);
    let _turn = take_turn(dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let scratch = dir.join(".pull");
    let pulled = pull(&source, &pins, local, &scratch);
    let _ = fs::remove_dir_all(scratch);
    let (bundle, is_new) = pulled.context("nothing was changed")?;

    let (header, signer) = (&bundle.header, bundle.fingerprint());
    let (name, version, signed) = (&header.name, header.version, header.signed.to_string());
    if args.json {
        let all = json!({
            "v": 1, "installed": is_new, "name": name, "version": version, "signed": signed,
            "signer": signer,
        });
        super::print(&json_line(all))?;
    } else {
        let what = if is_new { "installed" } else { "up to date:" };
        say!("{what} \"{name}\", version {version}, signed at {signed} with {signer}");
    }
    if let Some(warning) = pins.warning(header) {
        say!("{warning}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Two pulls at once could install the older policy last. Only root can open the lock's file, so
/// no user can hold pulls up.
fn take_turn(dir: &Path) -> std::io::Result<File> {
    if !dir.exists() {
        fs::create_dir(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
    }
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    let lock = options.open(dir.join(".pull.lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Gives the policy, and whether it is new here.
fn pull(
    source: &str,
    pins: &Pins,
    mut documents: Vec<Document>,
    scratch: &Path,
) -> anyhow::Result<(Bundle, bool)> {
    // A URL's query may be a token.
    let name = printable(source.split('?').next().unwrap_or(source));
    fs::create_dir_all(scratch)?;
    let bytes = fetch(source, &documents, scratch);
    let bytes = bytes.with_context(|| format!("cannot get {name}"))?;
    let refused = |why: String| anyhow!("{name} is refused: {why}");
    let bundle = pins.open(&bytes).map_err(refused)?;
    pins.check_age(&bundle.header).map_err(refused)?;

    // One that no longer verifies bars nothing: a stolen key may have signed the highest version.
    let installed = signed::installed().ok().flatten();
    if let Some(old) = installed.and_then(|bytes| pins.open(&bytes).ok()) {
        if old.header == bundle.header && old.has_policy_of(&bundle) {
            return Ok((bundle, false));
        }
        let ((version, signed), new) = (old.header.rank(), bundle.header.rank());
        if new <= (version, signed) {
            return Err(refused(format!(
                "it is version {}, signed at {}, and so not newer than the installed version {version}, signed at {signed}",
                new.0, new.1
            )));
        }
    }

    let places = Places::nowhere();
    documents.push(bundle.document(&name, &places)?);
    // A restriction whose scope cannot be checked on this machine would stop every start.
    for audience in [Audience::everyone(), Audience::default()] {
        let places = Places {
            audience,
            ..Places::nowhere()
        };
        if let Some(error) = settings::build(documents.clone(), &places)?.1.first_error() {
            return Err(error.into());
        }
    }
    install(&bytes).context("cannot install the policy")?;
    Ok((bundle, true))
}

fn fetch(source: &str, local: &[Document], scratch: &Path) -> anyhow::Result<Vec<u8>> {
    let path = match Url::parse(source) {
        _ if !source.contains("://") => Some(source.into()),
        Ok(url) if url.scheme() == "https" => return download(source, local, scratch),
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
        Ok(_) => None,
        Err(error) => bail!("it is not a URL: {error}"),
    };
    let path = path.context("give an https:// URL or a file")?;
    Ok(read_regular(&path, MAX_BUNDLE)?)
}

/// Goes the gateway's way, for its trust in certificates and its use of the company's proxy.
fn download(url: &str, local: &[Document], scratch: &Path) -> anyhow::Result<Vec<u8>> {
    let (host, port) = host_and_port(url).context("the URL has no valid host")?;
    let mut network = NetworkPolicy::default();
    let rule = Rule::built_in("cordon.signedPolicy.url", "the policy's own host");
    network.add(Decision::Allow, host.authority(port).parse()?, rule);
    let here = Places {
        audience: Audience::this_machine(),
        ..Places::nowhere()
    };
    let (managed, _) = settings::build(local.to_vec(), &here)?;
    network.options.upstreams = managed.network.options.upstreams;

    // Under sudo the state folder may be a user's, where root's files would lock that user out.
    let log = Log::create(scratch)?;
    let request = Request::get(url).body(Bytes::new())?;
    let most = MAX_BUNDLE as usize;
    let response = gateway::fetch(
        Rules::new(&network, &crate::environment()),
        &log,
        request,
        most,
        DOWNLOAD_TIME,
    )?;
    match response.status() {
        StatusCode::OK => {}
        status if status.is_redirection() => {
            bail!("the server answers {status}: give the final URL")
        }
        status => bail!("the server answers {status}"),
    }
    ensure!(
        response.body().len() <= most,
        "it is over {most} bytes long"
    );
    Ok(response.into_body())
}

fn install(bytes: &[u8]) -> std::io::Result<File> {
    replace_at(rustix::fs::CWD, signed::installed_path(), |file| {
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(bytes)?;
        file.sync_all()
    })
}
