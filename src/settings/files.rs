//! Builds the sandbox's path rules from every setting that speaks of paths.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_policy::{Effect, FileRule, FileRules, Layer, Pattern, Rule, Standing};

use super::finding::{Error, Findings, Kind};
use super::keys::{ALLOW_READ, ALLOW_WRITE, DENY_READ, DENY_WRITE};
use super::links::{Detour, Links};
use super::managed::is_roots;
use super::merge::{Merged, report_overridden};
use super::paths::{self, Intent};
use super::places::Places;
use super::setting::Setting;
use super::{slips, tool_files};

/// The longest path or pattern, in bytes.
pub const MAX_PATH: usize = 4096;

/// With more writable trees than this, the plain ones share one set of guards.
const FEW_TREES: usize = 16;

/// Gathers rules from the readers, and settles them against the file system in [`Self::finish`].
pub struct Files<'a> {
    merged: &'a Merged,
    places: &'a Places,
    allows: Vec<(FileRule, &'a Setting)>,
    denies: Vec<FileRule>,
    /// The default layer's relative write denies, which hold in every writable tree.
    guards: Vec<(Effect, &'a Setting)>,
    links: Links,
}

impl<'a> Files<'a> {
    pub fn new(merged: &'a Merged, places: &'a Places) -> Self {
        Self {
            merged,
            places,
            allows: Vec::new(),
            denies: Vec::new(),
            guards: Vec::new(),
            links: Links::default(),
        }
    }

    /// Reads `sandbox.filesystem` and the other keys that hold plain paths.
    pub fn read_keys(&mut self, findings: &mut Findings) -> Result<(), Error> {
        let merged = self.merged;
        let disabled = merged.switched_on("sandbox.filesystem.disabled");
        if let Some(setting) = disabled {
            self.add(
                Effect::AllowWrite,
                Pattern::literal(Path::new("/")),
                false,
                setting,
            );
        }
        if let Some(setting) = merged.switched_on("cordon.workspaceWritable") {
            for root in self.places.workspace.writable() {
                let rule = Rule {
                    text: "the workspace".to_owned(),
                    ..setting.rule()
                };
                let rule = FileRule::new(Effect::AllowWrite, Pattern::literal(&root), rule);
                self.allows.push((rule, setting));
            }
        }
        let preset = merged.value("sandbox.credentials.preset");
        let shows_stores = disabled.is_some() || preset.is_some_and(|s| s.text() == "none");
        for (key, effect) in [
            (ALLOW_WRITE, Effect::AllowWrite),
            ("sandbox.filesystem.allow", Effect::AllowWrite),
            ("permissions.additionalDirectories", Effect::AllowWrite),
            (ALLOW_READ, Effect::AllowRead),
            (DENY_READ, Effect::DenyRead),
            ("sandbox.filesystem.deny", Effect::DenyRead),
            ("sandbox.filesystem.ask", Effect::DenyRead),
            (DENY_WRITE, Effect::DenyWrite),
            ("cordon.gitControl", Effect::GitControl),
        ] {
            for setting in merged.list(key) {
                if !(shows_stores && key == DENY_READ && setting.layer() == Layer::Default) {
                    self.read_entry(effect, setting, findings)?;
                }
            }
        }
        Ok(())
    }

    /// An entry is a string, or a table with `path` and perhaps `literal` and `access`.
    fn read_entry(
        &mut self,
        mut effect: Effect,
        setting: &'a Setting,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let node = &setting.node;
        if !node.is_table() {
            return self.add_path(effect, setting.text(), false, setting, findings);
        }
        setting.expect_members(&["path", "literal", "access", "reason"])?;
        let text = node.get("path").and_then(|path| path.text());
        let text = text.filter(|text| !text.is_empty() && !text.contains('\0'));
        let text = text.ok_or_else(|| setting.error(node, "this entry needs a \"path\" string"))?;
        let is_literal = node.get("literal").map_or(Ok(false), |literal| {
            let mistyped = || setting.error(literal, "\"literal\" must be true or false");
            literal.flag().ok_or_else(mistyped)
        })?;
        if let Some(access) = node.get("access") {
            effect = match (access.text(), effect) {
                (Some("write"), Effect::DenyRead) if setting.key.name != DENY_READ => {
                    Effect::DenyWrite
                }
                (Some("read"), Effect::AllowWrite) => {
                    let message = "an allow with access \"read\" is ignored: use allowRead";
                    findings.add(Kind::Ignored, setting.place(), message);
                    return Ok(());
                }
                (Some("read" | "write"), _) => effect,
                _ => return Err(setting.error(access, "\"access\" must be \"read\" or \"write\"")),
            };
        }
        self.add_path(effect, text, is_literal, setting, findings)
    }

    /// Adds a path that is written as in `sandbox.filesystem`.
    pub fn add_path(
        &mut self,
        effect: Effect,
        text: &str,
        is_literal: bool,
        setting: &'a Setting,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        if text.len() > MAX_PATH {
            let message = format!("a path may be at most {MAX_PATH} bytes long");
            return Err(setting.error(&setting.node, message));
        }
        let excepted = text.strip_prefix('!').filter(|_| !is_literal);
        let path = excepted.unwrap_or(text);
        if setting.layer() == Layer::Default && path.starts_with("**/") {
            self.guards.push((effect, setting));
            for (dir, rest) in paths::moved(&path[3..], self.places).filter(|_| excepted.is_none())
            {
                self.add(effect, Pattern::new(dir, rest), false, setting);
            }
            return Ok(());
        }
        if is_allow(effect) && excepted.is_some() {
            let message =
                "`!` makes an exception to a deny, and cannot narrow an allow: deny the path";
            findings.add(Kind::Unenforced, setting.place(), message);
            return Ok(());
        }
        let intent = match is_allow(effect) || excepted.is_some() {
            true => Intent::Allow,
            false => Intent::Deny,
        };
        let is_written = !is_literal && setting.layer() != Layer::Default;
        let mut readings = Vec::new();
        let mut report = |kind, what: &str| {
            findings.add(kind, setting.place(), format!("\"{text}\" {what}"));
        };
        match (is_written && intent == Intent::Deny).then(|| slips::of_path(path)) {
            Some(Err(why)) => report(Kind::Unenforced, &format!("can match nothing: {why}")),
            Some(Ok(evident)) if !evident.is_empty() => {
                let what = format!("is also applied as \"{}\"", evident.join("\" and \""));
                report(Kind::Malformed, &what);
                readings = evident;
            }
            _ if !is_written => {}
            _ if path.trim() != path => report(Kind::Malformed, "begins or ends with a space"),
            _ if path.starts_with(['$', '~']) && paths::home_relative(path).is_none() => {
                let what = "is read as a relative path: only ~/ and $HOME/ expand";
                report(Kind::Malformed, what);
            }
            _ => {}
        }
        // A permission rule's path keeps the meaning that it has there, too.
        for path in readings.iter().filter(|_| slips::as_rule(path).is_some()) {
            for pattern in paths::permission(path, intent, &setting.source, self.places) {
                self.add(effect, pattern, false, setting);
            }
        }
        for path in readings.iter().map(String::as_str).chain([path]) {
            for pattern in paths::sandbox(path, is_literal, intent, &setting.source, self.places) {
                // To except the workspace is to except its git directory too.
                if excepted.is_some() && pattern.base() == self.places.workspace.root {
                    for outside in self.places.workspace.writable().iter().skip(1) {
                        self.add(effect, pattern.rebased(outside), true, setting);
                    }
                }
                let may_show = setting.layer() == Layer::Default
                    && effect == Effect::DenyRead
                    && self.merged.locks.on(DENY_READ).is_none();
                match may_show && tool_files::is_plain(text, pattern.base()) {
                    true => self.add(Effect::DenyWrite, pattern, false, setting),
                    false => self.add(effect, pattern, excepted.is_some(), setting),
                }
            }
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        effect: Effect,
        pattern: Pattern,
        is_exception: bool,
        setting: &'a Setting,
    ) {
        let mut rule = file_rule(effect, pattern, is_exception, setting);
        if is_allow(effect) {
            self.allows.push((rule, setting));
            return;
        }
        // To lock the list of read denies is to stand behind the default's entries.
        if setting.layer() == Layer::Default && self.merged.locks.on(DENY_READ).is_some() {
            rule.standing = Standing::Managed;
        }
        self.denies.push(rule);
    }

    /// Makes a file or tree of Cordon's own unwritable, or unreadable too.
    pub fn protect(&mut self, effect: Effect, path: &Path, why: &str) {
        let pattern = Pattern::literal(&paths::without_dots(path));
        self.denies.push(FileRule {
            standing: Standing::Absolute,
            ..FileRule::new(effect, pattern, Rule::built_in("protected", why))
        });
    }

    pub fn finish(mut self, findings: &mut Findings) -> FileRules {
        self.follow_allows(findings);
        self.distrust_a_moved_home();
        self.place_guards();
        let mut rules = FileRules::default();
        for deny in std::mem::take(&mut self.denies) {
            self.follow_deny(&deny, &mut rules);
            rules.add(deny);
        }
        for (allow, setting) in &mut self.allows {
            if setting.source.reach.is_scoped {
                allow.standing = allow.standing.min(Standing::Scoped);
            }
            rules.add(allow.clone());
        }
        for (allow, setting) in &self.allows {
            let verdict = match allow.effect {
                _ if matches!(setting.layer(), Layer::Default | Layer::Managed)
                    && !setting.source.reach.is_scoped =>
                {
                    continue;
                }
                Effect::AllowRead => rules.read(allow.pattern.base()),
                _ => rules.write(allow.pattern.base()),
            };
            if !verdict.allowed && verdict.rule.origin.layer == Layer::Managed {
                report_overridden(setting, verdict.rule, findings);
            }
        }
        rules
    }

    /// An allow moves to where its path really leads, unless a confined command could have made a
    /// link on the way, in this run's writable trees or in another repository.
    fn follow_allows(&mut self, findings: &mut Findings) {
        let bases = self.allows.iter().map(|(allow, _)| allow.pattern.base());
        let detours: Vec<_> = bases.map(|base| self.links.detour(base)).collect();
        if detours.iter().all(Option::is_none) {
            return;
        }
        let mut writable = self.places.workspace.writable();
        for ((allow, _), detour) in self.allows.iter().zip(&detours) {
            if allow.effect == Effect::AllowWrite {
                writable.push(allow.pattern.base().to_owned());
                writable.extend(detour.as_ref().map(|detour| detour.real.clone()));
            }
        }
        let home = &self.places.home;
        let is_suspect = |link: &&PathBuf| {
            let is_repository = |dir: &Path| !home.starts_with(dir) && dir.join(".git").exists();
            let is_exposed =
                |dir: &Path| writable.iter().any(|root| root == dir) || is_repository(dir);
            let is_ours =
                |link: fs::Metadata| link.uid() == uzers::get_current_uid() || is_roots(&link);
            link.ancestors().skip(1).any(is_exposed)
                || !fs::symlink_metadata(link).is_ok_and(is_ours)
        };
        let (mut detours, mut as_written) = (detours.into_iter(), Vec::new());
        self.allows.retain_mut(|(allow, setting)| {
            let Some(Detour { real, links }) = detours.next().flatten() else {
                return true;
            };
            if let Some(link) = links.iter().find(is_suspect) {
                let (rule, link, real) = (&allow.rule, link.display(), real.display());
                let message = format!(
                    "{rule} is ignored: a command could have made the link {link}; name {real} itself"
                );
                findings.add(Kind::Ignored, setting.place(), message);
                return false;
            }
            // A link of the user's must not carry a managed allow into a managed deny.
            if !are_roots(&links) {
                allow.standing = allow.standing.min(Standing::Ordinary);
            }
            // The link itself may lie in a hidden folder, as `~/.ssh/config` does.
            if allow.effect == Effect::AllowRead {
                as_written.push((allow.clone(), *setting));
            }
            allow.pattern = allow.pattern.rebased(&real);
            true
        });
        self.allows.append(&mut as_written);
    }

    /// A managed `~/x` must not reopen another managed deny because `HOME` points into it.
    fn distrust_a_moved_home(&mut self) {
        let home = &self.places.home;
        let is_from_home = |rule: &FileRule| {
            let text = &rule.rule.text;
            (text.contains('~') || text.contains("HOME")) && rule.pattern.base().starts_with(home)
        };
        let is_managed = |rule: &FileRule| rule.standing == Standing::Managed;
        let allows = self.allows.iter_mut().map(|(allow, _)| allow);
        let mut allows = allows
            .filter(|allow| is_managed(allow) && is_from_home(allow))
            .peekable();
        if self.places.account_home.is_none() || allows.peek().is_none() {
            return;
        }
        let mut fixed = FileRules::default();
        for deny in self
            .denies
            .iter()
            .filter(|deny| is_managed(deny) && !is_from_home(deny))
        {
            fixed.add(deny.clone());
        }
        for allow in allows.filter(|allow| !fixed.read(allow.pattern.base()).allowed) {
            allow.standing = Standing::Ordinary;
        }
    }

    /// Each writable tree gets the guards afresh, so that an exception such as `node_modules`
    /// counts only inside a tree, and never because the tree itself lies under that name.
    fn place_guards(&mut self) {
        let writable = self
            .allows
            .iter()
            .filter(|(a, _)| a.effect == Effect::AllowWrite);
        let mut others: Vec<&Path> = writable.map(|(allow, _)| allow.pattern.base()).collect();
        others.sort();
        others.dedup_by(|inner, outer| inner.starts_with(outer));
        let workspace = self.places.workspace.root.as_path();
        others.retain(|root| !root.starts_with(workspace));
        if others.len() > FEW_TREES {
            others.retain(|root| self.needs_own_guards(root));
            others.push(Path::new("/"));
        }
        for (number, root) in std::iter::once(workspace).chain(others).enumerate() {
            for &(effect, setting) in &self.guards {
                let excepted = setting.text().strip_prefix('!');
                let pattern = Pattern::new(root, excepted.unwrap_or(setting.text()));
                let straddling = pattern.instances_straddling_base();
                // A workspace named `vendor` is no dependency.
                let keeps = |inner: &Pattern| excepted.is_none() || inner.base() != workspace;
                for pattern in straddling.into_iter().filter(keeps).chain([pattern]) {
                    let rule = file_rule(effect, pattern, excepted.is_some(), setting);
                    let list = u32::MAX
                        - 1
                        - (2 * number as u32 + u32::from(effect == Effect::GitControl));
                    self.denies.push(FileRule { list, ..rule });
                }
            }
        }
    }

    /// Guards that start at `/` would miss a tree that lies under an excepted name, and the target
    /// of a guarded name that is a link.
    fn needs_own_guards(&self, root: &Path) -> bool {
        let mut excepted = self
            .guards
            .iter()
            .filter_map(|(_, setting)| setting.text().strip_prefix("!**/")?.split('/').next());
        let is_guarded = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let mut guards = self.guards.iter().map(|(_, setting)| setting.text());
            name.as_bytes().starts_with(b".")
                || guards.any(|text| text.strip_prefix("**/").is_some_and(|n| name == n))
        };
        excepted.any(|name| root.iter().any(|part| part.eq_ignore_ascii_case(name)))
            || fs::read_dir(root).is_ok_and(|entries| entries.flatten().any(is_guarded))
    }

    /// A deny holds where its path really leads too, and so that it stays so, on each link.
    fn follow_deny(&mut self, deny: &FileRule, rules: &mut FileRules) {
        let base = deny.pattern.base();
        let top = deny
            .pattern
            .topmost_instance()
            .filter(|_| !deny.is_exception);
        let of_base = self.links.detour(base);
        let of_base = of_base.map(|detour| (deny.pattern.rebased(&detour.real), detour.links));
        let of_top = top.and_then(|top| self.links.detour(&top));
        let of_top = of_top.map(|detour| (Pattern::literal(&detour.real), detour.links));
        for (pattern, links) in of_base.into_iter().chain(of_top) {
            // A link to `/dev/null` is a way to say "none".
            if pattern.base().starts_with("/dev") && !base.starts_with("/dev") {
                continue;
            }
            if deny.is_exception && !are_roots(&links) {
                continue;
            }
            rules.add(FileRule {
                pattern,
                ..deny.clone()
            });
            // Links that the path names as written are guarded as its ancestors.
            let links = links.iter().filter(|link| !base.starts_with(link));
            for link in links.filter(|_| !deny.is_exception) {
                rules.deny_too(Effect::DenyWrite, link, deny.rule.clone());
            }
        }
    }
}

fn are_roots(links: &[PathBuf]) -> bool {
    let mut links = links.iter().map(fs::symlink_metadata);
    links.all(|link| link.is_ok_and(|link| is_roots(&link)))
}

fn is_allow(effect: Effect) -> bool {
    matches!(effect, Effect::AllowRead | Effect::AllowWrite)
}

pub fn file_rule(
    effect: Effect,
    pattern: Pattern,
    is_exception: bool,
    setting: &Setting,
) -> FileRule {
    FileRule {
        effect,
        pattern,
        rule: setting.rule(),
        standing: setting.source.standing,
        list: setting.source.number,
        is_exception,
    }
}
