//! Sorts the write denies into those whose files are held, and those that refuse.

use std::path::{Path, PathBuf};

use cordon_policy::{Effect, FileRules, Layer, View};
use cordon_workspace::git::guard::{Act, Guard};
use cordon_workspace::{Journal, may_be_held};

/// Files that only ever add something to run. Others may have a restriction, or a hook that
/// enforces one, and so their removal is held too.
const ONLY_RUN: [&str; 6] = [
    ".envrc",
    ".mcp.json",
    ".nvim.lua",
    "lsp.json",
    "mcp.json",
    "tasks.json",
];

/// What holding needs of the broker, which it has before the command starts.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub view: &'a View,
    pub guard: &'a Guard,
    pub journal: &'a Journal,
}

#[derive(Default)]
pub struct Rules {
    /// The default policy's names that hold at any depth.
    named: FileRules,
    /// What the repository's configuration and hooks lead to.
    located: FileRules,
    /// All other rules, but those on a git directory's own hooks, which the guard knows better.
    pub firm: FileRules,
}

fn denies(rules: &FileRules, path: &Path) -> bool {
    !rules.write(path).by_default
}

impl Rules {
    pub fn of(Scene { view, guard, .. }: Scene<'_>) -> Self {
        let mut rules = Self::default();
        for added in view.files.as_added() {
            let (rule, base) = (&added.rule, added.pattern.base());
            let is_name = rule.origin.layer == Layer::Default
                && rule.text.trim_start_matches('!').starts_with("**/");
            let is_gits_own = || guard.is_in_git_dir(base) && guard.hooks_dir(base).is_none();
            let set = match added.effect {
                Effect::DenyWrite if is_name => &mut rules.named,
                Effect::GitControl if is_name && rule.text.ends_with("/hooks") => continue,
                Effect::GitControl if may_be_held(rule) && !is_gits_own() => &mut rules.located,
                _ => &mut rules.firm,
            };
            set.add(added.clone());
        }
        rules.firm.set_mirrors(view.files.mirrors().to_vec());
        rules
    }

    /// What has to get a shadow for a change to `path`: the outermost held name on its way. A link
    /// is held also where it would take such a name elsewhere.
    pub fn top_of(&self, scene: Scene<'_>, path: &Path, is_link: bool) -> Option<PathBuf> {
        if scene.view.place_of(path).is_some()
            || !self.firm.write(path).allowed
            || is_link && self.firm.guards_beneath(path).is_some()
        {
            return None;
        }
        let is_held = |path: &&Path| {
            denies(&self.named, path)
                || denies(&self.located, path)
                || scene.guard.hooks_dir(path).is_some()
        };
        let as_link =
            || Some(path).filter(|_| is_link && self.named.guards_beneath(path).is_some());
        let top = path.ancestors().take_while(is_held).last();
        let top = top.or_else(as_link)?;
        let is_inside = self.firm.write(top.parent()?).allowed;
        is_inside.then(|| top.to_owned())
    }

    /// Whether `dir` is where a writable tree begins, or where this run's settings come from.
    fn is_in_use(&self, scene: Scene<'_>, dir: &Path) -> bool {
        let header = scene.journal.header();
        dir == header.home
            || header.grants.iter().any(|grant| grant == dir)
            || !self.firm.write(&dir.join(".cordon.toml")).allowed
    }

    /// The folder that somebody opens for `top` to take effect. Git's files have none.
    fn project_of<'a>(&self, scene: Scene<'_>, top: &'a Path) -> Option<&'a Path> {
        if scene.guard.hooks_dir(top).is_some() || denies(&self.located, top) {
            return None;
        }
        let mut above = top.ancestors().skip(1);
        above.find(|dir| self.is_in_use(scene, dir) || self.named.guards_beneath(dir).is_none())
    }

    /// The folders that the session has made around `top`, from its project's upwards.
    pub fn new_folders(&self, scene: Scene<'_>, top: &Path) -> Vec<PathBuf> {
        let project = self.project_of(scene, top).into_iter();
        let folders = project.flat_map(Path::ancestors);
        let new = folders.take_while(|dir| scene.journal.is_new(dir));
        new.map(Path::to_owned).collect()
    }

    /// Whether `top` belongs to a project further down, which may be removed whole as it may be moved.
    pub fn is_nested(&self, scene: Scene<'_>, top: &Path) -> bool {
        match scene.guard.hooks_dir(top) {
            Some(_) => scene.guard.allows(Act::Leave, top, scene.journal),
            None => (self.project_of(scene, top)).is_some_and(|dir| !self.is_in_use(scene, dir)),
        }
    }

    /// Whether the host may lose `top` at once.
    pub fn may_remove(&self, scene: Scene<'_>, top: &Path) -> bool {
        self.is_nested(scene, top)
            || ONLY_RUN.iter().any(|name| top.ends_with(name)) && !denies(&self.located, top)
    }
}
