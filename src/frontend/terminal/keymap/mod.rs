//! Which action a key stands for: the defaults, and the user's file over them.

mod actions;
mod file;
mod keys;

use std::io::ErrorKind;
use std::path::Path;

pub use actions::{Action, Context, Edit};
use terminput::{KeyCode, KeyModifiers};

use super::device::keyboard::Key;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Bound {
    Action(Action),
    /// With its slash.
    Command(String),
    /// The key is unbound, or is the start of a chord.
    Nothing,
}

struct Binding {
    context: Context,
    keys: Vec<Key>,
    bound: Bound,
}

pub struct Keymap {
    /// The first that fits wins.
    bindings: Vec<Binding>,
    /// The start of a chord.
    pending: Vec<Key>,
}

pub fn is_interrupt(key: Key) -> bool {
    key == Key::new(KeyCode::Char('c'), KeyModifiers::CTRL)
}

impl Keymap {
    /// Also gives what the user should be told about the file.
    pub fn load(path: Option<&Path>) -> (Self, Vec<String>) {
        let defaults = actions::ACTIONS
            .iter()
            .flat_map(|&(_, action, context, chords)| {
                let binding = move |keys| Binding {
                    context,
                    keys,
                    bound: Bound::Action(action),
                };
                chords
                    .iter()
                    .filter_map(|chord| keys::parse(chord))
                    .map(binding)
            });
        let mut keymap = Self {
            bindings: defaults.collect(),
            pending: Vec::new(),
        };
        let remarks = path.map(|path| keymap.add_file(path)).unwrap_or_default();
        (keymap, remarks)
    }

    fn add_file(&mut self, path: &Path) -> Vec<String> {
        let parsed = match cordon_files::read_regular(path, LARGEST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Vec::new(),
            Err(error) => Err(format!(" {error}")),
            Ok(bytes) => file::parse(&bytes),
        };
        let path = path.display();
        let file = match parsed {
            Ok(file) => file,
            Err(fault) => return vec![format!("{path}:{fault}. The default keys apply.")],
        };
        for new in file.bindings {
            self.bindings
                .retain(|old| (old.context, &old.keys) != (new.context, &new.keys));
            self.bindings.insert(0, new);
        }
        let remark = |remark| format!("{path}:{remark}. That binding is left out.");
        file.remarks.iter().map(remark).collect()
    }

    /// `None` if no binding of these `contexts` has the key. The first context wins.
    pub fn press(&mut self, contexts: &[Context], key: Key) -> Option<Bound> {
        let mut keys = std::mem::take(&mut self.pending);
        keys.push(key);
        let fits = |binding: &&Binding| {
            binding.keys == keys
                || binding.keys.starts_with(&keys) && binding.bound != Bound::Nothing
        };
        let found = contexts.iter().find_map(|&context| {
            self.bindings
                .iter()
                .filter(|binding| binding.context == context)
                .find(fits)
        });
        match found {
            Some(binding) if binding.keys == keys => Some(binding.bound.clone()),
            Some(_) => {
                self.pending = keys;
                Some(Bound::Nothing)
            }
            // A chord that breaks off costs no key.
            None if keys.len() > 1 => self.press(contexts, key),
            None => None,
        }
    }

    pub fn pending(&self) -> String {
        keys::show(&self.pending)
    }

    /// The key to tell the user of. It is empty if the action has none.
    pub fn key_for(&self, action: Action) -> String {
        let found = self.bindings.iter().find(|binding| {
            let is_elsewhere = matches!(
                binding.context,
                Context::HistorySearch | Context::Transcript
            );
            binding.bound == Bound::Action(action) && !is_elsewhere
        });
        found
            .map(|binding| keys::show(&binding.keys))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_key_and_the_manual_names_every_action() {
        let manual = include_str!("../../../../docs/agent-terminal.md");
        for (name, _, _, chords) in actions::ACTIONS {
            let (group, action) = name.split_once(':').unwrap();
            let row = manual
                .lines()
                .find(|line| line.contains(&format!("`{group}:`")));
            assert!(
                row.is_some_and(|row| row.contains(&format!("`{action}`"))),
                "{name}"
            );
            for chord in *chords {
                assert_eq!(keys::show(&keys::parse(chord).unwrap()), *chord);
            }
        }
    }

    #[test]
    fn a_file_means_the_same_however_it_is_saved() {
        let spellings = [
            r#"{"bindings": [{"context": "Chat", "bindings": {"ctrl+x k": "chat:stash"}}]}"#,
            "\u{feff}// mine\r\n[{\"context\": \"chat\", \"key\": \"Control-X  k\", \"action\": \"chat:stash\"},]\r\n",
        ];
        for text in spellings {
            let file = file::parse(text.as_bytes()).ok().unwrap();
            let [binding] = &file.bindings[..] else {
                panic!("{text}")
            };
            assert_eq!(keys::show(&binding.keys), "ctrl+x k");
            assert_eq!(
                (binding.context, &binding.bound),
                (Context::Chat, &Bound::Action(Action::Stash))
            );
        }
    }

    #[test]
    fn each_fault_names_its_line() {
        let faults: [&[u8]; 5] = [
            b"[\n{\"context\" 1}]",
            b"[\n{\"context\": \"Chat\"}]",
            b"[\n{\"context\": \"Chat\", \"bindings\": {\"ctl+a\": null}}]",
            b"[\n{\"context\": \"Chat\", \"bindings\": {\"a\": 1}}]",
            b"[\n\xff]",
        ];
        for text in faults {
            let fault = file::parse(text).err().unwrap();
            assert!(fault.starts_with("2: "), "{fault}");
        }
    }
}
