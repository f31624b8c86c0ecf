//! Sets the inert bodies of here-documents aside, because `brush_parser` reads their quotes and
//! parentheses as syntax when it looks for the end of a `$(…)`. The same pass respells two forms that
//! it lacks: `((;;))`, and a `case` pattern with no opening parenthesis in a substitution.
//!
//! The scan follows bash, and leaves all as written from the first construct that it is not sure of.
//! A body counts as inert only once the parser has found a here-document in its place too.

use cordon_policy::tools::script::MAX_NESTING;

/// A noncharacter. A body's number stands between two of them.
const MARK: char = '\u{fdd0}';
const WORD_ENDS: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>'];
/// After these, as at the start of a command, bash knows `case` and `esac`.
const RESERVED: [&str; 12] = [
    "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!",
];

#[derive(Default)]
pub struct Documents {
    bodies: Vec<Body>,
    /// The line has a mark of its own, which could pass for one of these.
    is_off: bool,
}

struct Body {
    /// Without its last newline.
    text: String,
    is_claimed: bool,
}

#[derive(Default)]
pub struct Prepared {
    /// For the parser, with a mark for each inert body.
    pub text: String,
    /// The substitutions between a `<<` and its body, whose commands the parser loses.
    pub lost: Vec<String>,
    /// The parser would go wrong, as it does when it takes a `<<` in `${…}` for a here-document.
    pub is_misread: bool,
}

impl Documents {
    pub fn of(line: &str) -> Self {
        Self {
            bodies: Vec::new(),
            is_off: line.contains(MARK),
        }
    }

    pub fn set_aside(&mut self, script: &str) -> Prepared {
        let mut scan = Scan {
            rest: script,
            done: String::new(),
            documents: self,
            prepared: Prepared::default(),
            pending: Vec::new(),
            depth: 0,
        };
        scan.commands();
        Prepared {
            text: scan.done + scan.rest,
            ..scan.prepared
        }
    }

    /// The text with its bodies back in place.
    pub fn restore(&self, text: &str) -> String {
        let pieces = text.split(MARK).enumerate().map(|(index, piece)| {
            let number = piece.parse::<usize>().ok().filter(|_| index % 2 == 1);
            let body = number.and_then(|number| self.bodies.get(number));
            body.map_or(piece, |body| &body.text)
        });
        match self.is_off {
            true => text.to_owned(),
            false => pieces.collect(),
        }
    }

    /// The text of what the parser has found to be a here-document.
    pub fn claim(&mut self, document: &str) -> String {
        let marked = document.strip_prefix(MARK);
        let number = marked.and_then(|rest| rest.trim_end().strip_suffix(MARK));
        let number = number.and_then(|number| number.parse::<usize>().ok());
        if let Some(body) = number.and_then(|number| self.bodies.get_mut(number)) {
            body.is_claimed = true;
        }
        self.restore(document)
    }

    pub fn unclaimed(self) -> impl Iterator<Item = String> {
        let bodies = self.bodies.into_iter();
        bodies.filter(|body| !body.is_claimed).map(|body| body.text)
    }
}

/// A here-document whose body starts on the next line.
struct Pending {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
    depth: usize,
}

/// What a `)` in a substitution may belong to. A `case` is named by what comes next in it.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Subshell,
    Subject,
    In,
    Pattern,
    PatternEnd,
    Branch,
}

/// Each method gives `None` where the scan ends.
struct Scan<'a> {
    rest: &'a str,
    done: String,
    documents: &'a mut Documents,
    prepared: Prepared,
    pending: Vec<Pending>,
    depth: usize,
}

impl<'a> Scan<'a> {
    fn keep(&mut self, length: usize) -> &'a str {
        let (kept, rest) = self.rest.split_at(length);
        self.done.push_str(kept);
        self.rest = rest;
        kept
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.starts_with(text) && !self.keep(text.len()).is_empty()
    }

    fn eat_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.eat(text))
    }

    fn take(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.keep(c.len_utf8());
        Some(c)
    }

    fn nested(&mut self, scan: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        (self.depth <= MAX_NESTING).then_some(())?;
        self.depth += 1;
        scan(self)?;
        self.depth -= 1;
        let mut pending = self.pending.last().into_iter();
        pending.all(|last| last.depth <= self.depth).then_some(())
    }

    /// The whole script, or a substitution up to its `)`.
    fn commands(&mut self) -> Option<()> {
        let (mut open, mut is_start) = (Vec::new(), true);
        loop {
            if self.eat_any(&[" \\\n", "\t\\\n", " ", "\t"]) {
                continue;
            }
            let last = open.last().copied();
            if self.rest.starts_with('#') {
                self.keep(self.rest.find('\n')?);
            } else if self.eat("\n") {
                for document in std::mem::take(&mut self.pending) {
                    self.body(&document)?;
                }
                is_start = true;
            } else if self.eat("<<<") {
                is_start = false;
            } else if self.eat("<<") {
                self.delimiter()?;
                is_start = false;
            } else if self.rest.starts_with("((") {
                self.arithmetic()?;
                is_start = true;
            } else if self.eat("(") {
                match last {
                    Some(Open::Pattern) => *open.last_mut()? = Open::PatternEnd,
                    _ => open.push(Open::Subshell),
                }
                is_start = true;
            } else if self.eat(")") {
                match open.pop() {
                    None if self.depth > 0 => return Some(()),
                    None | Some(Open::Subshell) => {}
                    Some(Open::PatternEnd) => open.push(Open::Branch),
                    Some(_) => return None,
                }
                is_start = true;
            } else if last == Some(Open::Branch) && self.eat_any(&[";;&", ";;", ";&"]) {
                *open.last_mut()? = Open::Pattern;
            } else if self.eat_any(&[";", "&", "|"]) {
                is_start = true;
            } else if !self.is_at_process() && self.eat_any(&[">&", "<&", ">|", "<", ">"]) {
                is_start = false;
            } else {
                let at = self.done.len();
                let word = self.word()?;
                match (last, word) {
                    // A regular expression has its own rules for `(`, `|` and `#`.
                    (_, "" | "=~") => return None,
                    _ if self.depth == 0 => {}
                    (Some(Open::Subject), _) => *open.last_mut()? = Open::In,
                    (Some(Open::In), "in") => *open.last_mut()? = Open::Pattern,
                    (Some(Open::In), _) => return None,
                    (Some(Open::Pattern), "esac") => drop(open.pop()),
                    (Some(Open::Pattern), _) => {
                        self.done.insert(at, '(');
                        *open.last_mut()? = Open::PatternEnd;
                    }
                    (Some(Open::PatternEnd), _) => {}
                    (Some(Open::Branch), "esac") if is_start => drop(open.pop()),
                    (_, "case") if is_start => open.push(Open::Subject),
                    (_, "case" | "esac") => return None,
                    _ => {}
                }
                is_start = word == "esac" || is_start && RESERVED.contains(&word);
            }
        }
    }

    fn is_at_process(&self) -> bool {
        self.rest.starts_with("<(") || self.rest.starts_with(">(")
    }

    fn word(&mut self) -> Option<&'a str> {
        let start = self.rest;
        let name = start.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
        // In a subscript `<<` is a shift.
        if !self.keep(name).is_empty() && self.eat("[") {
            self.enclosed(']', " \t\n;&|()<>[")?;
        }
        loop {
            if self.eat_any(&["<(", ">("]) {
                (!self.rest.starts_with('(')).then_some(())?;
                self.nested(Self::commands)?;
            } else if self.eat_any(&["=(", "@(", "!(", "?(", "+(", "*("]) {
                let inner = self.rest;
                self.enclosed(')', "\n(<#;")?;
                (!inner[..inner.len() - self.rest.len()].contains("case")).then_some(())?;
            } else if self.rest.starts_with(WORD_ENDS) {
                return Some(&start[..start.len() - self.rest.len()]);
            } else {
                self.piece(false)?;
            }
        }
    }

    /// One character, quotation or expansion.
    fn piece(&mut self, is_in_quotes: bool) -> Option<()> {
        match self.take()? {
            // A joined line can make one operator or reserved word out of two halves.
            '\\' => (self.take()? != '\n' || is_in_quotes).then_some(()),
            '\'' if !is_in_quotes => {
                self.keep(self.rest.find('\'')? + 1);
                Some(())
            }
            '"' => {
                while !self.eat("\"") {
                    self.piece(true)?;
                }
                Some(())
            }
            '`' => self.escaped('`'),
            '$' if self.rest.starts_with("((") => self.arithmetic(),
            '$' if self.eat("(") => self.substitution(),
            '$' if self.eat("{") => {
                let end = self.nested(|scan| scan.enclosed('}', "\n'(<{"));
                self.prepared.is_misread |= end.is_none() && self.rest.starts_with("<<");
                end
            }
            '$' if !is_in_quotes && self.eat("'") => self.escaped('\''),
            '$' if self.eat("$") => (!self.rest.starts_with(['(', '{', '[', '\''])).then_some(()),
            '$' if self.rest.starts_with('[') || self.rest.starts_with("\\\n") => None,
            _ => Some(()),
        }
    }

    /// After `$(`.
    fn substitution(&mut self) -> Option<()> {
        let (start, last) = (self.rest, self.pending.last());
        let is_lost = last.is_some();
        let end = self.nested(Self::commands);
        self.prepared.is_misread |= is_lost && end.is_none();
        end?;
        if is_lost {
            let inner = &start[..start.len() - self.rest.len() - 1];
            self.prepared.lost.push(inner.to_owned());
        }
        Some(())
    }

    fn enclosed(&mut self, end: char, unsure: &str) -> Option<()> {
        while !self.rest.starts_with(end) {
            (!self.rest.starts_with(|c| unsure.contains(c))).then_some(())?;
            self.piece(false)?;
        }
        self.take().map(drop)
    }

    fn escaped(&mut self, end: char) -> Option<()> {
        loop {
            match self.take()? {
                '\\' => drop(self.take()?),
                c if c == end => return Some(()),
                _ => {}
            }
        }
    }

    /// At `((`, which is two subshells unless the inner `)` has another right after it.
    fn arithmetic(&mut self) -> Option<()> {
        let mut depth = 0;
        let (end, _) = self.rest.char_indices().skip(1).find(|&(_, c)| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        })?;
        let (inner, rest) = (&self.rest[..end], self.rest[end..].strip_prefix("))")?);
        let has_commands = inner.contains("$(") && (inner.contains("<<") || inner.contains("case"));
        (!has_commands && !inner.contains(['\n', '\'', '"', '`', '\\', '#'])).then_some(())?;
        self.done += &inner.replace(";;", "; ;");
        self.done += "))";
        self.rest = rest;
        Some(())
    }

    /// After `<<`.
    fn delimiter(&mut self) -> Option<()> {
        let strips_tabs = self.eat("-");
        while self.eat_any(&[" ", "\t"]) {}
        let (mut delimiter, mut is_quoted, mut quote) = (String::new(), false, None);
        while quote.is_some() || !self.rest.starts_with(WORD_ENDS) {
            match (self.take()?, quote) {
                (c @ ('\'' | '"'), None) => (quote, is_quoted) = (Some(c), true),
                (c, Some(open)) if c == open => quote = None,
                ('\\', None) if self.rest.starts_with(char::is_alphanumeric) => is_quoted = true,
                (c, _) if c.is_alphanumeric() || "_-.: ".contains(c) => delimiter.push(c),
                _ => return None,
            }
        }
        let is_whole = !self.rest.starts_with('(') && !self.is_at_process();
        (is_whole && !delimiter.is_empty()).then_some(())?;
        self.pending.push(Pending {
            delimiter,
            is_quoted,
            strips_tabs,
            depth: self.depth,
        });
        Some(())
    }

    /// From the first line of a body to the end of its delimiter.
    fn body(&mut self, document: &Pending) -> Option<()> {
        (document.depth == self.depth).then_some(())?;
        let (mut length, mut text) = (0, String::new());
        let (end, after) = loop {
            let written = self.rest[length..].split_inclusive('\n').next()?;
            let line = match document.strips_tabs {
                true => written.trim_start_matches('\t'),
                false => written,
            };
            // In a substitution bash also ends a body at `EOF)`, and reads on after the `EOF`.
            let ends =
                |after: &&str| matches!(*after, "" | "\n") || self.depth > 0 && after.contains(')');
            if let Some(after) = line.strip_prefix(&document.delimiter).filter(ends) {
                break (written.len() - after.len(), after);
            }
            (document.is_quoted || !line.ends_with("\\\n")).then_some(())?;
            text += line;
            length += written.len();
        };
        let is_inert = document.is_quoted || !text.contains(['$', '`', '\\']);
        if is_inert && !self.documents.is_off && !text.contains(MARK) && text.pop().is_some() {
            self.done += &format!("{MARK}{}{MARK}\n", self.documents.bodies.len());
            self.rest = &self.rest[length..];
            let is_claimed = false;
            self.documents.bodies.push(Body { text, is_claimed });
        } else {
            self.keep(length);
        }
        self.keep(end);
        if !after.is_empty() && !self.eat("\n") {
            self.done.push('\n');
        }
        Some(())
    }
}
