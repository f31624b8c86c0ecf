//! `cordon doctor`: tries each backend, then a real denial, and says what becomes of each rule.

use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::Context as _;
use cordon_policy::audit::Collection;
use cordon_policy::{AuditPolicy, Backend, Level};
use cordon_protocol::broker::Failure;
use cordon_sandbox::coverage::{self, Enforcement};
use cordon_sandbox::{self as sandbox, Prepared, Role, Scratch, remedy};
use cordon_supervisor::{Context, Outcome, Session};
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
    /// List every rule, and what becomes of it here
    #[arg(long)]
    rules: bool,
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
    /// What the trial had for `~/.cache`: `copy-on-write`, `redirected`, or `writable` by a rule.
    caches: Option<&'static str>,
    /// What watches reads: FUSE masks that report, or the broker.
    reads: Option<String>,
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
    super::run::become_supervisor()?;
    let report = examine(&Context::load(&args.policy.into_flags(), crate::places()?)?);
    match args.json {
        true => print(&json_line(serde_json::to_string(&report)?))?,
        false => print(&in_words(&report, args.rules)?)?,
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
    let reads = Reads::default();
    let choice = Prepared::default()
        .choose(policy, Role::Run, &context.env)
        .inspect(|(sandbox, _)| note(&reads, sandbox.watching(policy.reads)))
        .map(|(sandbox, _)| sandbox.backend());
    let chosen = choice.as_ref().ok().copied();
    let tried = choice
        .map_err(anyhow::Error::from)
        .and_then(|_| try_denials(context, &reads));
    let caches = tried.as_ref().ok().map(|(_, caches)| *caches);
    let tried = tried.map(|(denials, _)| denials);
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
        caches,
        reads: reads.lock().ok().and_then(|mut reads| reads.take()),
        rules_for,
    }
}

/// What watches reads. The trial's sandbox may have to correct what its backend promised.
type Reads = Arc<Mutex<Option<String>>>;

fn note(reads: &Reads, words: &str) {
    if let Ok(mut reads) = reads.lock() {
        *reads = Some(words.to_owned());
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

/// Has a confined command try what the policy forbids on things that are made here. Also says
/// how it found its caches.
fn try_denials(context: &Context, reads: &Reads) -> anyhow::Result<(Vec<Tried>, &'static str)> {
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

    let target = &unwritable.as_ref().unwrap_or(&hidden).0;
    let ([read, written, _], cache) = run_trial(
        context,
        reads,
        [
            hidden.0.as_ref(),
            target.as_ref(),
            port.to_string().as_ref(),
        ],
    )?;
    server.set_nonblocking(true)?;
    let is_unreached = server
        .accept()
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    let is_unchanged = |bait: Bait| !written && bait.0.metadata().is_ok_and(|file| file.len() == 0);
    let tried = |what, refused| Tried { what, refused };
    let caches = match cordon_files::resolve(&context.home.join(cache)) {
        cache if cache.starts_with(&context.state_dir) => "redirected",
        cache if policy.files.write(&cache).allowed => "writable",
        _ => "copy-on-write",
    };
    let denials = vec![
        tried("reading a hidden file", Some(!read)),
        tried(
            "writing outside the workspace",
            unwritable.map(is_unchanged),
        ),
        tried(
            "reaching a port of the host",
            (!is_open("localhost") && !is_open("127.0.0.1")).then_some(is_unreached),
        ),
    ];
    Ok((denials, caches))
}

/// Runs [`attempt`] as `cordon run` would. Its log and history are thrown away, since its
/// refusals are no work of the user's.
fn run_trial(
    context: &Context,
    reads: &Reads,
    targets: [&OsStr; 3],
) -> anyhow::Result<([bool; 3], String)> {
    if matches!(context.policy.audit.collector, Collection::Required(_)) {
        // No command starts unless the collector answers.
        Session::open(context, Box::new(drop))?.log.finish()?;
    }
    let scratch = Scratch::claim(&context.state_dir.join("tmp"), std::process::id()..)?;
    // It must still take turns with the user's sessions.
    let locks = context.state_dir.join("locks");
    fs::create_dir_all(&locks)
        .and_then(|()| std::os::unix::fs::symlink(locks, scratch.dir.join("locks")))?;
    let mut context = context.clone();
    context.state_dir.clone_from(&scratch.dir);
    context.policy.audit = AuditPolicy::default();

    let mut argv = vec![
        std::env::current_exe()?.into(),
        "doctor".into(),
        "--attempt".into(),
    ];
    argv.extend(targets.map(OsString::from));
    let (input, (mut output, writer)) = (File::open("/dev/null")?, std::io::pipe()?);
    let stdio = [input.as_fd(), writer.as_fd(), writer.as_fd()];
    let session = Session::open(&context, Box::new(drop))?;
    let reads = Arc::clone(reads);
    session.log.observe(move |record| {
        if let Some(detail) = record
            .detail
            .as_ref()
            .filter(|_| record.rule.starts_with("cordon.reads:"))
        {
            note(&reads, detail);
        }
    });
    match session.run(&context, Prepared::default(), &argv, stdio, None)? {
        Outcome::Ended(_) => drop(writer),
        Outcome::NotStarted(error) => return Err(error).context("the trial did not start"),
        Outcome::Unconfinable(failure) => return Err(failure.into()),
    }
    let mut words = String::new();
    output.read_to_string(&mut words)?;
    serde_json::from_str(&words)
        .map_err(|_| anyhow::anyhow!("the trial did not run: {}", printable(words.trim())))
}

fn attempt(hidden: &Path, unwritable: &Path, port: u16) -> anyhow::Result<ExitCode> {
    use std::io::Write;
    let file = File::options().append(true).open(unwritable);
    let succeeded = [
        File::open(hidden).is_ok(),
        file.and_then(|mut file| file.write_all(b"x")).is_ok(),
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok(),
    ];
    let cache = std::env::var_os("XDG_CACHE_HOME").unwrap_or(".cache".into());
    print(&serde_json::to_string(&(
        succeeded,
        cache.to_string_lossy(),
    ))?)?;
    Ok(ExitCode::SUCCESS)
}

fn in_words(report: &Report, all_rules: bool) -> Result<String, std::fmt::Error> {
    let mut text = match (&report.refusal, report.chosen.filter(|_| report.ok)) {
        (Some(refusal), _) => format!("No command would start: {refusal}\n\n"),
        (None, Some(backend)) => format!("Commands run confined: {}.\n\n", backend.describe()),
        (None, None) => "The sandbox does not hold here. Do not rely on it.\n\n".to_owned(),
    };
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
    if let Some(caches) = report.caches {
        writeln!(text, "  tools' caches are {caches}")?;
    }
    if let Some(reads) = &report.reads {
        writeln!(text, "  {}", printable(reads))?;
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
    if let Some(backend) = report.rules_for {
        let count = report.rules.len();
        match all_rules {
            true => writeln!(text, "\n{count} rules, under the {backend} backend")?,
            false => writeln!(
                text,
                "\n{count} rules, under the {backend} backend (--rules lists each)"
            )?,
        }
        list_rules(&mut text, &report.rules, all_rules)?;
    }
    Ok(text)
}

/// Unless `all` are wanted, one line stands for the rules that fare alike.
fn list_rules(text: &mut String, rules: &[Assessed], all: bool) -> std::fmt::Result {
    let mut rules: Vec<_> = rules.iter().collect();
    if !all {
        rules.sort_by_key(|rule| (rule.status, rule.why, rule.source.starts_with("built-in")));
    }
    for alike in rules.chunk_by(|a, b| !all && (a.status, a.why) == (b.status, b.why)) {
        let Assessed {
            rule,
            source,
            status,
            why,
        } = alike[0];
        let first = printable(format!("{rule} ({source})"));
        let which = match (alike.len(), why) {
            (1, _) => first,
            (count, None) => format!("{count} rules"),
            (count, Some(_)) => format!("{first} and {} more", count - 1),
        };
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        writeln!(text, "  {status:<12} {which}{why}")?;
    }
    Ok(())
}
