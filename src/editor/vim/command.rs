//! The grammar of normal mode: `[count] key`, or `[count] operator [count] target`.

const LARGEST_COUNT: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Delete,
    Change,
    Yank,
    Indent,
    Dedent,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Find {
    pub target: char,
    pub is_forward: bool,
    /// It stops one short, as `t` does.
    pub is_till: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Motion {
    /// One that is a single key.
    Key(char),
    FirstLine,
    /// `gj` and `gk`, with the direction.
    Row(isize),
    Find(Find),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Motion(Motion),
    Lines,
    Object { kind: char, is_around: bool },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Move(Motion),
    Operate(Operator, Target),
    /// With the key that began it.
    Insert(char),
    Replace(char),
    Put {
        is_after: bool,
    },
    SwapCase,
    Join,
    Undo,
    Redo,
    Repeat,
}

#[derive(Clone, Copy)]
pub struct Command {
    pub verb: Verb,
    pub count: Option<usize>,
}

pub enum Unparsed {
    Incomplete,
    Invalid,
}

struct Keys<'a>(&'a str);

pub fn parse(keys: &str) -> Result<Command, Unparsed> {
    let mut keys = Keys(keys);
    let mut count = keys.count();
    let with = |operator, key| Verb::Operate(operator, Target::Motion(Motion::Key(key)));
    let verb = match keys.next()? {
        key @ ('d' | 'c' | 'y' | '>' | '<') => {
            if let Some(second) = keys.count() {
                count = Some((count.unwrap_or(1) * second).min(LARGEST_COUNT));
            }
            let operator = match key {
                'd' => Operator::Delete,
                'c' => Operator::Change,
                'y' => Operator::Yank,
                '>' => Operator::Indent,
                _ => Operator::Dedent,
            };
            Verb::Operate(operator, keys.target(key)?)
        }
        key @ ('i' | 'a' | 'I' | 'A' | 'o' | 'O') => Verb::Insert(key),
        'x' => with(Operator::Delete, 'l'),
        'X' => with(Operator::Delete, 'h'),
        'D' => with(Operator::Delete, '$'),
        's' => with(Operator::Change, 'l'),
        'C' => with(Operator::Change, '$'),
        'S' => Verb::Operate(Operator::Change, Target::Lines),
        'Y' => Verb::Operate(Operator::Yank, Target::Lines),
        'r' => Verb::Replace(keys.next()?),
        'p' => Verb::Put { is_after: true },
        'P' => Verb::Put { is_after: false },
        '~' => Verb::SwapCase,
        'J' => Verb::Join,
        'u' => Verb::Undo,
        '\x12' => Verb::Redo,
        '.' => Verb::Repeat,
        key => Verb::Move(keys.motion(key)?),
    };
    Ok(Command { verb, count })
}

impl Keys<'_> {
    fn next(&mut self) -> Result<char, Unparsed> {
        let key = self.0.chars().next().ok_or(Unparsed::Incomplete)?;
        self.0 = &self.0[key.len_utf8()..];
        Ok(key)
    }

    fn count(&mut self) -> Option<usize> {
        let rest = self.0.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &self.0[..self.0.len() - rest.len()];
        if digits.is_empty() || digits.starts_with('0') {
            return None;
        }
        self.0 = rest;
        Some(digits.parse().unwrap_or(usize::MAX).min(LARGEST_COUNT))
    }

    fn target(&mut self, operator: char) -> Result<Target, Unparsed> {
        Ok(match self.next()? {
            key if key == operator => Target::Lines,
            key @ ('i' | 'a') => Target::Object {
                kind: self.next()?,
                is_around: key == 'a',
            },
            key => Target::Motion(self.motion(key)?),
        })
    }

    fn motion(&mut self, key: char) -> Result<Motion, Unparsed> {
        Ok(match key {
            'f' | 'F' | 't' | 'T' => Motion::Find(Find {
                target: self.next()?,
                is_forward: key.is_lowercase(),
                is_till: key.eq_ignore_ascii_case(&'t'),
            }),
            'g' => match self.next()? {
                'g' => Motion::FirstLine,
                'j' => Motion::Row(1),
                'k' => Motion::Row(-1),
                _ => return Err(Unparsed::Invalid),
            },
            ' ' => Motion::Key('l'),
            key if "hljkwbeWBE0^$G;,".contains(key) => Motion::Key(key),
            _ => return Err(Unparsed::Invalid),
        })
    }
}
