//! The evident meanings of a deny that can match nothing as it is typed.

use super::permission_rule::{known_tool, path_tool};

/// What editors and chat programs put into text, and nobody sees.
const INVISIBLE: [char; 9] = [
    '\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{200e}', '\u{200f}', '\u{202c}', '\u{2060}',
    '\u{feff}',
];
const DOUBLE_QUOTES: [char; 4] = ['"', '`', '“', '”'];
const SINGLE_QUOTES: [char; 3] = ['\'', '‘', '’'];
/// What tools call the parameter that holds a path.
const LABELS: [&str; 5] = ["file_path", "filepath", "notebook_path", "path", "file"];

/// Ways to write the start of a path, and how Cordon writes each.
const STARTS: [(&str, &str); 10] = [
    ("file:///", "//"),
    ("%USERPROFILE%/", "~/"),
    ("%HOME%/", "~/"),
    ("${userHome}/", "~/"),
    ("~.", "~/."),
    ("$PWD/", "./"),
    ("${PWD}/", "./"),
    ("$CLAUDE_PROJECT_DIR/", "./"),
    ("${CLAUDE_PROJECT_DIR}/", "./"),
    ("${workspaceFolder}/", "./"),
];

/// The readings of a denied path besides the literal one. The error says why it has no evident one.
pub fn of_path(typed: &str) -> Result<Vec<String>, String> {
    if typed.starts_with('!') {
        return Ok(Vec::new());
    }
    let text = with_slashes(&plain(typed));
    let mut readings = Vec::new();
    for text in text.split(", ").chain([text.as_str()]) {
        let text = without_stray_spaces(text.trim());
        let text = match as_rule(&text) {
            Some((tool, path)) if path_tool(tool).is_some() => path,
            Some((tool, _)) if text.starts_with(tool) => {
                return Err(format!("a rule for {tool} belongs in permissions.deny"));
            }
            _ => &text,
        };
        let text = without_quotes(without_label(text));
        let text = with_usual_start(&with_prefix_as_glob(text))?;
        if !(text == typed || text.is_empty() || text.starts_with('!') || readings.contains(&text))
        {
            readings.push(text);
        }
    }
    // A name may really hold what looks like a slip.
    let trimmed = typed.trim().to_owned();
    if !(trimmed == typed || trimmed.starts_with('!') || readings.contains(&trimmed)) {
        readings.push(trimmed);
    }
    Ok(readings)
}

/// The tool and the path, if the text is written like `Read(path)`.
pub fn as_rule(text: &str) -> Option<(&'static str, &str)> {
    let (name, inside) = text.trim().strip_suffix(')')?.split_once('(')?;
    Some((known_tool(name)?, inside.trim()))
}

/// A command as it was before a word processor had it.
pub fn of_command(typed: &str) -> String {
    let text = without_invisibles(typed).replace(['“', '”'], "\"");
    let text = text.replace(['‘', '’'], "'");
    text.replace(" –", " -").replace(" —", " --")
}

/// The names in `$A`, `${A}`, `A=…` or `A, B`.
pub fn of_variable(typed: &str) -> Vec<String> {
    let text = plain(typed);
    let text = text.split('=').next().unwrap_or_default();
    let is_quote = |c| DOUBLE_QUOTES.contains(&c) || SINGLE_QUOTES.contains(&c);
    let names = text.split(|c| " ,;|${}%".contains(c) || is_quote(c));
    names
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn without_invisibles(text: &str) -> String {
    text.replace(INVISIBLE, "")
}

fn plain(text: &str) -> String {
    without_invisibles(text).replace(char::is_whitespace, " ")
}

/// The path in `file_path:a` or `path=a`.
fn without_label(text: &str) -> &str {
    let is_label = |label: &str| LABELS.iter().any(|l| l.eq_ignore_ascii_case(label.trim()));
    match text.split_once([':', '=']) {
        Some((label, path)) if is_label(label) && !text.starts_with("file://") => path.trim(),
        _ => text,
    }
}

/// A single quote is an apostrophe, unless one opens a name.
fn without_quotes(path: &str) -> String {
    let path = path.replace(DOUBLE_QUOTES, "");
    if !path.split('/').any(|name| name.starts_with(SINGLE_QUOTES)) {
        return path;
    }
    let names = path.split('/').map(|name| name.trim_matches(SINGLE_QUOTES));
    names.collect::<Vec<_>>().join("/")
}

/// `.env:*` borrows the way in which a Bash rule says "starts with".
fn with_prefix_as_glob(path: String) -> String {
    match path.strip_suffix(":*").or(path.strip_suffix(":**")) {
        Some(prefix) if prefix.ends_with('*') => prefix.to_owned(),
        Some(prefix) => format!("{}*", prefix.trim_end()),
        None => path,
    }
}

/// A backslash is a separator, unless what follows is often escaped.
fn with_slashes(text: &str) -> String {
    let mut parts = text.split('\\');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |path, part| {
        let is_escape = part.starts_with(['[', ']', '?', '(', ')', '{', '}', ' ', '!', '#']);
        path + if is_escape { "\\" } else { "/" } + part
    })
}

/// Closes up spaces that have crept in around punctuation, as in `** /*key*`.
fn without_stray_spaces(path: &str) -> String {
    if !["* /", "/ *", ".* ", "~ /"]
        .iter()
        .any(|slip| path.contains(slip))
        && !path.ends_with(" .*")
    {
        return path.to_owned();
    }
    let mut closed = String::new();
    for word in path.split_whitespace() {
        let is_marked = closed.ends_with(['*', '/']) || word.starts_with(['*', '/', '.']);
        if !closed.is_empty() && !is_marked {
            closed.push(' ');
        }
        closed.push_str(word);
    }
    closed
}

fn with_usual_start(path: &str) -> Result<String, String> {
    for (written, usual) in STARTS {
        if let Some(rest) = path.strip_prefix(written) {
            return Ok(format!("{usual}{rest}"));
        }
    }
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name
                .chars()
                .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    let variable = first.strip_prefix(['$', '%']);
    if variable.is_some_and(|name| name.starts_with('{') || is_name(name.trim_end_matches('%')))
        && !matches!(first, "$HOME" | "${HOME}")
    {
        return Err(format!(
            "{first} is not expanded: write the path, or start it with ~/"
        ));
    }
    if let [drive, b':'] = first.as_bytes() {
        // Where WSL mounts it.
        return Ok(format!(
            "//mnt/{}/{rest}",
            drive.to_ascii_lowercase() as char
        ));
    }
    let is_account = |name: &&str| name.starts_with(char::is_alphanumeric) && !name.contains('*');
    match first.strip_prefix('~').filter(is_account) {
        Some(name) => match uzers::get_user_by_name(name) {
            Some(user) => {
                let home = uzers::os::unix::UserExt::home_dir(&user);
                Ok(format!("/{}/{rest}", home.display()))
            }
            None => Ok(format!("~/{}", &path[1..])),
        },
        None => Ok(path.to_owned()),
    }
}
