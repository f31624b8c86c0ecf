//! The pattern in `Bash(…)`.

/// Without `*` a pattern is exact. `*` spans spaces. A final ` *` or `:*` means "alone or with
/// arguments", so `git *` matches `git` and `git log` but not `gitk`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandPattern {
    /// The text between the stars.
    pieces: Vec<String>,
    /// May be followed by a space and anything.
    is_prefix: bool,
}

impl CommandPattern {
    /// The narrow reading, for allows: before `:*` a star is just a star.
    pub fn strict(text: &str) -> Self {
        if let Some(prefix) = text.strip_suffix(":*") {
            return Self {
                pieces: vec![split(prefix).join("*")],
                is_prefix: true,
            };
        }
        let prefix = text
            .strip_suffix(" *")
            .map(split)
            .filter(|pieces| pieces.len() == 1);
        Self {
            is_prefix: prefix.is_some(),
            pieces: prefix.unwrap_or_else(|| split(text)),
        }
    }

    /// Every evident reading, for denies and asks. Spacing is free, `:*` works anywhere, and the
    /// colon in `npm run test:*` may also be part of the command.
    pub fn evident(text: &str) -> Vec<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut texts = vec![text.replace(" :*", " *").replace(":*", " *")];
        // Commands are compared with their quotes removed.
        if text.contains(['"', '\'']) {
            texts.push(texts[0].replace(['"', '\''], ""));
        }
        if text.contains(":*") && !text.contains(" :*") {
            texts.push(text);
        }
        let reading = |text: String| {
            let prefix = text.strip_suffix(" *");
            Self {
                pieces: split(prefix.unwrap_or(&text)),
                is_prefix: prefix.is_some(),
            }
        };
        texts.into_iter().map(reading).collect()
    }

    /// The same, alone or with arguments.
    pub fn with_arguments(self) -> Self {
        Self {
            is_prefix: true,
            ..self
        }
    }

    pub fn is_exact(&self) -> bool {
        !self.is_prefix && self.pieces.len() == 1
    }

    /// The first word that every matching command holds.
    pub fn first_word(&self) -> &str {
        let mut words = self
            .pieces
            .iter()
            .flat_map(|piece| piece.split_whitespace());
        words.next().unwrap_or_default()
    }

    /// The pattern with a NUL for each star. No command holds a NUL, so only a wildcard matches one.
    pub fn outline(&self) -> String {
        self.pieces.join("\0")
    }

    /// The shortest command that matches.
    pub fn example(&self) -> String {
        self.pieces.concat()
    }

    /// Whether every command that `other` matches is surely matched by this.
    pub fn covers(&self, other: &Self) -> bool {
        let widest = other.outline();
        self.matches(&widest) && (!other.is_prefix || self.matches(&format!("{widest} \0")))
    }

    pub fn matches(&self, command: &str) -> bool {
        let Some((first, others)) = self.pieces.split_first() else {
            return false;
        };
        let Some(mut rest) = command.strip_prefix(first.as_str()) else {
            return false;
        };
        let Some((last, middle)) = others.split_last() else {
            return rest.is_empty() || self.is_prefix && rest.starts_with(' ');
        };
        for piece in middle {
            match rest.split_once(piece.as_str()) {
                Some((_, after)) => rest = after,
                None => return false,
            }
        }
        rest.ends_with(last.as_str()) || self.is_prefix && rest.contains(&format!("{last} "))
    }
}

/// Splits at each `*`. A backslash makes a star, a bracket or itself plain.
fn split(text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut piece = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '*' => pieces.push(std::mem::take(&mut piece)),
            '\\' => piece.push(chars.next_if(|c| "*()\\".contains(*c)).unwrap_or(c)),
            _ => piece.push(c),
        }
    }
    pieces.push(piece);
    pieces
}
