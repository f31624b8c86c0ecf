//! Files with a setting on each line. A line that is none is left out.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::signs;
use super::values::{StandIn, Values};

const NPM_REGISTRY: &str = "//registry.npmjs.org";
const PYPI_UPLOADS: &str = "//upload.pypi.org";
/// Those of npm's switches whose names have no hyphen.
const NPM_SWITCHES: &str = "audit force fund global offline optional production provenance save";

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
    /// With the line up to its `]`.
    Section(&'a str),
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
            Line::Section(header) if signs::may_hold_a_secret(&raw[header.len()..]) => {
                masked.extend([*header, "\n"]);
            }
            Line::Blank | Line::Comment | Line::Section(_) => masked.push_str(raw),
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
    let comment = is_npms.then(|| comment_in(value)).flatten();
    let (bare, comment) = value.split_at(comment.unwrap_or(value.len()));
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
        (masked != real).then(|| escaped(&masked))
    } else {
        Some(values.mask(is_secret, bare, registry)).filter(|masked| masked != bare)
    };
    let masked = masked.or_else(|| signs::may_hold_a_secret(comment).then(|| bare.to_owned()))?;
    Some(format!("{head}{masked}"))
}

/// Where a comment begins, after any quoted text.
fn comment_in(value: &str) -> Option<usize> {
    let quote = value.chars().next().filter(|c| "\"'".contains(*c));
    let start = quote.and_then(|it| value[1..].find(it)).unwrap_or(0);
    let marks = value.match_indices(['#', ';']).map(|(at, _)| at);
    marks
        .filter(|&at| at >= start)
        .find(|&at| at == 0 || value[..at].ends_with([' ', '\t']))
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
            Some('u') => {
                let (digits, after) = after.as_str().split_at_checked(4).unwrap_or_default();
                let code = u32::from_str_radix(digits, 16).ok();
                real.extend(code.and_then(char::from_u32));
                after
            }
            escaped => {
                real.extend(escaped.map(|c| match c {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                }));
                after.as_str()
            }
        };
    }
    real + rest
}

fn escaped(value: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(b'\\') => r"\\".to_owned(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().map(escape).collect()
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
            // configparser ignores what follows a header.
            _ if content.starts_with('[')
                && (content.ends_with(']') || dialect == Dialect::Python && raw.contains(']')) =>
            {
                (section, open) = (section + 1, None);
                Line::Section(raw.split_inclusive(']').next().unwrap_or(raw))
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
    let first = content.split(['#', ';']).next()?.trim_end();
    let is_a_switch = dialect == Dialect::Npm
        && (first.contains('-') || NPM_SWITCHES.split(' ').any(|name| name == first))
        && first.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        && !signs::may_hold_a_secret(first);
    // To Yarn, a name with a colon heads the indented lines that follow.
    let is_a_heading = dialect == Dialect::ClassicYarn && content.ends_with(':');
    let (name, value) = match is_a_switch {
        true => content.split_at(first.len()),
        false => content
            .split_once(separators)
            .or(is_a_heading.then_some((content, "")))?,
    };
    let mut value = value.trim_start();
    if dialect == Dialect::Java && content[name.len()..].starts_with(char::is_whitespace) {
        value = value.strip_prefix(['=', ':']).unwrap_or(value).trim_start();
    }
    let is_assigned =
        content[name.len()..].trim_start().starts_with('=') && !value.trim_matches('=').is_empty();
    let name = unquoted(name.trim().trim_end_matches(':'));
    let is_a_name = (is_assigned || !signs::looks_random(name)) && !name.contains("://");
    is_a_name.then(|| Setting {
        section,
        name,
        head: &line[..line.len() - value.len()],
        value,
    })
}
