//! The date and git's state, which the model is told in a note whenever they have changed.

use crate::agent::{Agent, Role};
use crate::context::git;
use crate::lock;
use crate::message::Block;

impl Agent<'_> {
    pub fn changed_situation(&self) -> Option<Block> {
        if matches!(self.role, Role::Judge) {
            return None;
        }
        // The loop sees the checkout's `.git`, and not a draft's.
        if matches!(&*lock(&self.state), state if state.draft.is_some() && !state.situation.is_empty())
        {
            return None;
        }
        let (cwd, root) = (self.cwd(), &self.session.setup.root);
        let mut inside = cwd.ancestors().take_while(|dir| dir.starts_with(root));
        let checkout = inside.find(|dir| dir.join(".git").exists());
        let mut now = format!("Date: {}", jiff::Timestamp::now().strftime("%F"));
        now.extend(git::describe(checkout.unwrap_or(root)).map(|lines| format!("\n{lines}")));
        let before = std::mem::replace(&mut lock(&self.state).situation, now.clone());
        (before != now).then(|| Block::note(now))
    }
}
