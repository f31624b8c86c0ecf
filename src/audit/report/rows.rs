//! Records as rows of a table.

use std::fmt::{self, Write};

use super::html::{Number, Tag, Text};
use crate::{Kind, Record, Severity};

/// For the lists of scrubs and approvals: rows, and bytes.
const LISTED: (u64, usize) = (200, 400 << 10);

#[derive(Default)]
pub struct Table {
    pub rows: String,
    pub listed: u64,
    pub left_out: u64,
}

impl Table {
    /// Adds a row that names its session, if there is room.
    pub fn add(&mut self, record: &Record) {
        if self.listed < LISTED.0 && self.rows.len() < LISTED.1 {
            self.rows += &row(record, &record.session);
            self.listed += 1;
        } else {
            self.left_out += 1;
        }
    }

    pub fn count(&self) -> u64 {
        self.listed + self.left_out
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.listed {
            0 if self.left_out == 0 => f.write_str("<p class=none>None.</p>")?,
            0 => {}
            _ => write!(
                f,
                "<table class=events><thead><tr><th>Time<th>Decision<th>Type<th>Target<th>By\
                 <th>Rule<th>Count<tbody>{}</table>",
                self.rows
            )?,
        }
        if self.left_out > 0 {
            write!(
                f,
                "<p class=note>{} more record(s) are counted and not listed. \
                 <code>cordon audit list</code> has them all.</p>",
                Number(self.left_out)
            )?;
        }
        Ok(())
    }
}

pub fn time(record: &Record) -> String {
    let time = record.timestamp().map(|time| time.strftime("%F %T"));
    time.map(|time| time.to_string()).unwrap_or_default()
}

/// What a record is about, and what else it says.
pub fn subject_and_note(record: &Record) -> (String, String) {
    let place = record.target().filter(|_| record.is_about_its_command());
    let notes = [
        record.subject(),
        place.map(|place| format!("in {place}")),
        record.figures(),
        record.detail.clone(),
    ];
    let mut notes = notes.into_iter().flatten();
    let subject = notes.next().unwrap_or_default();
    (subject, notes.collect::<Vec<_>>().join("; "))
}

pub fn row(record: &Record, session: &str) -> String {
    let (decision, kind) = (record.decision_name(), record.kind.name());
    let (subject, note) = subject_and_note(record);
    let actor = record.approver.as_ref().or(record.process.as_ref());
    // These tell of something, and decide nothing.
    let tells = matches!(
        record.kind,
        Kind::Session | Kind::Prompt | Kind::Tool | Kind::Exit | Kind::Gap | Kind::Unconfined
    );
    let mut row = format!(
        "\n<tr data-decision={decision} data-type={kind}><td>{} <small>{}</small> <td>",
        time(record),
        Text(session),
    );
    let _ = match (record.report_only, tells) {
        (true, _) => row.write_str("<span class='tag ask'>report only</span> "),
        (_, true) => Ok(()),
        _ => write!(row, "<span class='tag {decision}'>{decision}</span> "),
    };
    if record.severity() >= Severity::Medium {
        let _ = write!(row, "{} ", Tag(record.severity()));
    }
    let is_usual = record.kind == Kind::Command && record.severity() == Severity::Info;
    let shows_rule = !tells && !is_usual || record.kind == Kind::Prompt && record.detail.is_none();
    let (rule, source) = match shows_rule {
        true => (record.rule.as_str(), record.source.as_str()),
        false => ("", ""),
    };
    let _ = write!(
        row,
        "<td>{kind} <small>{}</small> <td><code>{}</code> <small>{}</small> <td>{} \
         <td><code>{}</code> <small>{}</small> <td data-count={}>{}",
        Text(record.operation.as_deref().unwrap_or_default()),
        Text(&subject),
        Text(&note),
        Text(actor.map_or("", String::as_str)),
        Text(rule),
        Text(source),
        record.count,
        Number(record.count),
    );
    row
}
