//! Judges the keys that Cordon does not know. One that seems meant to restrict stops the start,
//! because going on would drop the restriction.

use std::sync::LazyLock;

use cordon_policy::hooks::Event;

use super::document::{Member, Node};
use super::finding::Kind;
use super::key::{Key, Support, is_beneath};
use super::keys;

/// What would limit the grants beside it to some people, machines or time.
const SCOPES: &str = "scope user users group groups host hosts hostnames expire expires expiresat \
    expireson expiry expiration until validuntil notafter notbefore appliesto onlyfor";
/// What would bring in other rules.
const IMPORTS: &str = "preset presets policy policies extends include includes import imports";
/// How the name of a restriction starts, in any program.
const REFUSALS: &str = "deny denied disallow forbid block blacklist ignorepatterns allowmanaged";
/// Likewise in Cordon's tables. At the top level, Claude Code has many such keys of its own.
const RESTRICTIONS: &str = "refuse require restrict disable lock readonly enforce protect hide \
    prevent only max limit strict";
/// Names of Cordon's that any program might use.
const COMMON: &str =
    "name url keys files default enabled disabled allow env users groups hosts expires";
/// Claude Code's top-level keys whose names or content look like restrictions of Cordon's.
const CLAUDE_CODES: &str = "additionalMarketplaces modelOverrides modelSettings \
    sshConfigs prependPlugins appendPlugins";

/// A key or a table of keys.
#[derive(Clone, Copy)]
struct Known {
    path: &'static str,
    table: &'static str,
    name: &'static str,
    key: Option<&'static Key>,
}

static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let mut all: Vec<Known> = Vec::new();
    for key in keys::all() {
        let ends = key.name.match_indices('.').map(|(end, _)| end);
        for path in ends.map(|end| &key.name[..end]).chain([key.name]) {
            let (table, name) = split(path);
            let key = Some(key).filter(|key| key.name == path);
            if key.is_some() || !all.iter().any(|known| known.path == path) {
                all.push(Known {
                    path,
                    table,
                    name,
                    key,
                });
            }
        }
    }
    all
});

impl Known {
    fn restricts(&self, value: &Node) -> bool {
        match self.key {
            Some(key) => key.restricts_with(value),
            None => keys_in(self.path).any(Key::restricts) && !is_vacant(self.path, value),
        }
    }
}

fn keys_in(table: &str) -> impl Iterator<Item = &'static Key> {
    keys::all().filter(move |key| is_beneath(key.name, table))
}

/// Whether `value` holds nothing, and no list whose being empty would itself restrict.
fn is_vacant(path: &str, value: &Node) -> bool {
    value.is_empty()
        && restriction_within(value).is_none()
        && !plain(split(path).1).starts_with("only")
}

/// Whether every key of the table restricts, as in `cordon.limits`.
fn only_restricts(table: &str) -> bool {
    keys::is_table(table) && keys_in(table).all(Key::restricts)
}

/// What there is to say of the member at `path`. `is_shared` says that the file's top level is
/// also Claude Code's, where keys that restrict nothing of Cordon's pass in silence.
pub fn judge(path: &str, value: &Node, is_shared: bool) -> Option<(Kind, String)> {
    let (table, name) = split(path);
    let is_top = table.is_empty();
    if is_top && is_among(name, CLAUDE_CODES) {
        return None;
    }
    let plain = plain(name);
    let starts_as = |words: &str| words.split_whitespace().any(|word| plain.starts_with(word));
    let is_ours = !is_top || !is_shared;
    let is_vacant = is_vacant(path, value);
    let is_off = is_vacant || value.flag() == Some(false);
    let meant = meant(table, name, Some(value));
    let hint = match meant {
        Some(meant) if meant.table == table => format!(" (did you mean \"{}\"?)", meant.name),
        Some(meant) => format!(" (did you mean \"{}\"?)", meant.path),
        None if is_top => String::new(),
        None => format!(" in {table}"),
    };
    let (kind, rest) = if let Some(message) = scope(name) {
        return Some((Kind::Unenforced, message));
    } else if is_among(&plain, IMPORTS)
        && !is_vacant
        && meant.is_none_or(|m| m.table != table || m.path == keys::PRESETS_KEY)
    {
        let rest = ": name toolchain presets in cordon.presets, and other policies with --policy";
        (Kind::Unenforced, rest.to_owned())
    } else if meant.is_some_and(|meant| meant.restricts(value)) {
        (Kind::Unenforced, hint)
    } else if let Some(event) = closest(name, Event::names()).filter(|_| has_items(value)) {
        (
            Kind::Unenforced,
            format!(" (did you mean \"hooks.{event}\"?)"),
        )
    } else if let Some((inner, known)) = restriction_within(value) {
        let rest = format!(", which holds \"{inner}\" (did you mean \"{known}\"?)");
        (Kind::Unenforced, rest)
    } else if !is_vacant && only_restricts(table) {
        let names: Vec<_> = keys_in(table).map(|key| split(key.name).1).collect();
        let rest = format!(" in {table} (known: {})", names.join(", "));
        (Kind::Unenforced, rest)
    } else if meant.is_none()
        && !is_off
        && (starts_as(REFUSALS) || is_ours && starts_as(RESTRICTIONS))
    {
        let rest = ", which seems to restrict something: remove it";
        (Kind::Unenforced, rest.to_owned())
    } else if is_ours || meant.is_some_and(|meant| is_distinctive(meant, table)) {
        (Kind::UnknownKey, hint)
    } else {
        return None;
    };
    Some((kind, format!("unknown key \"{name}\"{rest}")))
}

/// For a member of a table whose names are free, such as `env` or a hook. In TOML, a key that is
/// written after such a table lands in it.
pub fn stray(member: &Member) -> Option<String> {
    let is_meant = |known: &&Known| {
        known.name == member.name
            && (known.name.contains(char::is_uppercase) || matches!(known.name, "locked" | "deny"))
            && known.restricts(&member.node)
    };
    let Known { name, path, .. } = KNOWN.iter().find(is_meant)?;
    Some(format!(
        "\"{name}\" does nothing here (did you mean \"{path}\"?)"
    ))
}

pub fn scope(name: &str) -> Option<String> {
    is_among(&plain(name), SCOPES).then(|| {
        format!(
            "Cordon cannot limit settings by \"{name}\" here, so they would hold for everybody and \
             for ever: use [cordon.scope] in a managed file of their own"
        )
    })
}

/// The key or table that `path` was probably meant to be.
pub fn meant_key(path: &str) -> Option<&'static str> {
    let (table, name) = split(path);
    meant(table, name, None).map(|known| known.path)
}

/// A near miss in the same table, or else in another. Of several, one that restricts is taken.
fn meant(table: &str, name: &str, value: Option<&Node>) -> Option<Known> {
    let siblings = || KNOWN.iter().filter(|known| known.table == table);
    if let Some(near) = closest(name, siblings().map(|known| known.name)) {
        return siblings().find(|known| known.name == near).copied();
    }
    let others = || {
        KNOWN.iter().filter(|known| {
            known
                .key
                .is_none_or(|key| key.support != Support::Irrelevant)
                && !(table.is_empty() && is_among(known.name, COMMON))
        })
    };
    // Short words are one slip away from too many others.
    let near = closest(name, others().map(|known| known.name))
        .filter(|near| near.len() > 5 || near.eq_ignore_ascii_case(name))?;
    let named = || others().filter(|known| known.name == near);
    let restricting = named().find(|known| value.is_some_and(|value| known.restricts(value)));
    restricting.or(named().next()).copied()
}

fn is_distinctive(meant: Known, table: &str) -> bool {
    meant.table == table || meant.name.contains(char::is_uppercase)
}

/// The first name at any depth of `value` that is a restricting key's, with that key.
fn restriction_within(value: &Node) -> Option<(&str, &'static str)> {
    let in_members = value
        .members()
        .iter()
        .find_map(|Member { name, node, .. }| {
            let name = split(name).1;
            let is_meant = |known: &&Known| {
                known.name.eq_ignore_ascii_case(name)
                    && !is_among(known.name, COMMON)
                    && known.key.is_some_and(|key| key.restricts_with(node))
            };
            let own = KNOWN.iter().find(is_meant).map(|known| (name, known.path));
            own.or_else(|| restriction_within(node))
        });
    in_members.or_else(|| value.items().iter().find_map(restriction_within))
}

fn has_items(node: &Node) -> bool {
    !node.items().is_empty()
}

fn is_among(name: &str, words: &str) -> bool {
    words.split_whitespace().any(|word| word == name)
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

/// A name's letters and digits, in lower case.
fn plain(word: &str) -> String {
    word.replace(|c: char| !c.is_alphanumeric(), "")
        .to_lowercase()
}

/// The candidate that `word` is a slip of, if any. Letter case and punctuation make no difference.
pub fn closest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = plain(word);
    let slips = if word.len() > 6 { 2 } else { 1 };
    candidates
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= slips + 1)
        .map(|candidate| (strsim::osa_distance(&word, &plain(candidate)), candidate))
        .filter(|&(distance, _)| distance <= slips)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}
