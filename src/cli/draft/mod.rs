//! `cordon draft`: lists, shows, applies and drops the changes that wait in drafts.
//!
//! This process compares and merges files. All else is done by `worker` in an ordinary sandbox: it
//! runs git, and it alone changes the checkout.

mod apply;
mod commits;
mod confined;
mod listing;
mod review;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use cordon_text::{json_line, printable};
use cordon_workspace::draft::{Draft, Problem};
use serde_json::json;

use super::terminal;
use super::workspace::{Here, timestamp};
use review::{Review, Subject};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this workspace's drafts
    List(List),
    /// Show what applying a draft would do
    Diff(Diff),
    /// Bring a draft's changes and commits into the checkout
    Apply(apply::Args),
    /// Throw a draft away
    Drop(Discard),
    /// The confined half of `diff` and `apply`
    #[command(hide = true)]
    Replay { name: String },
}

#[derive(clap::Args)]
pub struct List {
    /// List the drafts of every workspace
    #[arg(long)]
    all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    subject: Subject,
    /// Count the changed lines, and do not show them
    #[arg(long)]
    stat: bool,
}

#[derive(clap::Args)]
pub struct Discard {
    name: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(args) => list(&args)?,
        Command::Diff(args) => diff(args)?,
        Command::Apply(args) => return apply::run(args),
        Command::Drop(args) => discard(&args)?,
        Command::Replay { name } => worker::serve(&name)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(args: &List) -> anyhow::Result<()> {
    let here = Here::find()?;
    let drafts = match args.all {
        true => Draft::all(&here.state_dir)?,
        false => Draft::all_in(&here.store)?,
    };
    if drafts.is_empty() && !args.json {
        say!("there is no draft here; `cordon run --draft NAME` starts one");
    }
    let width = drafts.iter().map(|draft| draft.name.len()).max();
    terminal::print(|out| {
        let mut drafts = drafts.iter();
        drafts.try_for_each(|draft| print_draft(out, draft, width.unwrap_or(0), args))
    })
}

fn print_draft(out: &mut dyn Write, draft: &Draft, width: usize, args: &List) -> io::Result<()> {
    let header = draft.header().ok();
    let state = match &header {
        None => "unreadable",
        Some(header) if !header.has_its_checkout() => "stranded",
        Some(_) if draft.is_in_use() => "in use",
        Some(_) => "idle",
    };
    let created = header.as_ref().map(|header| timestamp(header.created));
    let workspace = header.as_ref().map(|header| printable(&header.root));
    if args.json {
        let object = json!({
            "v": 1, "name": draft.name, "state": state, "created": created, "workspace": workspace,
        });
        return write!(out, "{}", json_line(object));
    }
    let (name, created) = (printable(&draft.name), created.unwrap_or_default());
    write!(out, "{name:<width$}  {state:<10}  {created}")?;
    match workspace.filter(|_| args.all) {
        Some(workspace) => writeln!(out, "  {workspace}"),
        None => writeln!(out),
    }
}

fn diff(args: Diff) -> anyhow::Result<()> {
    let mut review = Review::open(args.subject)?;
    let proposal = review.propose(None)?;
    let detail = match args.stat {
        true => listing::Detail::Counts,
        false => listing::Detail::Lines,
    };
    if proposal.is_empty() && !review.json {
        say!("draft {} changes nothing", review.claim.draft.name);
    }
    terminal::print(|out| listing::print(out, &mut review, &proposal, detail))
}

fn discard(args: &Discard) -> anyhow::Result<()> {
    let here = Here::find()?;
    let mut draft = Draft::named(&args.name, &here.workspace, &here.state_dir)?;
    let mut question = format!("drop draft {}, with all its changes?", draft.name);
    if !draft.exists() {
        let Some((stranded, header)) = draft.stranded_namesakes().pop() else {
            return Err(Problem::Missing(draft.name).into());
        };
        let root = printable(&header.root);
        say!("draft {} was made on {root}, which is gone", draft.name);
        question = format!("drop draft {} of {root}?", draft.name);
        draft = stranded;
    }
    if draft.is_in_use() {
        return Err(Problem::InUse(draft.name).into());
    } else if !args.yes && !terminal::can_ask() {
        bail!("nothing was changed: there is no terminal to ask at, so add --yes");
    } else if !args.yes {
        terminal::confirm(&question)?;
    }
    draft.discard()?;
    say!("dropped draft {}", draft.name);
    Ok(())
}
