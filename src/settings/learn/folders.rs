//! Finds few paths that cover many, without reaching into what should stay closed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use cordon_policy::breadth::{is_shared, looks_temporary};
use cordon_policy::{Effect, FileRules};

use crate::Places;

/// So many entries of one folder stand for the folder.
const SIBLINGS: usize = 3;
/// So many of its subfolders do too, whatever is needed in each.
const BRANCHES: usize = 10;

/// Where programs, their libraries and their configuration lie. A relative path starts at home.
#[rustfmt::skip]
const PROGRAMS: &[&str] = &[
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/proc", "/run", "/sbin", "/sys",
    "/usr", "/var/spool", "/Applications", "/Library", "/System", "/private/etc",
    "bin", "go/bin", "Library/LaunchAgents", ".asdf", ".cargo", ".claude", ".config", ".local/bin",
    ".local/lib", ".local/share/applications", ".local/share/systemd", ".nvm", ".pyenv", ".rbenv",
    ".rustup", ".sdkman", ".vim", ".vimrc", ".volta", ".vscode",
];

pub struct Folders<'a> {
    files: &'a FileRules,
    programs: Vec<PathBuf>,
    home: &'a Path,
    /// The folders above what a deny names.
    around_denies: HashSet<&'a Path>,
    workspace: &'a Path,
}

impl<'a> Folders<'a> {
    pub fn new(files: &'a FileRules, places: &'a Places, search_path: &[PathBuf]) -> Self {
        let workspace = places.workspace.root.as_path();
        let from_home = |names: &'static [&str]| names.iter().map(|name| places.home.join(name));
        let searched = search_path.iter().filter(|dir| !dir.starts_with(workspace));
        let programs: Vec<_> = from_home(PROGRAMS).chain(searched.cloned()).collect();
        let denies = files.rules().filter(|rule| {
            !rule.is_glob && !matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite)
        });
        Self {
            files,
            around_denies: denies
                .flat_map(|deny| deny.base.ancestors().skip(1))
                .collect(),
            home: &places.home,
            programs,
            workspace,
        }
    }

    pub fn holds_programs(&self, path: &Path) -> bool {
        !path.starts_with(self.workspace) && self.programs.iter().any(|dir| path.starts_with(dir))
    }

    pub fn is_wide(&self, path: &Path) -> bool {
        is_shared(self.home, path)
            || self
                .workspace
                .parent()
                .is_some_and(|above| above.starts_with(path))
            || self
                .programs
                .iter()
                .any(|dir| dir.starts_with(path) && dir != path)
            || self.around_denies.contains(path) && !path.starts_with(self.workspace)
    }

    /// Each path that is to be granted, with what it covers. Grants of this `effect` that the policy
    /// has already count as siblings, so that a build which stops at each new file soon gets its
    /// folder.
    pub fn cover<T>(
        &self,
        needed: BTreeMap<PathBuf, T>,
        effect: Effect,
    ) -> BTreeMap<PathBuf, Vec<T>> {
        let granted = self
            .files
            .rules()
            .filter(|rule| rule.effect == effect && !rule.is_glob);
        let mut siblings: HashMap<&Path, usize> = HashMap::new();
        for parent in granted.filter_map(|rule| rule.base.parent()) {
            *siblings.entry(parent).or_default() += 1;
        }

        // Deepest first, so that a folder is judged after all that lies in it.
        let mut ways = BTreeSet::new();
        for path in needed.keys() {
            ways.extend(path.ancestors().map(|way| (way.components().count(), way)));
        }
        let mut branches: HashMap<&Path, usize> = HashMap::new();
        let mut chosen = BTreeSet::new();
        let is_closed = |way| self.is_wide(way) || self.programs.iter().any(|dir| dir == way);
        for (_, way) in ways.into_iter().rev() {
            let count = |counts: &HashMap<&Path, usize>| counts.get(way).copied().unwrap_or(0);
            let is_crowded = count(&siblings) >= SIBLINGS || count(&branches) >= BRANCHES;
            let parent = way.parent().unwrap_or(way);
            *branches.entry(parent).or_default() += 1;
            if needed.contains_key(way) {
                let is_passing = effect == Effect::AllowWrite && looks_temporary(way);
                *siblings.entry(parent).or_default() += if is_passing { SIBLINGS } else { 1 };
            }
            if needed.contains_key(way) || is_crowded && !is_closed(way) {
                chosen.insert(way.to_owned());
            }
        }

        let mut covered: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, what) in needed {
            let outermost = path.ancestors().filter(|way| chosen.contains(*way)).last();
            let folder = outermost.unwrap_or(&path).to_owned();
            covered.entry(folder).or_default().push(what);
        }
        covered
    }
}
