//! Turns a plan into a Seatbelt profile.
//!
//! Of two statements that match, the later wins, so their order is the meaning. No text of a
//! user's or a repository's is ever part of the profile: each path and expression is a parameter.

use std::ffi::OsString;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use cordon_policy::{Backing, Denial, Effect, Filter, Leaning};
use cordon_text::printable;

use super::grants::Grants;
use crate::Plan;

const BASE: &str = include_str!("../../../sandbox-profiles/seatbelt/base.sb");
const LAST: &str = include_str!("../../../sandbox-profiles/seatbelt/last.sb");
/// Stands for the session's tag in those.
const TAG: &str = "@TAG@";

const READ: &str = "file-read* file-clone process-exec";
const WRITE: &str = "file-write* file-link";
const MOVE: &str = "file-write-create file-write-unlink";
const SOCKETS: &str = "network-bind network-inbound network-outbound";
const HIDE: &str = "file-read* file-clone process-exec file-write* file-link network-outbound";

/// What is known only as a command starts.
pub struct Particulars {
    /// Letters, digits and hyphens. It marks the sandbox's processes and its lines in the log.
    pub tag: String,
    pub proxy_port: u16,
    pub terminal: Option<PathBuf>,
}

/// One statement about paths.
pub struct Statement {
    pub allows: bool,
    pub operations: &'static str,
    pub filter: Filter,
}

#[derive(Default)]
pub struct Profile {
    pub text: String,
    /// The value of `P0`, `P1` and so on.
    pub parameters: Vec<OsString>,
    /// What `text` says of paths, in its order.
    pub statements: Vec<Statement>,
    tag: String,
}

impl Profile {
    pub fn new(plan: &Plan, particulars: &Particulars) -> Self {
        Self::around(particulars, |profile| {
            profile.network(&plan.grants, particulars.proxy_port);
            for (path, _) in &plan.network.unix_sockets {
                profile.state(true, "network-outbound", Filter::Tree(path.into()));
            }
            profile.services(&plan.grants);
            profile.files(plan);
        })
    }

    /// The fixed parts, and between them each form of statement that a plan can lead to. A system
    /// that does not know one of their names loads no profile. It hides `/etc/passwd`.
    pub fn for_probe() -> Self {
        let nowhere = PathBuf::from("/var/empty/cordon");
        let particulars = Particulars {
            tag: "cordon-probe".to_owned(),
            proxy_port: 1,
            terminal: Some(nowhere.clone()),
        };
        let grants = Grants {
            services: vec!["cordon.probe".to_owned(), "cordon.probe.*".to_owned()],
            ..Grants::default()
        };
        let pattern = Filter::Regex("^/var/empty/cordon/[^/]*(/.*)?$".to_owned());
        let exception = Filter::Not(Box::new(Filter::Exactly(nowhere.clone())));
        let either = Filter::Any(vec![Filter::Tree(nowhere), pattern]);
        let filter = Filter::All(vec![either, exception]);
        Self::around(&particulars, |profile| {
            profile.network(&grants, particulars.proxy_port);
            profile.services(&grants);
            for operations in [READ, WRITE, SOCKETS, "file-read-metadata"] {
                profile.state(true, operations, filter.clone());
            }
            for operations in [HIDE, WRITE, MOVE] {
                profile.state(false, operations, filter.clone());
            }
            profile.state(false, HIDE, Filter::Exactly("/private/etc/passwd".into()));
        })
    }

    fn around(particulars: &Particulars, middle: impl FnOnce(&mut Self)) -> Self {
        let tag = particulars.tag.clone();
        let mut profile = Self {
            text: BASE.replace(TAG, &tag),
            tag,
            ..Self::default()
        };
        middle(&mut profile);
        profile.text += "\n";
        profile.text += &LAST.replace(TAG, &particulars.tag);
        if let Some(terminal) = &particulars.terminal {
            let operations = "file-read-data file-write-data file-ioctl";
            profile.state(true, operations, Filter::Exactly(terminal.clone()));
        }
        // After every allow of an ioctl. It is TIOCSTI, a name that macOS 14.2 and older lack.
        profile.text += "(deny file-ioctl (ioctl-command 2147578994))\n";
        profile
    }

    /// Listening, accepting and connecting are granted apart: one grant for "the local network"
    /// would match every outgoing connection by its local end.
    fn network(&mut self, grants: &Grants, proxy_port: u16) {
        self.text += "\n; The gateway, and what rules grant beside it\n";
        for port in [&proxy_port].into_iter().chain(&grants.reachable) {
            let _ = writeln!(
                self.text,
                "(allow network-outbound (remote tcp \"localhost:{port}\"))"
            );
        }
        let ports = match &grants.servers {
            Some(ports) => ports.iter().map(u16::to_string).collect(),
            None => vec!["*".to_owned()],
        };
        for port in ports {
            let _ = writeln!(
                self.text,
                "(allow network-bind network-inbound (local tcp \"localhost:{port}\"))"
            );
        }
    }

    fn services(&mut self, grants: &Grants) {
        for service in &grants.services {
            let (kind, name) = match service.strip_suffix('*') {
                Some(start) => ("global-name-prefix", start),
                None => ("global-name", service.as_str()),
            };
            let name = self.parameter(name.into());
            let _ = writeln!(self.text, "(allow mach-lookup ({kind} {name}))");
        }
    }

    fn files(&mut self, plan: &Plan) {
        let (view, files) = (&plan.view, &plan.view.files);
        let own = view
            .places()
            .iter()
            .filter(|place| place.backing != Backing::Kernel);
        let grants = files
            .as_added()
            .filter(|rule| rule.effect == Effect::AllowWrite);
        let granted = grants.clone().map(|rule| rule.pattern.base());
        let mut writable: Vec<&Path> = granted
            .chain(own.clone().map(|place| place.path()))
            .collect();
        writable.sort();
        writable.dedup();
        let denials = files.denials(&writable);

        self.text += "\n; Write allows\n";
        for rule in grants {
            self.state(true, WRITE, Filter::tree(&rule.pattern, Leaning::Narrow));
        }
        self.text += "\n; Denies\n";
        let is_in_reach = |denial: &&Denial<'_>| {
            let base = denial.rule.pattern.base().to_string_lossy().to_lowercase();
            let is_near = |top: &&Path| {
                let top = top.to_string_lossy().to_lowercase();
                Path::new(&top).starts_with(&base) || Path::new(&base).starts_with(&top)
            };
            denial.rule.effect == Effect::DenyRead || writable.iter().any(is_near)
        };
        for denial in denials.iter().filter(is_in_reach) {
            let hides = denial.rule.effect == Effect::DenyRead;
            self.state(
                false,
                if hides { HIDE } else { WRITE },
                denial.paths.clone(),
            );
        }
        self.text += "\n; The sandbox's own folders\n";
        for place in own.clone() {
            let tree = || Filter::Tree(place.path().into());
            self.state(true, READ, tree());
            self.state(true, WRITE, tree());
            if place.backing == Backing::Temporary {
                self.state(true, SOCKETS, tree());
            }
        }
        self.text += "\n; No rename may carry a file out from under its rule\n";
        let mut ancestors = Vec::new();
        for denial in &denials {
            for filter in &denial.elsewhere {
                self.state(false, HIDE, filter.clone());
            }
            for filter in &denial.ancestors {
                if !ancestors.contains(&filter) {
                    ancestors.push(filter);
                    self.state(false, MOVE, filter.clone());
                }
            }
        }
        self.text += "\n; The way to what is readable inside a hidden folder\n";
        let reopened = files
            .rules()
            .filter(|rule| rule.effect == Effect::AllowRead);
        let shown = reopened
            .map(|rule| rule.base)
            .chain(own.map(|place| place.path()));
        let ways = shown
            .filter(|path| view.read(path).allowed)
            .flat_map(Path::ancestors);
        let mut ways: Vec<_> = ways.filter(|dir| !view.read(dir).allowed).collect();
        ways.sort();
        ways.dedup();
        for dir in ways {
            self.state(true, "file-read-metadata", Filter::Exactly(dir.into()));
        }
    }

    fn state(&mut self, allows: bool, operations: &'static str, filter: Filter) {
        let condition = self.condition(&filter);
        let _ = match allows {
            true => writeln!(self.text, "(allow {operations} {condition})"),
            false => writeln!(
                self.text,
                "(deny {operations} {condition} (with message \"{}\"))",
                self.tag
            ),
        };
        self.statements.push(Statement {
            allows,
            operations,
            filter,
        });
    }

    fn condition(&mut self, filter: &Filter) -> String {
        let mut each = |filters: &[Filter]| {
            let conditions: Vec<_> = filters
                .iter()
                .map(|filter| self.condition(filter))
                .collect();
            conditions.join(" ")
        };
        match filter {
            Filter::All(filters) => format!("(require-all {})", each(filters)),
            Filter::Any(filters) => format!("(require-any {})", each(filters)),
            Filter::Not(filter) => self.negation(filter),
            Filter::Exactly(path) => format!("(literal {})", self.parameter(path.into())),
            Filter::Tree(path) => format!("(subpath {})", self.parameter(path.into())),
            Filter::Regex(regex) => format!("(regex {})", self.parameter(regex.into())),
        }
    }

    /// Moves the negation down to single tests, which is how public profiles use `require-not`.
    fn negation(&mut self, filter: &Filter) -> String {
        let each = |filters: &[Filter]| {
            let negated = filters
                .iter()
                .map(|filter| Filter::Not(Box::new(filter.clone())));
            negated.collect()
        };
        match filter {
            Filter::All(filters) => self.condition(&Filter::Any(each(filters))),
            Filter::Any(filters) => self.condition(&Filter::All(each(filters))),
            Filter::Not(filter) => self.condition(filter),
            single => format!("(require-not {})", self.condition(single)),
        }
    }

    fn parameter(&mut self, value: OsString) -> String {
        let known = self.parameters.iter().position(|known| *known == value);
        let number = known.unwrap_or_else(|| {
            self.parameters.push(value);
            self.parameters.len() - 1
        });
        format!("(param \"P{number}\")")
    }
}

/// The profile, and then its parameters as comments.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n; Parameters, each passed with -D", self.text)?;
        let mut parameters = self.parameters.iter().enumerate();
        parameters.try_for_each(|(number, value)| writeln!(f, "; P{number}={}", printable(value)))
    }
}
