//! `cordon doctor`: tries each backend, then a real denial, and says what becomes of each rule.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context as _;
use cordon_policy::{Backend, Level};
use cordon_protocol::broker::Failure;
use cordon_sandbox::coverage::{self, Enforcement};
use cordon_sandbox::{self as sandbox, Prepared, Role, remedy};
use cordon_supervisor::Context;
use cordon_sys as sys;
use cordon_text::{json_line, printable};
use serde::Serialize;

use super::flags::PolicyFlags;
use super::policy::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that Ubuntu 24.04 and later need, and nothing else
    #[arg(long, exclusive = true)]
    apparmor_profile: bool,
    /// The confined half of the trial: a file to read, a file to make and a port to reach
    #[arg(long, hide = true, exclusive = true, num_args = 3)]
    attempt: Vec<OsString>,
}

#[derive(Serialize)]
struct Report {
    v: u8,
    /// Commands run confined under the current policy.
    ok: bool,
    backends: Vec<Probed>,
    chosen: Option<Backend>,
    /// Why no command would start.
    refusal: Option<String>,
    denials: Vec<Tried>,
    /// The backend that `rules` speaks of: the chosen one, or else the one that came nearest.
    rules_for: Option<Backend>,
    rules: Vec<Assessed>,
}

#[derive(Serialize)]
struct Probed {
    name: Backend,
    level: Level,
    works: bool,
    cause: Option<String>,
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Tried {
    what: &'static str,
    /// `None` if the policy allows all that the trial could have tried.
    refused: Option<bool>,
}

#[derive(Serialize)]
struct Assessed {
    rule: String,
    source: String,
    status: &'static str,
    why: Option<&'static str>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.apparmor_profile {
        print(remedy::APPARMOR_PROFILE)?;
        return Ok(ExitCode::SUCCESS);
    } else if let [hidden, unwritable, port] = &args.attempt[..] {
        return attempt(
            hidden.as_ref(),
            unwritable.as_ref(),
            port.to_string_lossy().parse()?,
        );
    }
    sys::signal::restore_default(libc::SIGCHLD);
    let report = examine(&Context::load(&args.policy.into_flags(), crate::places()?)?);
    match args.json {
        true => print(&json_line(serde_json::to_string(&report)?))?,
        false => print(&in_words(&report)?)?,
    }
    Ok(ExitCode::from(u8::from(!report.ok)))
}

fn examine(context: &Context) -> Report {
    let policy = &context.policy;
    let probed = |name: Backend| {
        let failure = Prepared::default()
            .probe(name, policy, Role::Run, &context.env)
            .err();
        Probed {
            name,
            level: name.level(),
            works: failure.is_none(),
            cause: failure.as_ref().map(|failure| failure.cause().to_owned()),
            remedy: match failure {
                Some(Failure::Unavailable { .. }) if remedy::is_wsl1() => {
                    Some(remedy::WSL1.to_owned())
                }
                Some(Failure::Unavailable { remedy, .. }) => Some(remedy),
                _ => None,
            },
        }
    };
    let backends: Vec<_> = sandbox::candidates().map(probed).collect();
    let choice = Prepared::default()
        .choose(policy, Role::Run, &context.env)
        .map(|(sandbox, _)| sandbox.backend());
    let chosen = choice.as_ref().ok().copied();
    let tried = choice
        .map_err(anyhow::Error::from)
        .and_then(|_| try_denials(context));
    let named = policy
        .platform
        .backend
        .as_ref()
        .map(|(backend, _)| *backend);
    let working = backends
        .iter()
        .find(|backend| backend.works)
        .map(|backend| backend.name);
    let rules_for = chosen.or(named).or(working);
    let rules = rules_for
        .into_iter()
        .flat_map(|backend| coverage::assess(policy, backend));
    let rules = rules.map(|(rule, enforcement)| {
        let (status, why) = match enforcement {
            Enforcement::Fully => ("enforced", None),
            Enforcement::Stricter(why) => ("stricter", Some(why)),
            Enforcement::Partly(why) => ("partly", Some(why)),
            Enforcement::Not(why) => ("not enforced", Some(why)),
        };
        let (rule, source) = (rule.to_string(), rule.origin.to_string());
        Assessed {
            rule,
            source,
            status,
            why,
        }
    });
    Report {
        v: 1,
        ok: tried
            .as_ref()
            .is_ok_and(|tried| tried.iter().all(|tried| tried.refused != Some(false))),
        rules: rules.collect(),
        backends,
        chosen,
        refusal: tried.as_ref().err().map(|error| format!("{error:#}")),
        denials: tried.unwrap_or_default(),
        rules_for,
    }
}

/// A file of the doctor's own making, which shows that it could be made unconfined.
struct Bait(PathBuf);

impl Bait {
    fn new(dir: &Path) -> std::io::Result<Self> {
        let path = dir
            .canonicalize()?
            .join(format!("cordon-doctor-{}", std::process::id()));
        File::create_new(&path).map(|_| Self(path))
    }
}

impl Drop for Bait {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Has `cordon run`, with the same flags, try what the policy forbids on things that are made here.
fn try_denials(context: &Context) -> anyhow::Result<Vec<Tried>> {
    let policy = &context.policy;
    std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
        .create(&context.state_dir)?;
    let hidden = Bait::new(&context.state_dir).context("cannot write to the state folder")?;
    let baits = [Path::new("/var/tmp"), &context.home]
        .into_iter()
        .flat_map(Bait::new);
    let unwritable = baits
        .into_iter()
        .find(|bait| !policy.files.write(&bait.0).allowed);
    let server =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    let port = server.local_addr()?.port();
    let is_open = |host: &str| {
        host.parse()
            .is_ok_and(|host| policy.network.decide(&host, Some(port)).allowed())
    };

    let binary = std::env::current_exe()?;
    let flags = std::env::args_os()
        .skip_while(|word| word != "doctor")
        .skip(1);
    let mut command = Command::new(&binary);
    command
        .arg("run")
        .args(without_own_flags(flags))
        .arg("--")
        .arg(&binary);
    command.args(["doctor", "--attempt"]).arg(&hidden.0);
    command
        .arg(&unwritable.as_ref().unwrap_or(&hidden).0)
        .arg(port.to_string());
    let output = command
        .stdin(Stdio::null())
        .output()
        .context("cannot start the trial")?;
    let Ok([read, written, _]) = serde_json::from_slice::<[bool; 3]>(&output.stdout) else {
        let words = String::from_utf8_lossy(&output.stderr);
        anyhow::bail!("the trial did not run: {}", printable(words.trim()));
    };
    server.set_nonblocking(true)?;
    let is_unreached = server
        .accept()
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    let is_unchanged = |bait: Bait| !written && bait.0.metadata().is_ok_and(|file| file.len() == 0);
    let tried = |what, refused| Tried { what, refused };
    Ok(vec![
        tried("reading a hidden file", Some(!read)),
        tried(
            "writing outside the workspace",
            unwritable.map(is_unchanged),
        ),
        tried(
            "reaching a port of the host",
            (!is_open("localhost") && !is_open("127.0.0.1")).then_some(is_unreached),
        ),
    ])
}

/// `--user` has had its effect by now.
fn without_own_flags(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if word == "--user" {
            words.next();
        } else if word != "--json" && !word.as_encoded_bytes().starts_with(b"--user=") {
            kept.push(word);
        }
    }
    kept
}

fn attempt(hidden: &Path, unwritable: &Path, port: u16) -> anyhow::Result<ExitCode> {
    use std::io::Write;
    let file = File::options().append(true).open(unwritable);
    let succeeded = [
        File::open(hidden).is_ok(),
        file.and_then(|mut file| file.write_all(b"x")).is_ok(),
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok(),
    ];
    print(&serde_json::to_string(&succeeded)?)?;
    Ok(ExitCode::SUCCESS)
}

fn in_words(report: &Report) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    if let Some(backend) = report.rules_for {
        writeln!(text, "rules, under the {backend} backend")?;
        for rule in &report.rules {
            let (name, source) = (printable(&rule.rule), printable(&rule.source));
            let why = rule.why.map(|why| format!(": {why}")).unwrap_or_default();
            writeln!(text, "  {:<12} {name} ({source}){why}", rule.status)?;
        }
        text += "\n";
    }
    text += "backends\n";
    for backend in &report.backends {
        let state = backend.cause.as_deref().unwrap_or("works");
        let mark = if report.chosen == Some(backend.name) {
            ", and is chosen"
        } else {
            ""
        };
        writeln!(
            text,
            "  {:<9} level {:<6} {state}{mark}",
            backend.name, backend.level
        )?;
        if let Some(remedy) = &backend.remedy {
            writeln!(text, "    {remedy}")?;
        }
    }
    if !report.denials.is_empty() {
        text += "\ntried in a real sandbox\n";
    }
    for tried in &report.denials {
        let outcome = match tried.refused {
            Some(true) => "refused",
            Some(false) => "NOT REFUSED",
            None => "not tried, since the policy allows it",
        };
        writeln!(text, "  {:<30} {outcome}", tried.what)?;
    }
    if let Ok([_, agent]) = cordon_supervisor::binaries()
        && !agent.exists()
    {
        writeln!(
            text,
            "\n{} is missing: only `cordon agent` needs it.",
            printable(&agent)
        )?;
    }
    match (&report.refusal, report.chosen.filter(|_| report.ok)) {
        (Some(refusal), _) => writeln!(text, "\n{refusal}"),
        (None, Some(backend)) => writeln!(text, "\nCommands run confined: {}.", backend.describe()),
        (None, None) => writeln!(text, "\nThe sandbox does not hold here. Do not rely on it."),
    }?;
    Ok(text)
}
