//! `cordon draft apply`: has a confined worker make a draft's changes in the checkout.
//!
//! The draft is not touched until the worker is done. So after a kill or a full disk, another apply
//! finds what has arrived already, and does the rest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use cordon_text::printable;
use cordon_workspace::Tree;
use cordon_workspace::draft::{Change, Plan, Settlement};
use cordon_workspace::state::{Inode, Node};

use super::commits::Way;
use super::confined::Confined;
use super::listing::{self, Detail, short};
use super::review::{Proposal, Review, Subject};
use super::worker::{Act, Order, Route, Source};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// What becomes of each file that is in conflict
    #[arg(long, value_name = "HOW")]
    settle: Option<Settle>,
    /// Apply although the checkout's folder is not the one that the draft was made on
    #[arg(long)]
    new_checkout: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Settle {
    /// Take the draft's version
    Draft,
    /// Keep the checkout's version
    Checkout,
    /// Write both versions of the lines, between git's conflict markers
    Markers,
}

/// Exits 1 after a conflict, or if something was refused.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut review = Review::open(args.subject)?;
    if !args.new_checkout {
        review.claim.require_its_checkout()?;
    }
    let settlement = args.settle.map(|settle| match settle {
        Settle::Draft => Settlement::Draft,
        Settle::Checkout => Settlement::Checkout,
        Settle::Markers => Settlement::Markers,
    });
    let name = review.claim.draft.name.clone();
    let mut agreed = None;
    let (proposal, _turn) = loop {
        let turn = review.claim.take_turn()?;
        let proposal = review.propose(settlement)?;
        let mut shown = Vec::new();
        listing::print(&mut shown, &mut review, &proposal, Detail::Names)?;
        if agreed.as_ref() == Some(&shown) {
            break (proposal, turn);
        } else if agreed.is_some() {
            say!("the checkout has changed meanwhile, so the plan is now this");
        }
        terminal::print(|out| out.write_all(&shown))?;
        if proposal.plan.changes.iter().any(|it| it.conflict.is_some()) {
            say!(
                "nothing was changed, because of the conflicts. `cordon draft diff {name}` shows \
                 them; make the two sides agree, or add --settle draft, checkout or markers"
            );
            return Ok(ExitCode::FAILURE);
        } else if args.yes || proposal.is_empty() && proposal.plan.declined.is_empty() {
            break (proposal, turn);
        } else if !terminal::can_ask() {
            bail!("nothing was changed: there is no terminal to ask at, so add --yes");
        }
        drop(turn);
        terminal::confirm("apply these changes?")?;
        agreed = Some(shown);
    };
    let (applied, refused) = carry_out(&mut review, &proposal).with_context(|| {
        format!(
            "draft {name} is kept, and may be applied in part. `cordon draft apply {name}` goes on \
             with it, and `cordon undo` takes back what has arrived. It stopped here"
        )
    })?;
    conclude(review, &proposal, &applied, refused)
}

/// Gives the changes that were made, and the number of those that were refused.
fn carry_out<'a>(
    review: &mut Review,
    proposal: &'a Proposal,
) -> anyhow::Result<(Vec<&'a Change>, usize)> {
    let name = &review.claim.draft.name;
    review.contents.checkout.relock();
    let mut confined = Confined::new(&review.context, name, None)?;
    let mut replay = Replay {
        confined: &mut confined,
        upper: &mut review.contents.upper,
        twins: proposal.plan.twins.clone(),
        refused: HashSet::new(),
    };
    let replayed = replay.all(&proposal.plan);
    let refused = replay.refused;
    let done = replayed.and_then(|()| proposal.commits.arrive(&mut confined, name));
    confined.finish().and(done)?;
    let changes = proposal.plan.changes.iter();
    let applied = changes.filter(|change| !refused.contains(&*change.path));
    Ok((applied.collect(), refused.len()))
}

fn conclude(
    mut review: Review,
    proposal: &Proposal,
    applied: &[&Change],
    refused: usize,
) -> anyhow::Result<ExitCode> {
    let name = review.claim.draft.name.clone();
    for arrival in &proposal.commits.arrivals {
        if let Way::Aside(from) = &arrival.way {
            let (from, to) = (short(from), short(&arrival.reference));
            say!(
                "the draft's commits to {from} are on branch {to}, and its files are in the \
                 checkout, uncommitted"
            );
        }
    }
    // The journal keeps little of what git ignores, and no session that has only made such files.
    let ignored = applied.iter().filter(|it| it.ignored.is_some()).count();
    let undo = |what: &str| match ignored {
        0 => format!("`cordon undo` takes {what} back"),
        _ if ignored == applied.len() && proposal.commits.is_empty() => {
            "Git ignores all of it, so `cordon undo` may pass over it".to_owned()
        }
        _ => format!("`cordon undo` takes {what} back, but for what git ignores"),
    };
    let left = refused + proposal.commits.left.len();
    if left == 0 && review.paths.is_empty() {
        drop(review.contents);
        review.claim.discard()?;
        match proposal.is_empty() {
            true => say!("draft {name} changes nothing, and is gone"),
            false => say!("applied draft {name}. {}", undo("that")),
        }
        return Ok(ExitCode::SUCCESS);
    }
    review.contents.note_applied(&proposal.plan, applied)?;
    if left == 0 {
        say!("applied that part of draft {name}. {}", undo("it"));
        return Ok(ExitCode::SUCCESS);
    }
    say!(
        "applied draft {name} but for {left} of its changes, which stay in it: see \
         `cordon draft diff {name}`, or `cordon draft drop {name}`"
    );
    Ok(ExitCode::FAILURE)
}

struct Replay<'a, 'plan> {
    confined: &'a mut Confined,
    upper: &'a mut Tree,
    /// Where the checkout has each file that has several names in the draft.
    twins: HashMap<Inode, PathBuf>,
    refused: HashSet<&'plan Path>,
}

impl<'plan> Replay<'_, 'plan> {
    fn all(&mut self, plan: &'plan Plan) -> anyhow::Result<()> {
        // Folders are open to their owner until the end.
        let mut modes = plan.locked.clone();
        for (dir, mode) in &modes {
            self.chmod(dir, mode | 0o700)?;
        }
        let changed = self.change_all(plan, &mut modes);
        let mut modes = modes.iter().rev();
        changed.and(modes.try_for_each(|(dir, mode)| self.chmod(dir, *mode)))
    }

    fn change_all(
        &mut self,
        plan: &'plan Plan,
        modes: &mut BTreeMap<PathBuf, u32>,
    ) -> anyhow::Result<()> {
        for change in plan.changes.iter().rev().filter(|it| it.removes()) {
            if self.act(change, Act::Remove, None)? {
                modes.remove(&change.path);
            }
        }
        for change in &plan.changes {
            let Some(after) = &change.after else { continue };
            let mode = after.permissions();
            if change.path.ancestors().any(|it| self.refused.contains(it)) {
                self.refused.insert(&change.path);
            } else if !after.is_dir() {
                self.put(change, after)?;
            } else if change.before.as_ref().is_some_and(Node::is_dir) {
                if change.refusal.is_some() {
                    self.refused.insert(&change.path);
                }
                modes.insert(change.path.clone(), mode);
            } else if self.act(change, Act::MakeDir(mode | 0o700), None)? && mode & 0o700 != 0o700 {
                modes.insert(change.path.clone(), mode);
            }
        }
        Ok(())
    }

    fn put(&mut self, change: &'plan Change, after: &Node) -> anyhow::Result<()> {
        let (path, mode) = (&change.path, after.permissions());
        let is_shared = after.is_file() && after.links > 1 && change.merged.is_none();
        let mut content = None;
        let source = match (&after.target, self.twins.get(&after.inode)) {
            (Some(target), _) => Source::Symlink(target.clone()),
            _ if !after.is_file() => Source::Fifo(mode),
            // A link is judged by both of its names, and a copy by its own.
            (_, Some(twin))
                if is_shared && change.git_dir.is_none() && change.refusal.is_none() =>
            {
                Source::HardLink(twin.into())
            }
            _ => {
                if change.merged.is_none() {
                    let opened = self.upper.open_file(path);
                    let failure = || format!("cannot read the draft's {}", printable(path));
                    content = Some(opened.with_context(failure)?);
                }
                // A source that is replaced must look newer than what the checkout built from it.
                let keeps_time = change.before.is_none() || change.ignored.is_some();
                Source::File {
                    bytes: change.merged.clone(),
                    modified: keeps_time.then_some(after.modified),
                    mode,
                }
            }
        };
        if self.act(change, Act::Put(source, route(change)), content.as_ref())? && is_shared {
            self.twins.entry(after.inode).or_insert(path.clone());
        }
        Ok(())
    }

    /// Says whether it was done. Any failure but a refusal ends the apply.
    fn act(
        &mut self,
        change: &'plan Change,
        act: Act,
        file: Option<&File>,
    ) -> anyhow::Result<bool> {
        let is_cleared = change.removes() && !matches!(act, Act::Remove);
        let order = Order::Change {
            path: change.path.clone().into(),
            expected: change.before.clone().filter(|_| !is_cleared),
            act,
        };
        match self.confined.ask(&order, file.map(AsFd::as_fd))? {
            Ok(_) => Ok(true),
            Err(fault) if fault.is_refusal || change.refusal.is_some() => {
                self.refused.insert(&change.path);
                Ok(false)
            }
            Err(fault) => {
                let (path, why) = (printable(&change.path), printable(fault.text));
                bail!("cannot change {path}: {why}")
            }
        }
    }

    /// If this is refused, so is what it was meant to allow.
    fn chmod(&mut self, dir: &Path, mode: u32) -> anyhow::Result<()> {
        match self.confined.ask(&Order::Chmod(dir.into(), mode), None)? {
            Err(fault) if !fault.is_refusal => {
                bail!(
                    "cannot change {}: {}",
                    printable(dir),
                    printable(fault.text)
                )
            }
            _ => Ok(()),
        }
    }
}

fn route(change: &Change) -> Route {
    let in_git = change.git_dir.as_ref();
    let in_git = in_git.and_then(|dir| change.path.strip_prefix(dir).ok());
    let has = |name: &str| in_git.is_some_and(|rest| rest.iter().any(|part| part == name));
    let is_configuration = ["config", "config.worktree"].map(|name| change.path.ends_with(name));
    match in_git {
        // The broker vets a configuration as its lock is renamed.
        Some(_) if is_configuration.contains(&true) => Route::Lock,
        // The broker is to judge and log the name that is meant, and not a temporary one.
        _ if change.refusal.is_some() || has("hooks") => Route::Direct,
        Some(rest) if !has("objects") && rest != Path::new("") => Route::Lock,
        _ => Route::Beside,
    }
}
