//! Reads `sandbox.credentials`.

use cordon_policy::network::{Credential, Extract, NoMatch, Source};
use cordon_policy::{Effect, Layer, Policy, Rule};
use regex_automata::{meta::Regex, util::syntax};

use super::document::Node;
use super::files::Files;
use super::finding::{Error, Findings, Kind};
use super::keys::credentials::{FILES, PLAINTEXT, REGISTRIES, VARIABLES, masks};
use super::keys::network::TERMINATE;
use super::merge::{Merged, report_overridden};
use super::network::{host_list, member};
use super::places::Places;
use super::setting::{Setting, Status};
use super::tool_files;

fn is_masking(setting: &Setting) -> bool {
    masks(&setting.node) && setting.status == Status::InForce
}

/// Reads the denies. A mask that is not in force still marks a secret, so it counts as one.
pub fn read<'a>(
    merged: &'a Merged,
    files: &mut Files<'a>,
    policy: &mut Policy,
    findings: &mut Findings,
) -> Result<(), Error> {
    for setting in merged.written(FILES).filter(|s| !is_masking(s)) {
        files.add_path(
            Effect::DenyRead,
            subject(setting)?,
            false,
            setting,
            findings,
        )?;
    }
    for setting in merged.written(VARIABLES).filter(|s| !is_masking(s)) {
        for name in super::slips::of_variable(subject(setting)?) {
            policy.env.drop(&name, setting.rule());
        }
    }
    Ok(())
}

/// Reads the masks, once all else is known: a mask lets a secret out, so it yields to any deny
/// but the default's. The real file or variable is then denied, and the gateway adds the stand-in.
pub fn settle(
    merged: &Merged,
    places: &Places,
    policy: &mut Policy,
    findings: &mut Findings,
) -> Result<(), Error> {
    let options = &mut policy.network.options;
    options.plaintext_inject = merged.switched_on(PLAINTEXT).is_some();
    let can_inject = options.plaintext_inject || options.termination.is_some();
    let mut credentials: Vec<Credential> = Vec::new();
    // Of two masks on one secret, the higher layer's holds.
    for setting in merged
        .list(FILES)
        .chain(merged.list(VARIABLES))
        .rev()
        .filter(|s| is_masking(s))
    {
        let credential = credential(setting, places, findings)?;
        if !can_inject {
            report_no_way_to_inject(setting, findings);
        }
        let same = credentials
            .iter()
            .find(|other| other.source == credential.source);
        match same
            .map(|other| &other.rule)
            .or(deny_of(&credential.source, policy))
        {
            Some(rule) => report_overridden(setting, rule, findings),
            None => credentials.push(credential),
        }
    }
    for Credential { source, rule, .. } in &credentials {
        match source {
            Source::Variable(name) => policy.env.drop(name, rule.clone()),
            Source::File(path) => {
                for path in [path.clone()].into_iter().chain(path.canonicalize()) {
                    policy.files.deny_too(Effect::DenyRead, &path, rule.clone());
                }
            }
        }
    }
    if let Some(setting) = merged.list(REGISTRIES).next().filter(|_| !can_inject) {
        report_no_way_to_inject(setting, findings);
    }
    let registries = merged.list(REGISTRIES).flat_map(|s| s.text().parse());
    credentials.extend(tool_files::masks(
        &policy.files,
        &Vec::from_iter(registries),
    ));
    policy.network.options.credentials = credentials;
    Ok(())
}

fn report_no_way_to_inject(setting: &Setting, findings: &mut Findings) {
    let message =
        format!("a mask needs {TERMINATE}, or else {PLAINTEXT}, to put the real value in");
    findings.add(Kind::Unenforced, setting.place(), message);
}

fn deny_of<'a>(source: &Source, policy: &'a Policy) -> Option<&'a Rule> {
    match source {
        Source::Variable(name) => policy.env.written_drop(name),
        Source::File(path) => {
            let spelt = policy.files.read(path);
            let real = policy
                .files
                .read(path.canonicalize().as_ref().unwrap_or(path));
            // A link in an open place must not be a way into a hidden store.
            let holds = |rule: &Rule| rule.origin.layer != Layer::Default || spelt.allowed;
            let denies = [&spelt, &real]
                .into_iter()
                .filter(|verdict| !verdict.allowed);
            denies.map(|verdict| verdict.rule).find(|rule| holds(rule))
        }
    }
}

fn credential(
    setting: &Setting,
    places: &Places,
    findings: &mut Findings,
) -> Result<Credential, Error> {
    let subject = subject(setting)?;
    setting.expect_members(&[
        "decode",
        "extract",
        "injectHosts",
        "maskClaims",
        "maskDuplicates",
        "mode",
        "name",
        "onExtractNoMatch",
        "path",
    ])?;
    if subject.contains('*') {
        return Err(setting.error(&setting.node, "a mask takes one name, with no wildcard"));
    }
    if ["decode", "maskClaims"]
        .iter()
        .any(|name| setting.node.get(name).is_some())
    {
        let message = "\"decode\" and \"maskClaims\" are ignored: the whole token is masked";
        findings.add(Kind::Ignored, setting.place(), message);
    }
    Ok(Credential {
        source: match setting.key.name {
            FILES => Source::File(setting.path(subject, places)),
            _ => Source::Variable(subject.to_owned()),
        },
        extract: extract(setting)?,
        hosts: host_list(setting, "injectHosts")?,
        rule: Rule {
            text: subject.to_owned(),
            ..setting.rule()
        },
    })
}

fn extract(setting: &Setting) -> Result<Option<Extract>, Error> {
    let Some(text) = member(setting, "extract", "a string", Node::text)? else {
        return Ok(None);
    };
    // As in JavaScript, `\w` and `\d` are ASCII. The file may be in any encoding.
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    let pattern = Regex::builder().syntax(syntax).build(text).ok();
    let Some(pattern) = pattern.filter(|pattern| pattern.captures_len() > 1) else {
        let message = "\"extract\" must be a regular expression with a group, and no look-around";
        return Err(setting.error(&setting.node, message));
    };
    let choice = |node: &Node| match node.text()? {
        "warn" => Some(NoMatch::Warn),
        "deny" => Some(NoMatch::Deny),
        "error" => Some(NoMatch::Error),
        _ => None,
    };
    let on_no_match = member(
        setting,
        "onExtractNoMatch",
        "\"warn\", \"deny\" or \"error\"",
        choice,
    )?;
    Ok(Some(Extract {
        pattern,
        on_no_match: on_no_match.unwrap_or(NoMatch::Warn),
        duplicates: member(setting, "maskDuplicates", "true or false", Node::flag)? == Some(true),
    }))
}

/// The path or the name.
fn subject(setting: &Setting) -> Result<&str, Error> {
    let entry = &setting.node;
    if !matches!(
        entry.get("mode").and_then(Node::text),
        Some("deny" | "mask")
    ) {
        return Err(setting.error(entry, "\"mode\" must be \"deny\" or \"mask\""));
    }
    let member = if setting.key.name == FILES {
        "path"
    } else {
        "name"
    };
    let text = entry
        .get(member)
        .and_then(Node::text)
        .filter(|text| !text.is_empty());
    text.ok_or_else(|| setting.error(entry, format!("this entry needs a \"{member}\" string")))
}
