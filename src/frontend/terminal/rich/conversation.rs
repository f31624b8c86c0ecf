//! The conversation on its way to the scrollback. What is finished is drawn once; only what is still
//! happening is drawn in each frame.

use std::collections::VecDeque;

use ratatui::style::{Style, Stylize};
use serde_json::Value;

use crate::terminal::chat::Refusal;
use crate::terminal::draw::call::Call;
use crate::terminal::draw::entry::Entry;
use crate::terminal::draw::stream::Stream;
use crate::terminal::draw::text::{Piece, Row, last, marked, paragraphs, tail};
use crate::terminal::json::{items, text, text_of};

/// How many entries the transcript goes back.
const KEPT: usize = 2000;
const THINKING_ROWS: usize = 3;
const MOST_RUNNING: usize = 12;

#[derive(Default)]
pub struct Conversation {
    pub width: usize,
    /// Paths are shown from here.
    pub cwd: String,
    log: VecDeque<Entry>,
    /// Rows that wait to be painted.
    settled: Vec<Row>,
    answer: Option<(Stream, String)>,
    thinking: String,
    /// The blocks of this reply that came in pieces, and will come again whole.
    streamed: Vec<String>,
    /// Each with the refusals that it has met.
    running: Vec<(Call, Vec<Entry>)>,
}

impl Conversation {
    pub fn add(&mut self, entry: Entry) {
        self.end_block();
        self.settled.extend(entry.rows(self.width, false));
        self.keep(entry);
    }

    fn keep(&mut self, entry: Entry) {
        if self.log.len() == KEPT {
            self.log.pop_front();
        }
        self.log.push_back(entry);
    }

    /// It is shown beneath the call that met it.
    pub fn add_refusal(&mut self, refusal: Refusal, key: String) {
        let id = refusal.tool_use_id.clone();
        let entry = Entry::Refusal(refusal, key);
        let mut running = self.running.iter_mut();
        match running.find(|(call, _)| id.as_ref().is_none_or(|id| call.id == *id)) {
            Some((_, refusals)) => refusals.push(entry),
            None => self.add(entry),
        }
    }

    pub fn take(&mut self, line: &Value) {
        let parent = line["parent_tool_use_id"].as_str();
        if line["subtype"] == "cordon_output" {
            self.feed(text(&line["tool_use_id"]), |call| {
                call.add_output(text(&line["text"]))
            });
        } else if line["type"] == "stream_event" && parent.is_none() {
            self.take_event(&line["event"]);
        }
        for block in items(&line["message"]["content"]) {
            let new_call = || {
                Call::new(
                    text(&block["id"]),
                    text(&block["name"]),
                    &block["input"],
                    &self.cwd,
                )
            };
            match (text(&block["type"]), parent) {
                ("tool_use", Some(parent)) => {
                    let step = new_call();
                    self.feed(parent, |call| call.add_step(&step));
                }
                ("tool_use", None) => {
                    let call = new_call();
                    self.end_block();
                    self.running.push((call, Vec::new()));
                }
                ("tool_result", None) => self.finish_call(block, &line["tool_use_result"]),
                ("text", None) if line["type"] == "assistant" => {
                    self.take_whole(text(&block["text"]), Entry::Answer)
                }
                ("thinking", None) => self.take_whole(text(&block["thinking"]), Entry::Thinking),
                _ => {}
            }
        }
    }

    /// A line of a conversation that is being resumed, in which prompts are not marked as such.
    pub fn take_earlier(&mut self, line: &Value) {
        let content = &line["message"]["content"];
        match line["type"] == "user" && content[0]["type"] != "tool_result" {
            true => self.add(Entry::Prompt(text_of(content))),
            false => self.take(line),
        }
    }

    fn feed(&mut self, id: &str, change: impl FnOnce(&mut Call)) {
        if let Some((call, _)) = self.running.iter_mut().find(|(call, _)| call.id == id) {
            change(call);
        }
    }

    fn take_event(&mut self, event: &Value) {
        let delta = &event["delta"];
        match (text(&event["type"]), text(&delta["type"])) {
            (_, "text_delta") => {
                if self.answer.is_none() {
                    self.end_block();
                }
                let (stream, whole) = self.answer.get_or_insert_default();
                stream.push(text(&delta["text"]));
                *whole += text(&delta["text"]);
            }
            (_, "thinking_delta") => self.thinking += text(&delta["thinking"]),
            ("content_block_stop" | "message_start", _) => self.end_block(),
            _ => {}
        }
    }

    fn take_whole(&mut self, block: &str, entry: fn(String) -> Entry) {
        self.end_block();
        match self
            .streamed
            .iter()
            .position(|streamed| streamed.trim() == block.trim())
        {
            Some(index) => drop(self.streamed.drain(..=index)),
            None if block.trim().is_empty() => {}
            None => self.add(entry(block.to_owned())),
        }
    }

    pub fn end_block(&mut self) {
        if let Some((stream, whole)) = self.answer.take() {
            self.settled.extend(stream.finish(self.width));
            self.streamed.push(whole.clone());
            self.keep(Entry::Answer(whole));
        }
        let thinking = std::mem::take(&mut self.thinking);
        if !thinking.trim().is_empty() {
            self.streamed.push(thinking.clone());
            self.add(Entry::Thinking(thinking));
        }
    }

    fn finish_call(&mut self, result: &Value, details: &Value) {
        let finished = self
            .running
            .extract_if(.., |(call, _)| result["tool_use_id"] == call.id)
            .next();
        if let Some((mut call, refusals)) = finished {
            call.finish(&result["content"], result["is_error"] == true, details);
            let call = (!call.is_bookkeeping()).then_some(Entry::Call(call));
            call.into_iter()
                .chain(refusals)
                .for_each(|entry| self.add(entry));
        }
    }

    pub fn end_turn(&mut self) {
        self.end_block();
        self.streamed.clear();
        for (mut call, refusals) in std::mem::take(&mut self.running) {
            call.finish(&"It did not finish.".into(), true, &Value::Null);
            [Entry::Call(call)]
                .into_iter()
                .chain(refusals)
                .for_each(|entry| self.add(entry));
        }
    }

    pub fn is_thinking(&self) -> bool {
        !self.thinking.is_empty()
    }

    pub fn runs_a_command(&self) -> bool {
        self.running.iter().any(|(call, _)| call.tool == "Bash")
    }

    pub fn settled(&mut self) -> Vec<Row> {
        if let Some((stream, _)) = &mut self.answer {
            self.settled.extend(stream.settled(self.width));
        }
        std::mem::take(&mut self.settled)
    }

    /// `mark` stands before each running call.
    pub fn live(&self, mark: &Piece) -> Vec<Row> {
        let mut rows = Vec::new();
        if let Some((stream, _)) = &self.answer {
            rows.extend(stream.unsettled(self.width));
        } else if self.is_thinking() {
            let thoughts = paragraphs(
                tail(self.thinking.trim(), 2000),
                Style::new().dim().italic(),
                self.width - 2,
            );
            rows.push(Row::default());
            rows.extend(marked("∴ ".dim(), last(thoughts, THINKING_ROWS)));
        }
        for (call, refusals) in self
            .running
            .iter()
            .filter(|(call, _)| !call.is_bookkeeping())
            .take(MOST_RUNNING)
        {
            rows.push(Row::default());
            rows.extend(call.running(mark.clone(), self.width));
            rows.extend(
                refusals
                    .last()
                    .into_iter()
                    .flat_map(|refusal| refusal.rows(self.width, false)),
            );
        }
        rows
    }

    /// Has the last screenful painted again, at today's width.
    pub fn settle_again(&mut self, height: usize) {
        let mut rows = Vec::new();
        for entry in self.log.iter().rev() {
            rows.splice(..0, entry.rows(self.width, false));
            if rows.len() >= height {
                break;
            }
        }
        self.settled = last(rows, height);
    }

    /// All that is kept, with nothing folded.
    pub fn transcript(&self) -> Vec<Row> {
        self.log
            .iter()
            .flat_map(|entry| entry.rows(self.width, true))
            .collect()
    }
}
