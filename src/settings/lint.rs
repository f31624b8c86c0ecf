//! The findings that are worth a review's time but not a start's: rules that are shadowed, rules
//! that can match nothing, and risky grants.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use cordon_policy::network::{Host, wildcard};
use cordon_policy::tools::{Subject, ToolRule};
use cordon_policy::{Decision, Effect, FileRule, Layer, Policy, Rule};

use super::finding::{Findings, Kind, Place};
use super::keys::{ALLOWED_DOMAINS, DENY_READ};
use super::permission_rule::TOOLS;
use super::shadows::Restrictions;
use super::unknown::closest;
use super::{Setting, Settings, Status};

/// Programs that run whatever they are given.
#[rustfmt::skip]
const INTERPRETERS: [&str; 14] = [
    "sh", "bash", "zsh", "python", "python3", "node", "perl", "ruby", "eval", "env", "xargs", "sudo",
    "npx", "ssh",
];

/// Everything that loading found, and these besides.
pub fn findings(settings: &Settings, policy: &Policy, home: &Path) -> Findings {
    let in_force = || {
        settings
            .merged
            .all()
            .filter(|s| s.status == Status::InForce)
    };
    let written = || in_force().filter(|setting| setting.layer() != Layer::Default);
    let stores = policy.files.as_added().filter(|deny| {
        (deny.rule.origin.layer, deny.rule.key.as_str()) == (Layer::Default, DENY_READ)
    });
    let mut lint = Lint {
        policy,
        home,
        places: written()
            .map(|setting| (setting.rule(), setting.place()))
            .collect(),
        findings: settings.findings.clone(),
        restrictions: Restrictions::new(&policy.tools.rules),
        stores: stores.map(|deny| deny.pattern.base()).collect(),
        lists_with_denies: HashSet::new(),
    };
    policy
        .tools
        .rules
        .iter()
        .for_each(|rule| lint.tool_rule(rule));
    policy
        .files
        .as_added()
        .for_each(|rule| lint.file_rule(rule));
    written().for_each(|setting| lint.setting(setting));
    lint.findings
}

struct Lint<'a> {
    policy: &'a Policy,
    home: &'a Path,
    /// Where each rule stands that someone wrote.
    places: HashMap<Rule, Place>,
    findings: Findings,
    restrictions: Restrictions<'a>,
    stores: HashSet<&'a Path>,
    /// Among the path rules that have been looked at so far.
    lists_with_denies: HashSet<(u32, Effect)>,
}

impl Lint<'_> {
    fn report(&mut self, kind: Kind, rule: &Rule, what: &str) {
        if let Some(place) = self.places.get(rule) {
            self.findings
                .add(kind, place.clone(), format!("{rule} {what}"));
        }
    }

    fn shadowed(&mut self, rule: &Rule, by: &Rule) {
        let what = format!("is shadowed by {by} ({})", by.origin);
        self.report(Kind::Shadowed, rule, &what);
    }

    fn tool_rule(&mut self, rule: &ToolRule) {
        if let Some(other) = self.restrictions.covering(rule) {
            return self.shadowed(&rule.rule, &other.rule);
        }
        let tool = rule.tool.as_str();
        if let Some(meant) = closest(tool, TOOLS.into_iter()).filter(|meant| !wildcard(tool, meant))
        {
            let what = format!("names no tool (did you mean {meant}?)");
            self.report(Kind::MatchesNothing, &rule.rule, &what);
        }
        match (&rule.subject, rule.decision) {
            (Subject::Command(pattern), _) if pattern.example().starts_with(['>', '<']) => {
                let what = "names no command: Edit and Read rules govern redirections";
                self.report(Kind::MatchesNothing, &rule.rule, what);
            }
            (Subject::Command(pattern), Decision::Allow) if !pattern.is_exact() => {
                let example = pattern.example();
                if ["&&", " | ", "||"]
                    .iter()
                    .any(|joint| example.contains(joint))
                {
                    let what =
                        "can match nothing: a wildcard allow sees each command of a line alone";
                    self.report(Kind::MatchesNothing, &rule.rule, what);
                } else if INTERPRETERS.contains(&example.trim()) {
                    self.report(Kind::Risky, &rule.rule, "allows any code to run unasked");
                }
            }
            (Subject::Any, Decision::Allow) if tool == "Bash" => {
                self.report(Kind::Risky, &rule.rule, "allows any code to run unasked");
            }
            _ => {}
        }
    }

    fn file_rule(&mut self, rule: &FileRule) {
        let (files, base) = (&self.policy.files, rule.pattern.base());
        if rule.is_exception {
            if !self.lists_with_denies.contains(&(rule.list, rule.effect)) {
                let what = "can match nothing: ! cuts only into earlier denies of its own file";
                self.report(Kind::MatchesNothing, &rule.rule, what);
            }
            return;
        }
        let verdict = match rule.effect {
            Effect::AllowRead => files.read(base),
            Effect::AllowWrite => files.write(base),
            effect => {
                self.lists_with_denies.insert((rule.list, effect));
                let is_everywhere =
                    base.parent().is_none() && rule.pattern.to_string().starts_with("/**/");
                if effect == Effect::DenyRead && is_everywhere {
                    let what = "makes every start walk the whole file system";
                    self.report(Kind::Remark, &rule.rule, what);
                }
                return;
            }
        };
        if !verdict.allowed {
            // Loading has reported what a managed deny overrides.
            let is_reported = verdict.rule.origin.layer == Layer::Managed
                && rule.rule.origin.layer != Layer::Managed;
            if !rule.pattern.is_glob() && !is_reported {
                self.shadowed(&rule.rule, verdict.rule);
            }
        } else if rule.effect == Effect::AllowRead {
            if self.stores.contains(base) {
                self.report(Kind::Risky, &rule.rule, "shows a whole credential store");
            }
        } else if !rule.pattern.is_glob() {
            let on_the_path =
                [".local/bin", ".cargo/bin", "bin", ".config"].map(|dir| self.home.join(dir));
            let system = ["/etc", "/usr/bin", "/usr/local/bin"].map(Into::into);
            if on_the_path
                .iter()
                .chain(&system)
                .any(|dir| dir.starts_with(base))
            {
                let what = "lets a command change what runs outside the sandbox";
                self.report(Kind::Risky, &rule.rule, what);
            }
        }
    }

    fn setting(&mut self, setting: &Setting) {
        let (rule, text) = (setting.rule(), setting.text());
        let is_anywhere =
            |text: &str| text == "*" || text.starts_with("*:") || text.ends_with("/0");
        if setting.key.name == ALLOWED_DOMAINS
            && let Ok((host, port)) = Host::with_port(&text.replace('*', "any-name"))
        {
            let verdict = self.policy.network.decide(&host, port);
            if !verdict.allowed() && verdict.rule.origin.layer != Layer::Default {
                return self.shadowed(&rule, verdict.rule);
            }
        }
        let risk = match setting.key.name {
            _ if !setting.is_grant => return,
            ALLOWED_DOMAINS if is_anywhere(text) => "lets data leave for any host",
            "permissions.allow" if text == "WebFetch(domain:*)" => "lets data leave for any host",
            "permissions.defaultMode" if text == "bypassPermissions" => {
                "approves nearly every tool call"
            }
            "sandbox.excludedCommands" => "runs outside the sandbox, with whatever it starts",
            "sandbox.failIfUnavailable" => "lets commands run unconfined",
            "sandbox.credentials.preset" => "shows every credential store",
            "sandbox.network.allowAllUnixSockets" => "reaches every service of the host",
            "sandbox.network.allowUnixSockets"
                if ["docker", "podman", "containerd", "bus"]
                    .iter()
                    .any(|name| text.contains(name)) =>
            {
                "reaches a service that can run anything on the host"
            }
            "cordon.passEnv" if text == "*" => "passes every secret in the environment",
            _ => return,
        };
        self.report(Kind::Risky, &rule, risk);
    }
}
