//! Files with a setting on each line. A line that is none is left out.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::signs;
use super::values::{StandIn, Values};

const NPM_REGISTRY: &str = "//registry.npmjs.org";
const PYPI_UPLOADS: &str = "//upload.pypi.org";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `name=value`
    Npm,
    /// `"name" "value"`
    ClassicYarn,
    /// configparser's, in which a line that is indented further continues a value.
    Python,
    /// Properties, in which a backslash escapes, and continues a line.
    Java,
}

enum Line<'a> {
    Blank,
    Comment,
    Section,
    Setting(Setting<'a>),
    Unknown,
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    /// The number of the section that it is in.
    section: usize,
    name: &'a str,
    /// The line up to the value.
    head: &'a str,
    value: &'a str,
}

pub fn mask(dialect: Dialect, text: &str, values: &mut Values<'_>) -> Option<String> {
    let lines = parse(dialect, text);
    // The last address that each section gives for its logins.
    let mut registries = std::collections::HashMap::new();
    for (_, line) in &lines {
        if let Line::Setting(setting) = line
            && matches!(setting.name, "registry" | "repository")
        {
            registries.insert(setting.section, unquoted(setting.value));
        }
    }
    let usual = match dialect {
        Dialect::Npm | Dialect::ClassicYarn => Some(NPM_REGISTRY),
        Dialect::Python => Some(PYPI_UPLOADS),
        Dialect::Java => None,
    };
    let (mut masked, mut has_settings, mut has_unknown) = (String::new(), false, false);
    for &(raw, ref line) in &lines {
        match line {
            Line::Comment if signs::may_hold_a_secret(raw) => {}
            Line::Blank | Line::Comment | Line::Section => masked.push_str(raw),
            Line::Unknown => has_unknown = true,
            Line::Setting(setting) if signs::names_a_proxy(setting.name) => {}
            Line::Setting(setting) => {
                has_settings = true;
                let named = registries.get(&setting.section).copied();
                let registry = usual.and(named).or(usual);
                match rewrite(dialect, *setting, registry, values) {
                    Some(line) => masked.extend([&line, "\n"]),
                    None => masked.push_str(raw),
                }
            }
        }
    }
    (has_settings || !has_unknown).then_some(masked)
}

/// The line without its secrets, or `None` if it has none.
fn rewrite(
    dialect: Dialect,
    setting: Setting<'_>,
    registry: Option<&str>,
    values: &mut Values<'_>,
) -> Option<String> {
    let Setting { head, value, .. } = setting;
    let is_npms = matches!(dialect, Dialect::Npm | Dialect::ClassicYarn);
    let (registry, name) = match setting.name.rsplit_once(':').filter(|_| is_npms) {
        Some((place, name)) if place.starts_with("//") => (Some(place), name),
        Some((_scope, name)) => (registry, name),
        None => (registry, setting.name),
    };
    let is_secret = signs::names_a_secret(name);
    let comment = [" #", " ;"]
        .iter()
        .filter_map(|mark| value.find(mark))
        .min();
    let (bare, comment) = value.split_at(comment.filter(|_| is_npms).unwrap_or(value.len()));
    let bare = bare.trim_end();
    if is_npms && is_secret && !bare.is_empty() && !signs::is_a_switch(bare) {
        let StandIn { text, is_accepted } = npm_login(name, unquoted(bare), registry, values);
        // npm sends a login unasked, and a registry that anyone may read refuses a wrong one.
        let mark = if is_accepted { "" } else { "# withheld: " };
        return Some(format!("{mark}{head}{text}"));
    }
    let masked = if dialect == Dialect::Java {
        let real = unescaped(bare);
        let is_secret = is_secret || signs::may_be_a_password(name, &real);
        let masked = values.mask(is_secret, &real, registry);
        (masked != real).then(|| masked.replace('\\', r"\\"))
    } else {
        Some(values.mask(is_secret, bare, registry)).filter(|masked| masked != bare)
    };
    let masked = masked.or_else(|| signs::may_hold_a_secret(comment).then(|| bare.to_owned()))?;
    Some(format!("{head}{masked}"))
}

/// npm keeps a password in base64, and sends it decoded.
fn npm_login(name: &str, value: &str, registry: Option<&str>, values: &mut Values<'_>) -> StandIn {
    if name != "_password" {
        return values.secret(value, registry, str::to_owned);
    }
    let decode = |text: &str| {
        let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let mut stand_in = values.secret(value, registry, decode);
    if stand_in.text != value {
        stand_in.text = BASE64_STANDARD.encode(&stand_in.text);
    }
    stand_in
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value)
}

fn unescaped(value: &str) -> String {
    let (mut real, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once('\\') {
        real.push_str(before);
        let mut after = after.chars();
        rest = match after.next() {
            Some('\n') => after.as_str().trim_start(),
            escaped => {
                real.extend(escaped);
                after.as_str()
            }
        };
    }
    real + rest
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Each logical line, with its end.
fn parse(dialect: Dialect, text: &str) -> Vec<(&str, Line<'_>)> {
    let (mut lines, mut section, mut start) = (Vec::new(), 0, 0);
    let mut physical = text.split_inclusive('\n').peekable();
    // In configparser's files, the setting that a later line may continue, and its indent.
    let mut open: Option<(Setting<'_>, usize)> = None;
    while let Some(first) = physical.next() {
        let marks: &[char] = match dialect {
            Dialect::Java => &['#', '!'],
            _ => &['#', ';'],
        };
        let is_comment = first.trim_start().starts_with(marks);
        let mut end = start + first.len();
        let is_continued = |line: &str| {
            let line = line.trim_end_matches('\n');
            (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
        };
        let mut last = first;
        while dialect == Dialect::Java
            && !is_comment
            && let Some(next) = physical.next_if(|_| is_continued(last))
        {
            (last, end) = (next, end + next.len());
        }
        let raw = &text[std::mem::replace(&mut start, end)..end];
        let content = raw.trim();
        let line = match open {
            _ if content.is_empty() => Line::Blank,
            _ if is_comment => Line::Comment,
            Some((setting, depth)) if indent(raw) > depth => Line::Setting(Setting {
                head: &raw[..indent(raw)],
                value: content,
                ..setting
            }),
            _ if content.starts_with('[') && content.ends_with(']') => {
                (section, open) = (section + 1, None);
                Line::Section
            }
            _ => {
                let setting = split(dialect, raw.trim_end(), section);
                let continued = setting.filter(|_| dialect == Dialect::Python);
                open = continued.map(|setting| (setting, indent(raw)));
                setting.map_or(Line::Unknown, Line::Setting)
            }
        };
        lines.push((raw, line));
    }
    lines
}

fn split(dialect: Dialect, line: &str, section: usize) -> Option<Setting<'_>> {
    let separators: &[char] = match dialect {
        Dialect::Npm => &['='],
        Dialect::ClassicYarn => &[' ', '\t'],
        Dialect::Python => &['=', ':'],
        Dialect::Java => &['=', ':', ' ', '\t'],
    };
    let content = line.trim_start();
    // To npm, a name alone is a switch that is on.
    let is_a_switch = dialect == Dialect::Npm
        && content.contains('-')
        && content.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        && !signs::may_hold_a_secret(content);
    let (name, value) = content
        .split_once(separators)
        .or(is_a_switch.then_some((content, "")))?;
    let mut value = value.trim_start();
    if dialect == Dialect::Java && content[name.len()..].starts_with(char::is_whitespace) {
        value = value.strip_prefix(['=', ':']).unwrap_or(value).trim_start();
    }
    let name = unquoted(name.trim());
    let is_a_name = !signs::looks_random(name) && !name.contains("://");
    is_a_name.then(|| Setting {
        section,
        name,
        head: &line[..line.len() - value.len()],
        value,
    })
}
