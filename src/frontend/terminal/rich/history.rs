//! Earlier prompts. The file is the plain line editor's too, and is read when it is first needed.

use std::path::PathBuf;

use rustyline::Config;
use rustyline::history::{FileHistory, History as _};

const MOST: usize = 1000;

#[derive(Default)]
pub struct History {
    path: Option<PathBuf>,
    entries: Option<FileHistory>,
    /// While the user steps through it: how far back, and what was in the editor before.
    recalled: Option<(usize, String)>,
}

impl History {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    fn entries(&mut self) -> &mut FileHistory {
        self.entries.get_or_insert_with(|| {
            let mut entries =
                FileHistory::with_config(&Config::builder().history_ignore_space(true).build());
            // The history is a comfort, and there is none at first.
            let _ = entries.set_max_len(MOST);
            let _ = self.path.as_ref().map(|path| entries.load(path));
            entries
        })
    }

    pub fn add(&mut self, prompt: &str) {
        self.recalled = None;
        let (path, entries) = (self.path.clone(), self.entries());
        let _ = entries.add(prompt);
        let _ = path.map(|path| entries.append(&path));
    }

    /// `draft` comes back after the newest entry.
    pub fn older(&mut self, draft: &str) -> Option<String> {
        let back = self.recalled.as_ref().map_or(0, |(back, _)| back + 1);
        let entry = self.entries().iter().nth_back(back)?.clone();
        self.recalled.get_or_insert_with(|| (0, draft.to_owned())).0 = back;
        Some(entry)
    }

    pub fn newer(&mut self) -> Option<String> {
        match self.recalled.take()? {
            (0, draft) => Some(draft),
            (back, draft) => {
                self.recalled = Some((back - 1, draft));
                self.entries().iter().nth_back(back - 1).cloned()
            }
        }
    }

    /// The newest entry that holds `query` in any case, after `skipped` such entries.
    pub fn find(&mut self, query: &str, skipped: usize) -> Option<String> {
        let query = query.to_lowercase();
        let entries = self.entries().iter().rev();
        entries
            .filter(|entry| entry.to_lowercase().contains(&query))
            .nth(skipped)
            .cloned()
    }
}
