//! The page's markup.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256};

use super::digest::{Digest, Listing, Ranking, Row, Sheet};
use super::html::{Number, Text};
use super::timeline;
use crate::Status;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const RANKED: usize = 10;

/// `is_filtered` says that the digest has not seen every record of its sessions.
pub fn page(digest: &Digest, is_filtered: bool) -> String {
    let mut out = String::new();
    write(&mut out, digest, is_filtered).expect("a string takes any text");
    out
}

fn write(out: &mut String, digest: &Digest, is_filtered: bool) -> fmt::Result {
    // The browser runs and loads nothing but these two, whatever else might get into the page.
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; base-uri 'none'; \
         form-action 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'\">\
         <meta name=viewport content='width=device-width, initial-scale=1'>\
         <title>Cordon audit report</title><style>{STYLE}</style>\n\
         <h1>Cordon audit report</h1><p class=note>Made {}. Times are in UTC.{}</p>",
        timeline::time(jiff::Timestamp::now().as_second()),
        match is_filtered {
            true => " Filters were applied: the logs may hold further events.",
            false => "",
        },
    )?;
    totals(out, digest)?;
    out.write_str("\n<section id=timeline><h2>Timeline</h2>")?;
    timeline::write(out, &digest.moments)?;
    out.write_str("</section>\n<div class=columns>")?;
    ranking(out, "paths", &digest.paths)?;
    ranking(out, "hosts", &digest.hosts)?;
    ranking(out, "rules", &digest.rules)?;
    out.write_str("</div>")?;
    for (name, listing) in [("Scrubs", &digest.scrubs), ("Approvals", &digest.approvals)] {
        write!(out, "\n<section id={}><h2>{name}</h2>", name.to_lowercase())?;
        table(out, listing, true)?;
        out.write_str("</section>")?;
    }
    sessions(out, digest)?;
    writeln!(out, "<script>{SCRIPT}</script></html>")
}

fn totals(out: &mut String, digest: &Digest) -> fmt::Result {
    out.write_str("<dl id=totals>")?;
    for (label, count, is_alarming) in [
        ("Sessions", digest.sessions, false),
        ("Events", digest.totals.all(), false),
        ("Refused", digest.totals.refused, false),
        ("Scrubs", digest.scrubs.len(), false),
        ("Approvals", digest.approved, false),
        ("Incomplete logs", digest.incomplete, false),
        ("Altered logs", digest.altered, digest.altered > 0),
    ] {
        let (class, count) = (if is_alarming { "alarm" } else { "" }, Number(count));
        write!(out, "<div class='{class}'><dt>{label}<dd>{count}</div>")?;
    }
    out.write_str("</dl>")
}

fn ranking(out: &mut String, what: &str, ranking: &Ranking) -> fmt::Result {
    let title = match what {
        "rules" => "Rules that refused most".to_owned(),
        _ => format!("Most refused {what}"),
    };
    write!(out, "\n<section id={what}><h2>{title}</h2><ol>")?;
    let sorted = ranking.sorted();
    for ((name, note), count) in sorted.iter().take(RANKED) {
        let (name, note, count) = (Text(name), Text(note), Number(**count));
        write!(
            out,
            "<li><span><code>{name}</code><small>{note}</small></span><b>{count}</b>"
        )?;
    }
    out.write_str("</ol>")?;
    match sorted.len() {
        0 => out.write_str("<p class=none>None.</p>")?,
        1..=RANKED => {}
        all => write!(
            out,
            "<p class=note>And {} more.</p>",
            Number((all - RANKED) as u64)
        )?,
    }
    out.write_str("</section>")
}

fn sessions(out: &mut String, digest: &Digest) -> fmt::Result {
    let rows = digest.sheets.iter().flat_map(|sheet| &sheet.records.rows);
    let kinds: BTreeSet<_> = rows.map(|row| row.kind).collect();
    out.write_str(
        "\n<section id=sessions><h2>Sessions</h2><div id=filters hidden>\
         <input id=text type=search aria-label=Filter \
         placeholder='Filter by path, host, rule, process or user'>\
         <select id=decision aria-label=Decision><option value=''>Any decision\
         <option>deny<option>ask<option>allow</select>\
         <select id=type aria-label=Type><option value=''>Any type",
    )?;
    for kind in kinds {
        write!(out, "<option>{}", kind.name())?;
    }
    out.write_str("</select><output id=shown></output></div>")?;
    for (index, sheet) in digest.sheets.iter().enumerate() {
        session(out, sheet, index == 0)?;
    }
    match digest.sessions - digest.sheets.len() as u64 {
        _ if digest.sessions == 0 => out.write_str("<p class=none>None.</p>")?,
        0 => {}
        older => write!(
            out,
            "<p class=note>{} older session(s) are counted above and not listed. \
             Choose them with <code>--until</code> or <code>--session</code>.</p>",
            Number(older)
        )?,
    }
    out.write_str("</section>\n")
}

fn session(out: &mut String, sheet: &Sheet, is_open: bool) -> fmt::Result {
    let (class, grade) = match sheet
        .verification
        .as_ref()
        .map(|verification| verification.status)
    {
        Some(Status::Intact) => ("allow", "intact"),
        Some(Status::Running) => ("allow", "running"),
        Some(status) if status.is_altered() => ("deny", "altered"),
        _ => ("ask", "incomplete"),
    };
    let user = sheet.user.as_deref().unwrap_or_default();
    write!(
        out,
        "\n<details data-about='{name} {user}'{}><summary><b>{name}</b><span>{user}</span>\
         <code>{}</code><span>{} refused of {}</span><span class='tag {class}'>{grade}</span>\
         </summary>",
        if is_open { " open" } else { "" },
        Text(sheet.command.as_deref().unwrap_or_default()),
        Number(sheet.totals.refused),
        Number(sheet.totals.all()),
        name = Text(&sheet.name),
        user = Text(user),
    )?;
    match &sheet.verification {
        Some(verification) => write!(
            out,
            "<p class=note>Log: {}. Last sound hash: <code>{}</code></p>",
            Text(&verification.message),
            Text(&verification.hash)
        )?,
        None => out.write_str("<p class=note>The log could not be read.</p>")?,
    }
    table(out, &sheet.records, false)?;
    out.write_str("</details>")
}

fn table(out: &mut String, listing: &Listing, names_sessions: bool) -> fmt::Result {
    if listing.len() == 0 {
        return out.write_str("<p class=none>None.</p>");
    }
    out.write_str(
        "<div class=scroll><table><thead><tr><th>Time<th>Decision<th>Type<th>Target<th>By\
         <th>Rule<th>Count<tbody>",
    )?;
    for one in &listing.rows {
        row(out, one, names_sessions)?;
    }
    out.write_str("</table></div>")?;
    if listing.left_out > 0 {
        write!(
            out,
            "<p class=note>{} more record(s) are counted and not listed. \
             <code>cordon audit list</code> has them all.</p>",
            Number(listing.left_out)
        )?;
    }
    Ok(())
}

fn row(out: &mut String, row: &Row, names_session: bool) -> fmt::Result {
    let (decision, kind) = (row.decision, row.kind.name());
    write!(
        out,
        "\n<tr data-decision={decision} data-type={kind}><td>{} <small>{}</small> \
         <td><span class='tag {decision}'>{decision}</span> <td>{kind} <small>{}</small> \
         <td><code>{}</code> <small>{}</small> <td>{} <td><code>{}</code> <small>{}</small> <td>{}",
        row.time,
        Text(if names_session { &row.session } else { "" }),
        Text(&row.operation),
        Text(&row.target),
        Text(&row.note),
        Text(&row.actor),
        Text(&row.rule),
        Text(&row.source),
        Number(row.count),
    )
}
