//! `cordon policy sign`: make the file that `cordon policy pull` installs.
//!
//! `ssh-keygen` signs, so the key may have a passphrase or live in an agent, and Cordon never sees it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context as _, anyhow, ensure};
use cordon_files::read_limited;
use cordon_policy::Layer;
use cordon_settings::document::Syntax;
use cordon_settings::signed::{self, Bundle, Header};
use cordon_settings::{self as settings, Document, MAX_SIZE, Places};
use cordon_text::printable;
use jiff::Timestamp;

#[derive(clap::Args)]
pub struct Args {
    /// The managed policy, in JSON or TOML
    file: PathBuf,
    /// An SSH private key, or the .pub file of a key in your agent
    #[arg(long, short, value_name = "FILE")]
    key: PathBuf,
    /// Machines never go back to a lower version, nor to an earlier signing of the same one
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    version: u64,
    /// Only machines whose cordon.signedPolicy.name is NAME take the policy
    #[arg(long, default_value = signed::DEFAULT_NAME)]
    name: String,
    /// Write the signed policy to FILE, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        signed::is_name(&args.name),
        "--name takes up to 100 letters, digits, dots, dashes and underscores"
    );
    let file = printable(&args.file);
    let policy = File::open(&args.file).and_then(|file| read_limited(file, MAX_SIZE));
    let policy = policy.with_context(|| format!("cannot read {file}"))?;
    check(&args.file, &policy)?;

    let header = Header {
        name: args.name,
        version: args.version,
        signed: Timestamp::now(),
        syntax: Syntax::of(&args.file, &policy),
    };
    let mut bytes = header.with_policy(&policy);
    bytes.extend(signature_of(&bytes, &args.key)?);
    let bundle = Bundle::open(&bytes).map_err(|why| anyhow!("no machine would take it: {why}"))?;
    match &args.output {
        Some(output) => {
            let is_source = output.canonicalize().is_ok_and(|output| {
                let mut sources = [&args.file, &args.key]
                    .into_iter()
                    .flat_map(fs::canonicalize);
                sources.any(|source| source == output)
            });
            let name = printable(output);
            ensure!(
                !is_source,
                "{name} is the policy or the key: choose another output"
            );
            fs::write(output, bytes).with_context(|| format!("cannot write {name}"))?;
        }
        None => std::io::stdout().write_all(&bytes)?,
    }
    let (name, version, signer) = (header.name, header.version, bundle.fingerprint());
    say!("signed {file} as \"{name}\", version {version}, with {signer}");
    Ok(ExitCode::SUCCESS)
}

/// A policy that would stop every start is not signed.
fn check(path: &Path, policy: &[u8]) -> anyhow::Result<()> {
    let places = Places::nowhere();
    let document = Document::from_file(Layer::Managed, path, policy, &places)?;
    signed::refuse_pins(&document)?;
    let (_, settings) = settings::build(vec![document], &places)?;
    if let Some(error) = settings.first_error() {
        return Err(error.into());
    }
    for finding in settings.findings.in_brief() {
        say!("{finding}");
    }
    Ok(())
}

fn signature_of(message: &[u8], key: &Path) -> anyhow::Result<Vec<u8>> {
    let mut keygen = Command::new("ssh-keygen")
        .args(["-q", "-Y", "sign", "-n", signed::NAMESPACE, "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run ssh-keygen, which comes with OpenSSH 8.1 or later")?;
    // It reads all before it writes. If it gives up sooner, its own words say why.
    let written = keygen
        .stdin
        .take()
        .map(|mut input| input.write_all(message));
    let output = keygen.wait_with_output()?;
    ensure!(
        output.status.success(),
        "ssh-keygen could not sign with {}",
        printable(key)
    );
    written.transpose()?;
    Ok(output.stdout)
}
