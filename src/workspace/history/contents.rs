//! Follows content from one part of a session to the next.
//!
//! Each content gets a number of its own in place of its inode's, since those are used again.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::changes::Content;
use super::outcome::{Digest, Outcome, Version, version};
use crate::journal::Loss;
use crate::packed::PackedMap;
use crate::state::{Inode, Node, State, Time};

/// The device of every content's number.
const DEVICE: u64 = u64::MAX;

/// A file's size, time of modification and time of change at one moment. No program can forge the
/// last, and any write moves it.
type Moment = (u64, Time, Time);

/// The same without the time of change, which is all that a build tool goes by.
type Look = (u64, Time);

fn moment(node: &Node) -> Moment {
    (node.size, node.modified, node.changed)
}

pub fn file(state: &State) -> Option<&Node> {
    state.as_ref().filter(|node| node.is_file())
}

/// What the parts know of each content.
#[derive(Default)]
pub struct Contents {
    /// By the inode that held it.
    ids: PackedMap<Inode, Vec<(Moment, u64)>>,
    count: u64,
    /// Where parts have left old content. A `chmod` or a link there does not make it another.
    held: PackedMap<OsStr, Vec<(Version, Inode)>>,
    saved: PackedMap<Inode, OsString>,
    /// By the inode that held it. Where the time of change has moved unrecorded, as
    /// in a part that overlaps, these may help.
    saved_alike: PackedMap<Inode, Vec<(Look, OsString)>>,
    /// Copies of what had only been moved.
    spares: PackedMap<Inode, OsString>,
    lost: PackedMap<Inode, Loss>,
    pub digests: PackedMap<Inode, Digest>,
}

fn find<K: PartialEq, V>(list: Option<Vec<(K, V)>>, wanted: &K) -> Option<V> {
    let found = list?.into_iter().find(|(key, _)| key == wanted);
    found.map(|(_, value)| value)
}

impl Contents {
    pub fn id(&mut self, node: &Node) -> Inode {
        self.id_or(node, self.count)
    }

    /// `number` is for a moment that is not known yet.
    fn id_or(&mut self, node: &Node, number: u64) -> Inode {
        let number = find(self.ids.get(&node.inode), &moment(node)).unwrap_or_else(|| {
            self.count += 1;
            let add = |all: &mut Vec<_>| all.push((moment(node), number));
            self.ids.update(&node.inode, add);
            number
        });
        Inode {
            device: DEVICE,
            number,
        }
    }

    /// `dir` is the part's folder.
    pub fn learn(&mut self, dir: &Path, outcome: &Outcome) {
        let count = outcome.changes.count();
        let mut held = PackedMap::<OsStr, Vec<_>>::default();
        for (index, change) in outcome.touched().enumerate() {
            let Some(old) = file(&change.before) else {
                continue;
            };
            let all = self.held.get_mut(change.path.as_os_str());
            let left = all.and_then(|all| all.extract_if(.., |it| it.0 == version(old)).last());
            let id = self.id_or(old, left.map_or(self.count, |(_, id)| id.number));
            let backup = || dir.join(old.inode.backup_name()).into_os_string();
            let holder = match &change.content {
                _ if index >= count => change.stays().then(|| change.clone()),
                Content::At(place) => outcome.change_at(place),
                _ => None,
            };
            if let Some(holder) = &holder
                && let Some(new) = file(&holder.after)
                && new.size == old.size
            {
                self.id_or(new, id.number);
                held.update(holder.path.as_os_str(), |all| all.push((version(new), id)));
            }
            match change.content {
                Content::Saved => {
                    let alike = ((old.size, old.modified), backup());
                    self.saved_alike.update(&old.inode, |all| all.push(alike));
                    self.saved.insert_new(&id, backup());
                }
                Content::Lost(loss) => self.lost.insert(&id, loss),
                _ if holder.is_some_and(|holder| holder.ignored && !change.ignored) => {
                    self.spares.insert_new(&id, backup());
                }
                _ => {}
            }
        }
        for (path, left) in held.into_entries() {
            self.held.update(path.as_os_str(), |all| all.extend(left));
        }
        for (path, digest) in outcome.notes.digests.iter() {
            let after = outcome.change_at(&path).and_then(|change| change.after);
            if let Some(new) = file(&after) {
                let id = self.id(new);
                self.digests.insert(&id, digest);
            }
        }
    }

    /// Frees what only [`Self::learn`] needs.
    pub fn stop_learning(&mut self) {
        self.held = PackedMap::default();
    }

    /// Where the content `id` is now, and its backup if it may have one.
    pub fn locate(
        &self,
        id: Inode,
        old: &Node,
        holder: Option<(Time, OsString)>,
    ) -> (Content, Option<OsString>) {
        if let Some(backup) = self.saved.get(&id) {
            return (Content::Saved, Some(backup));
        }
        let alike = find(self.saved_alike.get(&old.inode), &(old.size, old.modified));
        let spare = self.spares.get(&id);
        if let Some((modified, place)) = holder
            && (modified == old.modified || alike.is_none())
        {
            return (Content::At(PathBuf::from(place)), spare);
        }
        match spare.filter(|spare| Path::new(spare).exists()).or(alike) {
            Some(backup) => (Content::Saved, Some(backup)),
            None => {
                let loss = self.lost.get(&id).unwrap_or(Loss::CopyFailed);
                (Content::Lost(loss), None)
            }
        }
    }
}
