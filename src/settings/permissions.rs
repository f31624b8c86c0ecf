//! Reads `permissions.*` and the other keys about tool calls. `Read`, `Edit` and `WebFetch` rules
//! also add to the sandbox's lists.

use std::path::Path;

use cordon_policy::network::HostPattern;
use cordon_policy::tools::{CommandPattern, Mode, Subject, ToolRule};
use cordon_policy::{Decision, Effect, Policy};

use super::files::{Files, MAX_PATH, file_rule};
use super::finding::{Error, Findings, Kind};
use super::keys::{ALLOW_WRITE, ALLOWED_DOMAINS};
use super::merge::{Merged, report_overridden};
use super::paths::{self, Intent};
use super::permission_rule::{self, Parsed, meant_tool, path_tool};
use super::places::Places;
use super::setting::Setting;
use super::slips;

pub struct Reader<'a, 'b> {
    pub merged: &'a Merged,
    pub places: &'a Places,
    pub files: &'b mut Files<'a>,
    pub policy: &'b mut Policy,
    pub findings: &'b mut Findings,
}

impl<'a> Reader<'a, '_> {
    pub fn read(mut self) -> Result<(), Error> {
        let merged = self.merged;
        for (key, decision) in [
            ("permissions.deny", Decision::Deny),
            ("permissions.ask", Decision::Ask),
            ("permissions.allow", Decision::Allow),
        ] {
            for setting in merged.list(key) {
                self.rule(decision, setting)?;
            }
        }
        self.mode();
        self.exclusions();
        self.servers()?;
        let on = |key| merged.switched_on(key).map(Setting::rule);
        let tools = &mut self.policy.tools;
        tools.block_outside_reads = on("permissions.blockReadsOutsideWorkingDirectories");
        tools.block_outside_writes = on("permissions.blockWritesOutsideWorkingDirectories");
        tools.auto_allow = on("sandbox.autoAllowBashIfSandboxed");
        tools.may_leave_sandbox = on("sandbox.allowUnsandboxedCommands");
        Ok(())
    }

    fn rule(&mut self, decision: Decision, setting: &'a Setting) -> Result<(), Error> {
        let restricts = decision != Decision::Allow;
        let text = setting.text();
        // Within the brackets, each kind of rule sees to invisible characters itself.
        let (name, rest) = text.split_at(text.find('(').unwrap_or(text.len()));
        let (inside, end) = rest.split_at(rest.rfind(')').unwrap_or(rest.len()));
        let [name, end] = [name, end].map(slips::without_invisibles);
        let visible = format!("{name}{inside}{end}");
        let parsed = permission_rule::parse(if restricts { &visible } else { text });
        if restricts && permission_rule::is_several(text) {
            self.stop(
                setting,
                "it holds several rules, so make each an entry of its own",
            );
            return Ok(());
        }
        let Some(Parsed {
            mut tool,
            spec,
            slip,
        }) = parsed
        else {
            match restricts && !text.trim().is_empty() {
                true => self.stop(setting, "it names no tool"),
                false => self.ignore(setting, "it names no tool"),
            }
            return Ok(());
        };
        if let Some(meant) = meant_tool(tool).filter(|_| restricts) {
            // Another agent may have a tool of that very name.
            if spec.is_none() {
                self.add(decision, tool, Subject::Any, setting);
            }
            let message = format!(
                "{} names no tool, and is applied to {meant}",
                setting.rule()
            );
            self.findings
                .add(Kind::MatchesNothing, setting.place(), message);
            tool = meant;
        }
        if let Some(slip) = slip {
            let meaning = spec.map_or(tool.to_owned(), |spec| format!("{tool}({spec})"));
            if !self.mend(decision, setting, slip, &meaning) {
                return Ok(());
            }
        }
        let names_a_server = |rest: &str| rest.split("__").next().is_some_and(|s| !s.contains('*'));
        if decision == Decision::Allow
            && tool.contains('*')
            && !tool.strip_prefix("mcp__").is_some_and(names_a_server)
        {
            self.ignore(setting, "an allow must name its tool, or its MCP server");
            return Ok(());
        }
        let Some(spec) = spec else {
            self.add(decision, tool, Subject::Any, setting);
            return Ok(());
        };
        let is_word = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let parameter = spec.split_once(':').filter(|(name, _)| is_word(name));
        // This one is about the shell's `command`, and as a parameter it would match every call.
        let parameter = parameter.filter(|_| (tool, spec) != ("Bash", "command:*"));
        if let Some((name, value)) = parameter.filter(|_| decision != Decision::Allow) {
            let subject = Subject::Parameter(name.to_owned(), value.trim().to_owned());
            self.add(decision, tool, subject, setting);
        }
        let named = |member: &str| Subject::Parameter(member.to_owned(), spec.trim().to_owned());
        match tool {
            "Bash" => self.command(decision, spec, setting),
            "WebFetch" => self.domain(decision, spec, setting),
            "Agent" => self.add(decision, tool, named("subagent_type"), setting),
            "Skill" => {
                // The input's `skill` is the name alone, whatever the arguments are.
                let name = spec.trim().trim_start_matches('/');
                let bare = name.strip_suffix(" *").or(name.strip_suffix(":*"));
                for name in [name].into_iter().chain(bare) {
                    let subject = Subject::Parameter("skill".to_owned(), name.to_owned());
                    self.add(decision, tool, subject, setting);
                }
            }
            _ if path_tool(tool).is_some() => return self.path(decision, tool, spec, setting),
            _ if parameter.is_some() && decision != Decision::Allow => {}
            _ => {
                let slip = format!(
                    "{tool} takes nothing in brackets but parameter:value in a deny or ask"
                );
                if self.mend(decision, setting, &slip, tool) {
                    self.add(decision, tool, Subject::Any, setting);
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, decision: Decision, tool: &str, subject: Subject, setting: &Setting) {
        // `mcp__server` stands for all of that server's tools.
        let is_server = tool
            .strip_prefix("mcp__")
            .is_some_and(|s| !s.contains("__") && !s.ends_with('*'));
        self.policy.tools.rules.push(ToolRule {
            decision,
            tool: if is_server {
                format!("{tool}__*")
            } else {
                tool.to_owned()
            },
            subject,
            rule: setting.rule(),
        });
    }

    fn ignore(&mut self, setting: &Setting, why: &str) {
        let message = format!("\"{}\" is ignored: {why}", setting.rule().text);
        self.findings.add(Kind::Malformed, setting.place(), message);
    }

    fn stop(&mut self, setting: &Setting, why: &str) {
        let message = format!("\"{}\" can match nothing: {why}", setting.rule().text);
        self.findings
            .add(Kind::Unenforced, setting.place(), message);
    }

    /// Warns of a malformed rule, and says whether it applies all the same: an allow does not.
    fn mend(&mut self, decision: Decision, setting: &Setting, slip: &str, meaning: &str) -> bool {
        if decision == Decision::Allow {
            self.ignore(setting, slip);
            return false;
        }
        let message = format!(
            "\"{}\" is applied as {meaning}: {slip}",
            setting.rule().text
        );
        self.findings.add(Kind::Malformed, setting.place(), message);
        true
    }

    fn command(&mut self, decision: Decision, spec: &str, setting: &Setting) {
        let plain = slips::of_command(spec);
        if decision != Decision::Allow && plain != spec {
            let slip = "it has a typographic quote or dash, or an invisible character";
            self.mend(decision, setting, slip, &format!("Bash({plain})"));
            for pattern in CommandPattern::evident(&plain) {
                self.add(decision, "Bash", Subject::Command(pattern), setting);
            }
        }
        let prefix = spec.strip_suffix(":*");
        let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
        let slip = if spec.trim() != spec || spec.contains(" :*") {
            Some("it has stray spaces")
        } else if spec.contains(is_odd_space) && !spec.contains(['"', '\'']) {
            Some("it has a no-break space, or another at which the shell does not split")
        } else if prefix.unwrap_or(spec).contains(":*") && decision != Decision::Allow {
            Some(":* belongs at the very end")
        } else if prefix.is_some_and(|prefix| prefix.replace("\\*", "").contains('*')) {
            Some("* is no wildcard before :*")
        } else {
            None
        };
        if let Some(slip) = slip {
            let meaning = format!(
                "Bash({})",
                spec.trim()
                    .replace(is_odd_space, " ")
                    .replace(" :*", ":*")
                    .replace(":*", " *")
            );
            if !self.mend(decision, setting, slip, &meaning) {
                return;
            }
        }
        let patterns = match decision {
            Decision::Allow => vec![CommandPattern::strict(spec)],
            _ => CommandPattern::evident(spec),
        };
        for pattern in patterns {
            self.add(decision, "Bash", Subject::Command(pattern), setting);
        }
    }

    fn domain(&mut self, decision: Decision, spec: &str, setting: &Setting) {
        let written = spec.strip_prefix("domain:").map(str::parse::<HostPattern>);
        let hosts = match written {
            Some(Ok(hosts)) => hosts,
            _ => {
                let slip = match written {
                    Some(Err(error)) => error.to_string(),
                    _ => "it is written WebFetch(domain:HOST)".to_owned(),
                };
                let host = evident_host(spec);
                let Ok(hosts) = host.parse() else {
                    if self.mend(decision, setting, &slip, "WebFetch") {
                        self.add(decision, "WebFetch", Subject::Any, setting);
                    }
                    return;
                };
                if !self.mend(
                    decision,
                    setting,
                    &slip,
                    &format!("WebFetch(domain:{host})"),
                ) {
                    return;
                }
                hosts
            }
        };
        let lock = self.merged.locks.binding(setting.layer(), ALLOWED_DOMAINS);
        if let Some(lock) = lock.filter(|_| decision == Decision::Allow) {
            return report_overridden(setting, lock, self.findings);
        }
        self.policy
            .network
            .add(decision, hosts.clone(), setting.rule());
        self.add(decision, "WebFetch", Subject::Domain(hosts), setting);
    }

    fn path(
        &mut self,
        decision: Decision,
        tool: &str,
        spec: &str,
        setting: &'a Setting,
    ) -> Result<(), Error> {
        if spec.len() > MAX_PATH {
            let message = format!("a path may be at most {MAX_PATH} bytes long");
            return Err(setting.error(&setting.node, message));
        }
        let governing = path_tool(tool).unwrap_or(tool);
        let mended = match slips::of_path(spec) {
            Ok(mended) if decision != Decision::Allow => mended,
            Err(why) if decision != Decision::Allow => {
                self.stop(setting, &why);
                return Ok(());
            }
            _ => Vec::new(),
        };
        let slip = if spec.trim() != spec || spec.contains("* /") || spec.contains("/ *") {
            Some("it has stray spaces".to_owned())
        } else if !mended.is_empty() {
            Some("as it is typed, it is unlikely to name a file".to_owned())
        } else {
            (governing != tool).then(|| format!("path rules for {tool} are written {governing}(…)"))
        };
        let meaning = || {
            format!(
                "{governing}({})",
                mended.first().map_or(spec, String::as_str)
            )
        };
        if slip.is_some_and(|slip| !self.mend(decision, setting, &slip, &meaning())) {
            return Ok(());
        }
        let effect = match (governing, decision) {
            ("Read", Decision::Allow) => Effect::AllowRead,
            ("Read", _) => Effect::DenyRead,
            (_, Decision::Allow) => Effect::AllowWrite,
            (_, _) => Effect::DenyWrite,
        };
        for text in mended.iter().map(String::as_str).chain([spec]) {
            let excepted = text.strip_prefix('!');
            let intent = match (decision, excepted) {
                (Decision::Allow, Some(_)) => {
                    self.ignore(setting, "! makes an exception to a deny or ask only");
                    return Ok(());
                }
                (Decision::Allow, _) | (_, Some(_)) => Intent::Allow,
                _ => Intent::Deny,
            };
            let text = excepted.unwrap_or(text);
            self.note_a_single_slash(decision, governing, text, setting);
            for pattern in paths::permission(text, intent, &setting.source, self.places) {
                let rule = file_rule(effect, pattern, excepted.is_some(), setting);
                let lock = self.merged.locks.binding(setting.layer(), ALLOW_WRITE);
                let is_inside = rule.pattern.base().starts_with(&self.places.workspace.root);
                match (decision, effect, lock) {
                    (Decision::Ask, ..) | (_, Effect::AllowRead, _) => {}
                    (_, Effect::AllowWrite, Some(_)) if is_inside => {}
                    (_, Effect::AllowWrite, Some(lock)) => {
                        report_overridden(setting, lock, self.findings);
                        continue;
                    }
                    _ => self
                        .files
                        .add(effect, rule.pattern.clone(), rule.is_exception, setting),
                }
                self.policy.tools.paths.push((decision, rule));
            }
        }
        Ok(())
    }

    /// `/etc/x` in a permission rule is not absolute, and nearly everyone takes it to be.
    fn note_a_single_slash(
        &mut self,
        decision: Decision,
        tool: &str,
        text: &str,
        setting: &Setting,
    ) {
        let Some(rest) = text.strip_prefix('/').filter(|rest| !rest.starts_with('/')) else {
            return;
        };
        let source = &setting.source;
        let top = rest.split('/').next().unwrap_or(rest);
        let looks_absolute = paths::may_be_absolute(text, source, self.places)
            && Path::new("/").join(top).exists()
            && !source.rule_base.join(top).exists();
        if looks_absolute {
            let base = source.rule_base.display();
            let outcome = match decision {
                Decision::Allow => "",
                _ => ", and is applied as an absolute path too",
            };
            let message = format!(
                "\"{}\" starts at {base}{outcome}: write {tool}(/{text})",
                setting.text()
            );
            self.findings.add(Kind::Malformed, setting.place(), message);
        }
    }

    fn mode(&mut self) {
        let switches = ["permissions.disableAutoMode", "disableAutoMode"];
        let mut switches = switches
            .into_iter()
            .flat_map(|key| self.merged.written(key));
        let forbidden = switches.rfind(|setting| setting.is_true() || setting.text() == "disable");
        self.policy.tools.auto_forbidden = forbidden.map(Setting::rule);
        let Some(setting) = self.merged.value("permissions.defaultMode") else {
            return;
        };
        let mut mode = Mode::named(setting.text()).unwrap_or_default();
        if let (Mode::Auto, Some(rule)) = (mode, &self.policy.tools.auto_forbidden) {
            let message = format!(
                "auto behaves as default, because of {rule} ({})",
                rule.origin
            );
            self.findings
                .add(Kind::Overridden, setting.place(), message);
            mode = Mode::Default;
        }
        self.policy.tools.mode = mode;
        self.policy.tools.mode_rule = Some(setting.rule());
    }

    fn exclusions(&mut self) {
        for setting in self.merged.list("sandbox.excludedCommands") {
            let text = setting.text().trim();
            let inner = text
                .strip_prefix("Bash(")
                .and_then(|rest| rest.strip_suffix(')'));
            if text.is_empty() {
                self.ignore(setting, "it names no command");
                continue;
            }
            let pattern = CommandPattern::strict(inner.unwrap_or(text)).with_arguments();
            self.policy.tools.excluded.push((pattern, setting.rule()));
        }
    }

    /// A tool's name tells only its server's name, so entries by command or URL decide nothing here.
    fn servers(&mut self) -> Result<(), Error> {
        let name = |entry: &super::Node| {
            let name = entry.get("serverName").unwrap_or(entry).text()?;
            let is_kept = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            Some(name.replace(|c| !is_kept(c), "_"))
        };
        for setting in self.merged.list("deniedMcpServers") {
            setting.expect_members(&["serverName", "serverCommand", "serverUrl", "reason"])?;
            if let Some(name) = name(&setting.node) {
                self.add(
                    Decision::Deny,
                    &format!("mcp__{name}__*"),
                    Subject::Any,
                    setting,
                );
            }
        }
        if let Some(last) = self.merged.value("allowedMcpServers") {
            let lists = self.merged.list("allowedMcpServers");
            let names: Option<_> = lists.flat_map(|list| list.node.items()).map(name).collect();
            self.policy.tools.only_servers = names.map(|names| (names, last.rule()));
        }
        Ok(())
    }
}

/// The workspace's root, and each additional directory that the sandbox really grants.
pub fn working_directories(policy: &Policy, places: &Places) -> Vec<std::path::PathBuf> {
    let rules = policy.files.rules();
    let added =
        rules.filter(|rule| rule.rule.key == "permissions.additionalDirectories" && !rule.is_glob);
    let added = added.map(|rule| rule.base.to_owned());
    std::iter::once(places.workspace.root.clone())
        .chain(added)
        .collect()
}

/// The host in `example.com`, `domain: example.com` or `https://example.com/path`.
pub fn evident_host(spec: &str) -> &str {
    let spec = spec.trim();
    let labelled = spec.split_once(':').filter(|(label, _)| {
        ["domain", "host", "url"]
            .iter()
            .any(|known| label.trim().eq_ignore_ascii_case(known))
    });
    let text = labelled.map_or(spec, |(_, rest)| rest.trim());
    let text = text.split_once("://").map_or(text, |(_, rest)| rest);
    text.split('/').next().unwrap_or(text)
}
