//! Users and machines: who stands out, who has which policy, and whom a piloted rule would hit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

use super::html::{Number, Text};
use super::rows;
use super::sheet::Sheet;
use super::totals::Ranking;
use crate::describe::size;
use crate::{Kind, Record, Severity};

const RANKED: usize = 10;
/// Policies, or report-only rules.
const GROUPS: usize = 30;

#[derive(Default)]
pub struct Fleet {
    users: HashMap<String, Standing>,
    machines: HashMap<String, Standing>,
    /// What each machine's latest session ran under, and when.
    policies: HashMap<String, (String, Policy)>,
    /// By rule and source: the users, each with their machine.
    piloted: BTreeMap<(String, String), Ranking>,
}

/// Its fields are in the order by which it ranks.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    worst: Option<Severity>,
    incidents: u64,
    refused: u64,
    bytes_sent: u64,
    sessions: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Policy {
    name: Option<String>,
    version: Option<u64>,
    /// Only for a managed layer that is not signed.
    hash: Option<String>,
    cordon: String,
}

impl Fleet {
    pub fn add(&mut self, record: &Record) {
        if record.report_only {
            let rule = (record.rule.clone(), record.source.clone());
            let [user, host] =
                [&record.user, &record.host].map(|it| it.clone().unwrap_or_default());
            (self.piloted.entry(rule).or_default()).add(user, host, record.count);
        }
        let (Kind::Session, Some(host)) = (record.kind, &record.host) else {
            return;
        };
        let time = rows::time(record);
        if self.policies.get(host).is_none_or(|(last, _)| *last < time) {
            let policy = Policy {
                name: record.policy_name.clone(),
                version: record.policy_version,
                hash: (record.managed_hash.clone()).filter(|_| record.policy_version.is_none()),
                cordon: record.version.clone().unwrap_or_default(),
            };
            self.policies.insert(host.clone(), (time, policy));
        }
    }

    pub fn file(&mut self, sheet: &Sheet) {
        let incident = sheet.incident();
        for (all, name) in [
            (&mut self.users, &sheet.user),
            (&mut self.machines, &sheet.host),
        ] {
            let Some(name) = name else { continue };
            let it = all.entry(name.clone()).or_default();
            it.worst = it.worst.max(incident);
            it.incidents += u64::from(incident.is_some());
            it.refused = it.refused.saturating_add(sheet.totals.refused);
            it.bytes_sent = it.bytes_sent.saturating_add(sheet.bytes_sent);
            it.sessions += 1;
        }
    }

    pub fn write(&self, out: &mut String) -> fmt::Result {
        out.write_str("\n<div class='columns wide'>")?;
        ranking(out, "User", &self.users)?;
        ranking(out, "Machine", &self.machines)?;
        out.write_str("</div>")?;
        self.write_policies(out)?;
        self.write_piloted(out)
    }

    fn write_policies(&self, out: &mut String) -> fmt::Result {
        let mut groups = BTreeMap::<_, Vec<&str>>::new();
        for (host, (_, policy)) in &self.policies {
            groups.entry(Reverse(policy)).or_default().push(host);
        }
        out.write_str("\n<section id=policies><h2>Policy on each machine</h2><ol>")?;
        let (all, mut newest) = (groups.len(), HashMap::new());
        for (Reverse(policy), mut hosts) in groups.into_iter().take(GROUPS) {
            let title = match (policy.name.as_ref().zip(policy.version), &policy.hash) {
                (Some((name, version)), _) => format!("{name}, version {version}"),
                (_, Some(hash)) => format!("Unsigned managed policy {hash:.12}"),
                _ => "No managed policy".to_owned(),
            };
            let tag = match policy.version < *newest.entry(&policy.name).or_insert(policy.version) {
                true => "<span class='tag ask'>behind</span>",
                false => "",
            };
            hosts.sort_unstable();
            write!(
                out,
                "<li><span>{} {tag} <span class=note>Cordon {}</span><small>{}</small></span>\
                 <b>{}</b>",
                Text(&title),
                Text(&policy.cordon),
                Text(&hosts.join(", ")),
                Number(hosts.len() as u64),
            )?;
        }
        out.write_str("</ol>")?;
        rest(out, all, GROUPS)
    }

    fn write_piloted(&self, out: &mut String) -> fmt::Result {
        if self.piloted.is_empty() {
            return Ok(());
        }
        out.write_str("\n<section id=piloted><h2>Whom report-only rules would have hit</h2><ol>")?;
        for ((rule, source), hit) in self.piloted.iter().take(GROUPS) {
            let hit = hit.sorted();
            let total = (hit.iter()).fold(0, |sum: u64, (_, count)| sum.saturating_add(**count));
            let named = hit.iter().take(RANKED);
            let named = named.map(|((user, host), count)| format!("{user} on {host} ({count})"));
            let more = (hit.len() > RANKED).then(|| format!("and {} more", hit.len() - RANKED));
            write!(
                out,
                "<li><span><code>{}</code> <span class=note>{}</span><small>{}</small></span>\
                 <b>{}</b>",
                Text(rule),
                Text(source),
                Text(&named.chain(more).collect::<Vec<_>>().join(", ")),
                Number(total),
            )?;
        }
        out.write_str("</ol>")?;
        rest(out, self.piloted.len(), GROUPS)
    }
}

fn ranking(out: &mut String, what: &str, all: &HashMap<String, Standing>) -> fmt::Result {
    let id = what.to_lowercase();
    write!(out, "\n<section id={id}s><h2>{what}s</h2>")?;
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_unstable_by_key(|&(name, standing)| (Reverse(standing), name));
    if !sorted.is_empty() {
        write!(
            out,
            "<table class=figures><thead><tr><th>{what}<th>Incidents<th>Refused<th>Sent\
             <th>Sessions<tbody>"
        )?;
        for (name, it) in sorted.iter().take(RANKED) {
            write!(
                out,
                "<tr><td>{}<td><span class='tag {}'>{}</span><td>{}<td>{}<td>{}",
                Text(name),
                it.worst.map_or("", Severity::name),
                Number(it.incidents),
                Number(it.refused),
                size(it.bytes_sent),
                Number(it.sessions),
            )?;
        }
        out.write_str("</table>")?;
    }
    rest(out, all.len(), RANKED)
}

/// Ends a section that shows the first of `all` entries.
pub fn rest(out: &mut String, all: usize, shown: usize) -> fmt::Result {
    if all == 0 {
        out.write_str("<p class=none>None.</p>")?;
    } else if all > shown {
        let more = Number((all - shown) as u64);
        write!(out, "<p class=note>And {more} more.</p>")?;
    }
    out.write_str("</section>")
}
