//! Drafts for the built-in agent's sub-agents.
//!
//! An annex is a second set of command sandboxes in one live session, over a draft. It has no policy
//! of its own: each call gets the session's as it is then, with only the draft added. So the log, the
//! approvals, the mode and every reload hold there as they do in the checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, ensure};

use super::commands::{Commands, Launch, Running, lock};
use super::{Context, Live, Session};

const MOST_OPEN: usize = 16;
/// Each annex numbers its commands from another multiple of this, so no two have one number.
const NUMBERS: u64 = 1_000_000;

#[derive(Default)]
pub struct Annexes(Mutex<State>);

#[derive(Default)]
struct State {
    open: BTreeMap<String, Arc<Annex>>,
    /// The drafts that this session has made. Any other is the user's.
    made: BTreeSet<String>,
    openings: u64,
}

pub struct Annex {
    session: Arc<Session>,
    commands: Commands,
    /// What it was opened with.
    first: Context,
    /// Dropping it ends the thread that made the sandboxes, which die with their parent thread.
    _parent: Sender<()>,
}

impl Annex {
    /// The session's policy, as the commands in the draft have it.
    pub fn view_of(&self, context: &Context) -> Context {
        let mut view = context.clone();
        view.stay_with(&self.first);
        view.policy.network.options.publish.clear();
        view
    }

    /// Says whether the draft holds any change.
    fn close(&self) -> anyhow::Result<bool> {
        self.session.stop();
        let closed = self.commands.close();
        let notice = self.session.draft.release()?;
        match (&notice, &self.first.draft) {
            (Some(notice), _) => drop(self.session.say(notice)),
            (None, Some(draft)) => draft.discard()?,
            (None, None) => {}
        }
        closed.map(|()| notice.is_some())
    }
}

impl Annexes {
    pub fn find(&self, name: &str) -> anyhow::Result<Arc<Annex>> {
        let found = lock(&self.0).open.get(name).cloned();
        found.context("that draft is not open")
    }

    pub(super) fn reload(&self, context: &Context) -> anyhow::Result<()> {
        for annex in lock(&self.0).open.values() {
            let view = annex.view_of(context);
            annex.commands.reload(&view)?;
            annex.commands.gateway().rules.swap(&view.policy.network);
        }
        Ok(())
    }

    pub(super) fn close(&self) -> anyhow::Result<()> {
        let open = std::mem::take(&mut lock(&self.0).open);
        let closed: Vec<_> = open.values().map(|annex| annex.close().map(drop)).collect();
        closed.into_iter().collect()
    }

    pub(super) fn start(
        &self,
        name: &str,
        context: &Arc<Context>,
        launch: Launch,
    ) -> anyhow::Result<Running> {
        self.find(name)?.commands.start(context, launch)
    }
}

impl Live {
    pub(super) fn open_annex(&self, name: &str) -> anyhow::Result<()> {
        // Holding this keeps a reload, and the session's end, from coming in between.
        let seen = lock(&self.seen);
        ensure!(seen.is_some(), "the session has ended");
        let context = self.context();
        ensure!(
            context.draft.is_none(),
            "this session is in a draft already, and drafts do not nest: use a worktree"
        );
        let mut first = Context::clone(&context).in_draft(Some(name))?;
        first.policy.network.options.publish.clear();
        // The session's hooks run there too, so what they run must stay as the user has it.
        first.policy.draft.keeps_rules = true;
        let mut state = lock(&self.annexes.0);
        ensure!(
            state.open.len() < MOST_OPEN,
            "a session has {MOST_OPEN} drafts open at most"
        );
        let exists = first.draft.as_ref().is_some_and(|draft| draft.exists());
        ensure!(
            !exists || state.made.contains(name),
            "the draft {name} is not this session's"
        );
        state.openings += 1;
        let session = Arc::new(self.session.beside(&first, state.openings * NUMBERS)?);
        state.made.insert(name.to_owned());
        let (commands, _parent) = open_commands(&first, &session).inspect_err(|_| {
            if let (Ok(None), Some(draft)) = (session.draft.release(), &first.draft) {
                let _ = draft.discard();
            }
        })?;
        commands.gateway().rules.consult(self.approvals.clone());
        let annex = Annex {
            session,
            commands,
            first,
            _parent,
        };
        state.open.insert(name.to_owned(), Arc::new(annex));
        Ok(())
    }

    /// Ends the draft's commands, so that the user can look at it. Says whether it holds any change.
    pub(super) fn close_annex(&self, name: &str) -> anyhow::Result<bool> {
        let annex = lock(&self.annexes.0).open.remove(name);
        annex.map_or(Ok(false), |annex| annex.close())
    }
}

fn open_commands(
    context: &Context,
    session: &Arc<Session>,
) -> anyhow::Result<(Commands, Sender<()>)> {
    let (context, session) = (context.clone(), Arc::clone(session));
    let ((give, opened), (parent, released)) = (mpsc::channel(), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let _ = give.send(Commands::open(&context, &session));
        let _ = released.recv();
    })?;
    Ok((opened.recv()??, parent))
}
