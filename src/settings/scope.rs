//! Decides whether a managed file counts here and now, and whether it is enforced.

use jiff::{SignedDuration, Timestamp};

use cordon_policy::Layer;

use super::audience::{self, Audience, Which};
use super::finding::{Error, Findings, Kind};
use super::key::is_beneath;
use super::keys::scope::{EXPIRES, GROUPS, HOSTS, REPORT_ONLY, TABLE, USERS};
use super::setting::Setting;
use super::source::Reach;
use super::{keys, managed};

/// How long before a file or a signed policy expires its users are told.
pub const NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The reach of the file that holds `settings`, if it says anything of that.
pub fn judge(
    settings: &[Setting],
    audience: &Audience,
    findings: &mut Findings,
) -> Result<Option<Reach>, Error> {
    let limits = || settings.iter().filter(|s| is_beneath(s.key.name, TABLE));
    let mut switches = settings.iter().filter(|s| s.key.name == REPORT_ONLY);
    let report_only = switches.find(|s| s.is_true());
    let Some(first) = limits().next().or(report_only) else {
        return Ok(None);
    };
    check_place(first, settings)?;
    let mut reach = Reach {
        is_scoped: limits().next().is_some(),
        is_report_only: report_only.is_some(),
        ..Reach::default()
    };
    let is_restricting = !reach.is_report_only && settings.iter().any(restricts);
    let (mut doubt, mut ending) = (None, None);
    // What leaves the file out for certain, apart from its end.
    let mut misses = Vec::new();
    for limit in limits() {
        let entries = limit.node.items();
        check_entries(limit, is_restricting, findings)?;
        let (answer, why) = match limit.key.name {
            USERS => (audience.is_among_users(entries), "for other users"),
            GROUPS => (audience.is_in_groups(entries), "for other groups"),
            HOSTS => (audience.is_on_hosts(entries), "for other hosts"),
            _ => {
                let end = moment(limit.text()).map_err(|why| limit.error(&limit.node, why))?;
                if reach.expires.is_none_or(|other| end < other) {
                    (reach.expires, ending) = (Some(end), Some(limit));
                }
                (Ok(audience.now() < end), "expired")
            }
        };
        match answer {
            Ok(true) => {}
            Ok(false) => {
                reach.left_out = reach.left_out.or(Some(why));
                misses.extend((limit.key.name != EXPIRES).then_some(limit));
            }
            Err(why) => doubt = Some((limit, why)),
        }
    }
    // In doubt nobody gains a grant or escapes a restriction. To report is harmless.
    if let Some((limit, why)) = doubt.filter(|_| reach.is_enforced()) {
        let cause = format!("cannot tell whether this file applies: {why}");
        if is_restricting {
            let remedy =
                "It restricts, so nothing starts until that is mended or its scope is changed";
            return Err(limit.error(&limit.node, format!("{cause}. {remedy}")));
        }
        let message = format!("{cause}. Its grants are ignored");
        findings.add(Kind::Ignored, limit.place(), message);
        reach.left_out = Some("its scope cannot be checked");
    }
    if matches!(audience.user, Which::Any) {
        // The file may be meant for machines that know other names.
        limits().for_each(|limit| note_unknown(limit, Kind::Remark, findings));
    } else if let [limit] = misses[..]
        && is_restricting
    {
        note_unknown(limit, Kind::Ignored, findings);
    }
    if let Some((end, limit)) = reach.expires.zip(ending) {
        let left = end.duration_since(audience.now());
        if !left.is_positive() && is_restricting && misses.is_empty() {
            let message = format!(
                "this file expired at {end}, so its restrictions no longer hold: an administrator \
                 can extend {EXPIRES} or remove the file"
            );
            findings.add(Kind::Expiring, limit.place(), message);
        } else if !left.is_positive() {
            let message = format!("this file expired at {end}, and can be removed");
            findings.add(Kind::Remark, limit.place(), message);
        } else if left <= NOTICE && reach.left_out.is_none() {
            let message =
                format!("this file expires at {end}: an administrator can extend {EXPIRES}");
            findings.add(Kind::Expiring, limit.place(), message);
        }
    }
    Ok(Some(reach))
}

/// Refuses a list that could match nowhere, whoever asks. An exception may have run out of people.
fn check_entries(
    limit: &Setting,
    is_restricting: bool,
    findings: &mut Findings,
) -> Result<(), Error> {
    let (name, entries) = (limit.key.name, limit.node.items());
    if name != EXPIRES && entries.is_empty() {
        let why = "the list is empty, so this file counts nowhere: fill it, or remove it";
        if is_restricting {
            return Err(limit.error(&limit.node, why.to_owned()));
        }
        findings.add(Kind::Remark, limit.place(), why);
    }
    match audience::impossible_host(entries).filter(|_| name == HOSTS) {
        Some(host) => {
            let why = format!(
                "\"{host}\" is no host name: give each its own entry, with * as the only wildcard"
            );
            Err(limit.error(&limit.node, why))
        }
        None => Ok(()),
    }
}

/// A misspelt name looks like somebody else's.
fn note_unknown(limit: &Setting, kind: Kind, findings: &mut Findings) {
    let (what, name) = match limit.key.name {
        USERS => ("user", audience::unknown_user(limit.node.items())),
        GROUPS => ("group", audience::unknown_group(limit.node.items())),
        _ => return,
    };
    if let Some(name) = name {
        let message = format!(
            "this machine has no {what} \"{name}\": if that is misspelt, the file misses whom it is for"
        );
        findings.add(kind, limit.place(), message);
    }
}

/// A time with its offset, or the end of a day in UTC. The local zone is the user's to choose.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let end_of_day = || {
        let start: Timestamp = format!("{text}T00:00:00Z").parse().ok()?;
        start.checked_add(SignedDuration::from_hours(24)).ok()
    };
    text.parse().ok().or_else(end_of_day).ok_or_else(|| {
        format!(
            "\"{text}\" is neither a day such as 2027-03-31 nor a time with its offset, such as \
             2027-03-31T18:00:00Z"
        )
    })
}

fn restricts(setting: &Setting) -> bool {
    let name = setting.key.name;
    !is_beneath(name, TABLE) && name != REPORT_ONLY && setting.key.restricts_with(&setting.node)
}

/// Refuses the places where `first`, which limits its file, would not hold for all of that file.
fn check_place(first: &Setting, settings: &[Setting]) -> Result<(), Error> {
    let [[claudes, ..], [ours, ..]] = managed::DIRECTORIES;
    let path = first.source.path.as_deref();
    let is_pin = |s: &Setting| is_beneath(s.key.name, keys::signed::TABLE);
    let why = if first.layer() != Layer::Managed {
        "only a managed file can set it, and this file would hold without it".to_owned()
    } else if path.is_some_and(|path| path.starts_with(claudes)) {
        format!("Claude Code reads this file too, and would apply all of it: move it to {ours}")
    } else if settings.iter().any(is_pin) {
        format!(
            "{} holds for the whole machine: give it a file of its own",
            keys::signed::TABLE
        )
    } else {
        return Ok(());
    };
    Err(first.error(&first.node, why))
}
