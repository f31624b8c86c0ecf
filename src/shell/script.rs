//! Takes a shell command line apart into the simple commands that it could run.

use std::time::Duration;

use brush_parser::ParserOptions;
use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item, IoFileRedirectTarget as Target};
use brush_parser::word::{self, TildeExpr, WordPiece, WordPieceWithSource};
use cordon_parser::{Format, Limits, Parser};
use cordon_policy::Access;
use cordon_policy::tools::programs;
use cordon_policy::tools::script::{
    MAX_COMPOUND_NESTING, MAX_INNER_SCRIPTS, MAX_LENGTH, MAX_NESTING, Part, Script, TooComplex,
    Unparsed, Word,
};

use crate::documents::Documents;

/// Any command line. `brush_parser` panics on some, and on others backtracks or loops without end.
pub struct Shell;

impl Format for Shell {
    const NAME: &'static str = "shell";
    const LIMITS: Limits = Limits {
        input: MAX_LENGTH,
        output: 8 << 20,
        memory: 256 << 20,
        time: Duration::from_secs(5),
    };
    type Output = Result<Script, TooComplex>;

    fn parse(input: &[u8]) -> Self::Output {
        let line = String::from_utf8_lossy(input);
        let mut walker = Walker {
            documents: Documents::of(&line),
            ..Walker::default()
        };
        walker.script(&line)?;
        for body in std::mem::take(&mut walker.documents).unclaimed() {
            walker.guess(&body);
        }
        Ok(walker.script)
    }
}

pub fn parse(parser: &Parser, line: &str) -> Result<Script, Unparsed> {
    match parser.parse::<Shell>(line.as_bytes()) {
        Ok(script) => script.map_err(Unparsed::TooComplex),
        Err(failure) => Err(Unparsed::Failed(failure.to_string())),
    }
}

type Walked = Result<(), TooComplex>;

#[derive(Default)]
struct Walker {
    script: Script,
    documents: Documents,
    options: ParserOptions,
    depth: usize,
    compound_depth: usize,
    scripts: usize,
    is_quoted: bool,
}

impl Walker {
    fn script(&mut self, text: &str) -> Walked {
        if self.scripts > MAX_INNER_SCRIPTS {
            return Err(TooComplex::InnerScripts);
        }
        self.scripts += 1;
        let prepared = self.documents.set_aside(text);
        if prepared.is_misread {
            self.guess(text);
        }
        let text = &prepared.text;
        self.nested(|walker| {
            for script in &prepared.lost {
                walker.intricate();
                walker.script(script)?;
            }
            let tokens = brush_parser::tokenize_str(text).ok();
            let parse = |tokens: Vec<_>| brush_parser::parse_tokens(&tokens, &walker.options).ok();
            match tokens.and_then(parse) {
                Some(program) => {
                    let mut lists = program.complete_commands.iter();
                    lists.try_for_each(|list| walker.list(list))
                }
                None => {
                    walker.guess(text);
                    Ok(())
                }
            }
        })
    }

    fn nested(&mut self, walk: impl FnOnce(&mut Self) -> Walked) -> Walked {
        if self.depth > MAX_NESTING {
            return Err(TooComplex::Nesting);
        }
        self.depth += 1;
        walk(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// A shell runs the lines before a syntax error, so a deny must still see them.
    fn guess(&mut self, text: &str) {
        self.script.is_guessed = true;
        for piece in text.split([';', '&', '|', '\n', '(', ')', '`']) {
            let word = |raw: &str| Word {
                raw: raw.to_owned(),
                text: raw.replace(['"', '\'', '\\'], ""),
                is_dynamic: raw.contains("$HOME") || raw.contains("${HOME}"),
                is_from_home: raw == "~" || raw.starts_with("~/"),
            };
            self.script.parts.push(Part {
                words: piece.split_whitespace().map(word).collect(),
                ..Part::default()
            });
        }
    }

    fn intricate(&mut self) {
        self.script.is_intricate |= !self.is_quoted;
    }

    fn list(&mut self, list: &ast::CompoundList) -> Walked {
        if self.compound_depth > MAX_COMPOUND_NESTING {
            return Err(TooComplex::CompoundNesting);
        }
        self.compound_depth += 1;
        for ast::CompoundListItem(chain, separator) in &list.0 {
            if matches!(separator, ast::SeparatorOperator::Async) {
                self.intricate();
            }
            for (_, pipeline) in chain {
                let mut texts = Vec::new();
                for command in &pipeline.seq {
                    self.command(command)?;
                    let last = self.script.parts.last().filter(|_| pipeline.seq.len() > 1);
                    texts.extend(last.map(|part| programs::line(&part.words)));
                }
                if texts.len() > 1 {
                    self.script
                        .pipelines
                        .extend([texts.join(" | "), texts.join("|")]);
                }
            }
        }
        self.compound_depth -= 1;
        Ok(())
    }

    fn command(&mut self, command: &ast::Command) -> Walked {
        let redirections = match command {
            ast::Command::Simple(simple) => return self.simple(simple),
            ast::Command::Compound(compound, redirections) => {
                self.compound(compound)?;
                redirections
            }
            ast::Command::Function(function) => {
                self.compound(&function.body.0)?;
                &function.body.1
            }
            ast::Command::ExtendedTest(test, redirections) => {
                self.expansions(&test.expr.to_string())?;
                redirections
            }
        };
        self.intricate();
        let mut part = self.part();
        for redirection in redirections.iter().flat_map(|list| &list.0) {
            self.redirection(redirection, &mut part, &mut Vec::new())?;
        }
        self.script.parts.push(part);
        Ok(())
    }

    fn compound(&mut self, compound: &ast::CompoundCommand) -> Walked {
        use ast::CompoundCommand as Kind;
        match compound {
            Kind::BraceGroup(group) => self.list(&group.list),
            Kind::Subshell(subshell) => self.list(&subshell.list),
            Kind::Coprocess(coprocess) => self.command(&coprocess.body),
            Kind::Arithmetic(arithmetic) => {
                // `( (a) )` is two subshells to bash, and arithmetic to the parser.
                if parenthesis_depth(&arithmetic.expr.value) > MAX_COMPOUND_NESTING {
                    return Err(TooComplex::CompoundNesting);
                }
                self.expansions(&arithmetic.expr.value)?;
                let was_guessed = self.script.is_guessed;
                self.guess(&arithmetic.expr.value);
                self.script.is_guessed = was_guessed;
                Ok(())
            }
            Kind::ArithmeticForClause(clause) => {
                let steps = [&clause.initializer, &clause.condition, &clause.updater];
                for step in steps.into_iter().flatten() {
                    self.expansions(&step.value)?;
                }
                self.list(&clause.body.list)
            }
            Kind::ForClause(clause) => {
                for value in clause.values.iter().flatten() {
                    self.word(value)?;
                }
                self.list(&clause.body.list)
            }
            Kind::CaseClause(clause) => {
                self.word(&clause.value)?;
                for case in &clause.cases {
                    for pattern in &case.patterns {
                        self.word(pattern)?;
                    }
                    case.cmd.iter().try_for_each(|list| self.list(list))?;
                }
                Ok(())
            }
            Kind::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let elses = elses.flat_map(|other| other.condition.iter().chain([&other.body]));
                let mut lists = [&clause.condition, &clause.then].into_iter().chain(elses);
                lists.try_for_each(|list| self.list(list))
            }
            Kind::WhileClause(clause) | Kind::UntilClause(clause) => {
                self.list(&clause.0)?;
                self.list(&clause.1.list)
            }
        }
    }

    fn part(&self) -> Part {
        Part {
            is_quoted: self.is_quoted,
            ..Part::default()
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> Walked {
        let mut part = self.part();
        let mut input = Vec::new();
        let name = simple.word_or_name.clone().map(Item::Word);
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        let suffix = simple.suffix.iter().flat_map(|suffix| &suffix.0);
        for item in prefix.chain(&name).chain(suffix) {
            match item {
                Item::AssignmentWord(assignment, word) if part.words.is_empty() => {
                    self.word(word)?;
                    part.assigned.push(assignment.name.to_string());
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    part.words.push(self.word(word)?)
                }
                Item::IoRedirect(redirection) => {
                    self.redirection(redirection, &mut part, &mut input)?
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.intricate();
                    self.list(&subshell.list)?;
                }
            }
        }
        let was_quoted = std::mem::replace(&mut self.is_quoted, true);
        for script in programs::scripts_in(&part.words, &input)? {
            self.script(&script)?;
        }
        self.is_quoted = was_quoted;
        self.script.parts.push(part);
        Ok(())
    }

    /// Text that the redirection feeds to the command is added to `input`.
    fn redirection(
        &mut self,
        redirection: &ast::IoRedirect,
        part: &mut Part,
        input: &mut Vec<String>,
    ) -> Walked {
        use ast::IoFileRedirectKind::{DuplicateInput, Read};
        match redirection {
            ast::IoRedirect::File(_, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                let is_descriptor = word.value.chars().all(|c| c.is_ascii_digit() || c == '-');
                if !(is_descriptor
                    && matches!(redirection, ast::IoRedirect::File(.., Target::Duplicate(_))))
                {
                    let reads = matches!(kind, Read | DuplicateInput);
                    let access = if reads { Access::Read } else { Access::Write };
                    part.redirections.push((access, self.word(word)?));
                }
            }
            ast::IoRedirect::File(.., Target::Fd(_)) => {}
            ast::IoRedirect::File(.., Target::ProcessSubstitution(_, subshell)) => {
                self.intricate();
                self.list(&subshell.list)?;
            }
            ast::IoRedirect::OutputAndError(word, _) => {
                part.redirections.push((Access::Write, self.word(word)?))
            }
            ast::IoRedirect::HereString(_, word) => input.push(self.word(word)?.text),
            ast::IoRedirect::HereDocument(_, document) => {
                if document.requires_expansion {
                    self.expansions(&document.doc.value)?;
                }
                input.push(self.documents.claim(&document.doc.value));
            }
        }
        Ok(())
    }

    /// Finds the substitutions in text in which quotes protect nothing.
    fn expansions(&mut self, text: &str) -> Walked {
        if !text.contains("$(") && !text.contains('`') {
            return Ok(());
        }
        self.nested(|walker| walker.read(text, word::parse_heredoc).map(drop))
    }

    fn word(&mut self, word: &ast::Word) -> Result<Word, TooComplex> {
        self.read(&word.value, word::parse)
    }

    fn read<E>(
        &mut self,
        raw: &str,
        parse: fn(&str, &ParserOptions) -> Result<Vec<WordPieceWithSource>, E>,
    ) -> Result<Word, TooComplex> {
        let mut word = Word {
            raw: raw.to_owned(),
            ..Word::default()
        };
        match parse(raw, &self.options) {
            Ok(pieces) => self.pieces(&pieces, false, &mut word)?,
            Err(_) => self.guess(raw),
        }
        word.raw = self.documents.restore(raw);
        word.text = self.documents.restore(&word.text);
        Ok(word)
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        is_in_quotes: bool,
        word: &mut Word,
    ) -> Walked {
        for piece in pieces {
            let written = word.raw.get(piece.start_index..piece.end_index);
            let written = written.unwrap_or_default().to_owned();
            match &piece.piece {
                WordPiece::Text(text) => {
                    let has_braces =
                        text.contains('{') && (word.raw.contains(',') || text.contains(".."));
                    word.is_dynamic |= has_braces && !is_in_quotes;
                    word.text.push_str(text);
                }
                WordPiece::SingleQuotedText(text) => word.text.push_str(text),
                WordPiece::EscapeSequence(text) => {
                    word.text.push_str(text.get(1..).unwrap_or(text))
                }
                WordPiece::AnsiCQuotedText(text) => {
                    word.is_dynamic |= text.contains('\\');
                    word.text.push_str(text);
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, true, word)?;
                }
                WordPiece::TildeExpansion(TildeExpr::Home) if word.text.is_empty() => {
                    word.is_from_home = true;
                    word.text.push('~');
                }
                other => {
                    match other {
                        WordPiece::CommandSubstitution(script)
                        | WordPiece::BackquotedCommandSubstitution(script) => {
                            self.intricate();
                            self.script(script)?;
                        }
                        WordPiece::ArithmeticExpression(arithmetic) => {
                            self.intricate();
                            self.expansions(&arithmetic.value)?;
                        }
                        // Operators inside `${…}` can assign, and evaluate text as code.
                        _ if written
                            .contains(|c: char| !c.is_alphanumeric() && !"$_{}?~".contains(c)) =>
                        {
                            self.intricate();
                            self.expansions(written.get(1..).unwrap_or_default())?;
                        }
                        _ => {}
                    }
                    word.is_dynamic = true;
                    word.text.push_str(&written);
                }
            }
        }
        Ok(())
    }
}

fn parenthesis_depth(text: &str) -> usize {
    let depths = text.chars().scan(0usize, |depth, c| {
        *depth = (*depth + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
