//! The page's markup.

use std::fmt::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest as _, Sha256};

use super::digest::Digest;
use super::fleet::rest;
use super::html::{Number, Text};
use super::timeline;
use super::totals::Ranking;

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
    incidents(out, digest)?;
    totals(out, digest)?;
    out.write_str("\n<section id=timeline><h2>Timeline</h2>")?;
    timeline::write(out, &digest.moments)?;
    out.write_str("</section>")?;
    digest.fleet.write(out)?;
    out.write_str("\n<div class=columns>")?;
    ranking(out, "paths", &digest.paths)?;
    ranking(out, "hosts", &digest.hosts)?;
    ranking(out, "rules", &digest.rules)?;
    out.write_str("</div>")?;
    for (name, table) in [("Scrubs", &digest.scrubs), ("Approvals", &digest.approvals)] {
        let id = name.to_lowercase();
        write!(out, "\n<section id={id}><h2>{name}</h2>{table}</section>")?;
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
        ("Scrubs", digest.scrubs.count(), false),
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
    rest(out, sorted.len(), RANKED)
}

fn incidents(out: &mut String, digest: &Digest) -> fmt::Result {
    let groups = digest.groups.iter().rev();
    let groups: Vec<_> = groups
        .filter_map(|(severity, group)| Some(((*severity)?.name(), group)))
        .collect();
    out.write_str("\n<section id=incidents><h2>Incidents")?;
    for (severity, group) in &groups {
        let count = Number(group.sessions);
        write!(
            out,
            " <span class='tag {severity}'>{count} {severity}</span>"
        )?;
    }
    out.write_str("</h2><ol>")?;
    out.extend(groups.iter().map(|(_, group)| group.entries.as_str()));
    out.write_str("</ol>")?;
    let all = groups.iter().map(|(_, group)| group.sessions as usize);
    let shown = groups.iter().map(|(_, group)| group.shown as usize);
    rest(out, all.sum(), shown.sum())
}

fn sessions(out: &mut String, digest: &Digest) -> fmt::Result {
    out.write_str(
        "\n<section id=sessions><h2>Sessions</h2><div id=filters hidden>\
         <input id=text type=search aria-label=Filter \
         placeholder='Filter by user, machine, label, path, host or rule'>\
         <select id=decision aria-label=Decision><option value=''>Any decision\
         <option>deny<option>ask<option>allow</select>\
         <select id=type aria-label=Type><option value=''>Any type",
    )?;
    for kind in &digest.kinds {
        write!(out, "<option>{}", kind.name())?;
    }
    out.write_str("</select><output id=shown></output></div>")?;
    out.extend(digest.groups.values().rev().map(|it| it.stories.as_str()));
    match digest.sessions - digest.groups.values().map(|it| it.shown).sum::<u64>() {
        _ if digest.sessions == 0 => out.write_str("<p class=none>None.</p>")?,
        0 => {}
        older => write!(
            out,
            "<p class=note>{} older session(s) are counted above and not listed. Choose them with \
             <code>--user</code>, <code>--host</code>, <code>--until</code> or \
             <code>--session</code>.</p>",
            Number(older)
        )?,
    }
    out.write_str("</section>\n")
}
