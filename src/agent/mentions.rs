//! `@path` in a prompt, and the names that complete it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::cancel::Cancel;
use crate::files::{Operation, Outcome, Scope};
use crate::frontend::Answer;
use crate::halt::Halt;
use crate::message::{Block, Rest, ToolUse, text_of};
use crate::session::Session;
use crate::{lock, text};

const MOST_MENTIONS: usize = 20;
const MOST_OFFERED: usize = 50;
/// How long a list of names serves. Each list costs a sandbox and a record in the log.
const FRESH: Duration = Duration::from_secs(10);

/// `cordon_files`
pub fn complete(session: &Session, request: &Value) -> Answer {
    let names = names(session).map_err(|error| format!("{error:#}"))?;
    let query = text(&request["query"])
        .trim_start_matches("./")
        .to_lowercase();
    let ranked = names
        .iter()
        .filter_map(|name| Some((rank(&name.to_lowercase(), &query)?, name.len(), name)));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    let best = ranked
        .iter()
        .take(MOST_OFFERED)
        .map(|(.., name)| json!(name));
    Ok(json!({"files": best.collect::<Value>()}))
}

fn names(session: &Session) -> anyhow::Result<Arc<Vec<String>>> {
    let mut kept = lock(&session.client.names);
    if let Some((_, names)) = kept.as_ref().filter(|(made, _)| made.elapsed() < FRESH) {
        return Ok(Arc::clone(names));
    }
    let (start, cancel) = (session.cwd(), &Cancel::default());
    let screens: String =
        session
            .supervisor
            .call("agent.screens", json!({"start": start}), cancel)?;
    let screens = postcard::from_bytes(&hex::decode(screens)?)?;
    let operation = Operation::Names(Scope {
        cwd: start.clone(),
        start,
        screens,
    });
    let Outcome::Found(found) =
        session
            .supervisor
            .run_file_operation(&operation, &["Names"], cancel)?
    else {
        anyhow::bail!("the files could not be listed");
    };
    Ok(Arc::clone(
        &kept.insert((Instant::now(), Arc::new(found.lines))).1,
    ))
}

/// The lower the better. Both are in lower case.
fn rank(path: &str, query: &str) -> Option<u8> {
    let name = path.trim_end_matches('/').rsplit('/').next()?;
    let mut letters = path.chars();
    let has_letters = query
        .chars()
        .all(|wanted| letters.any(|letter| letter == wanted));
    let tests = [
        path.starts_with(query),
        name.starts_with(query),
        name.contains(query),
        path.contains(query),
        has_letters,
    ];
    (0..)
        .zip(tests)
        .find_map(|(rank, holds)| holds.then_some(rank))
}

/// Each `@word` and `@"some words"` that does not stand inside a word.
fn mentions(prompt: &str) -> impl Iterator<Item = &str> {
    let starts = prompt.match_indices('@').filter(|(at, _)| {
        let before = prompt[..*at].chars().next_back();
        before.is_none_or(|before| before.is_whitespace() || before == '(')
    });
    starts.filter_map(|(at, _)| {
        let rest = &prompt[at + 1..];
        let rest = &rest[..rest.floor_char_boundary(libc::PATH_MAX as usize)];
        match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').map(|(inside, _)| inside),
            None => rest.split(char::is_whitespace).next(),
        }
    })
}

/// Parts `path#L10-20` into the path and the input of Read that chooses those lines.
fn split_lines(mention: &str) -> (&str, Value) {
    let parse = || {
        let (path, lines) = mention.rsplit_once("#L")?;
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let (first, last): (u32, u32) = (
            first.parse().ok()?,
            last.trim_start_matches('L').parse().ok()?,
        );
        Some((
            path,
            json!({"offset": first.max(1), "limit": u64::from(last.saturating_sub(first)) + 1}),
        ))
    };
    parse().unwrap_or((mention, json!({})))
}

impl Agent<'_> {
    /// The files that `prompt` names. Each is read as by a call of the model's, so the rules and
    /// the hooks for Read hold. A word that names no file is left alone.
    pub fn mentioned_files(&self, prompt: &str) -> Result<Vec<Block>, Halt> {
        let (mut blocks, mut seen) = (Vec::new(), Vec::new());
        if lock(&self.session.current).is_verbatim {
            return Ok(blocks);
        }
        for mention in mentions(prompt) {
            let bare = mention.trim_end_matches(['.', ',', ';', ':', '!', '?', ')']);
            let found = [mention, bare].into_iter().find_map(|mention| {
                let (path, input) = split_lines(mention);
                let file = self
                    .locate(path)
                    .metadata()
                    .ok()
                    .filter(|_| !path.is_empty())?;
                Some((mention, path, input, file.is_dir()))
            });
            let Some((mention, path, mut input, is_folder)) =
                found.filter(|it| !seen.contains(&it.0))
            else {
                continue;
            };
            if seen.len() == MOST_MENTIONS {
                self.session
                    .frontend
                    .notice(format!("only the first {MOST_MENTIONS} files are attached"));
                break;
            }
            seen.push(mention);
            input["file_path"] = json!(self.locate(path));
            let (name, input) = match is_folder {
                true => ("Glob", json!({"path": input["file_path"], "pattern": "*"})),
                false => ("Read", input),
            };
            blocks.extend(self.attach(
                mention,
                ToolUse {
                    id: new_id(),
                    name: name.to_owned(),
                    input,
                    rest: Rest::new(),
                },
            )?);
        }
        Ok(blocks)
    }

    fn attach(&self, mention: &str, call: ToolUse) -> Result<Vec<Block>, Halt> {
        let (result, notes) = self.run_alone(&call)?;
        let content = result.content.into_blocks();
        if result.is_error == Some(true) {
            let why = format!("@{mention} is not attached: {}", text_of(&content, "\n"));
            self.session.frontend.notice(&why);
            return Ok(vec![Block::note(why)]);
        }
        let (texts, attachments): (Vec<_>, _) = content
            .into_iter()
            .partition(|block| matches!(block, Block::Text { .. }));
        let head = format!(
            "The user has attached {mention}. This is what {} gives for it:\n{}",
            call.name,
            text_of(&texts, "\n")
        );
        Ok([vec![Block::note(head)], attachments, notes].concat())
    }
}
