//! The flags that make up the flag layer.

use std::ffi::OsString;

use cordon_settings::document::Position;
use cordon_settings::{Flags, Given, Node, Value};

#[derive(Debug, Clone, Default, clap::Args)]
pub struct PolicyFlags {
    /// Add settings from a JSON or TOML file, or inline JSON (Claude Code's or sandbox-runtime's)
    #[arg(long, help_heading = "Policy", value_name = "FILE|JSON")]
    settings: Vec<OsString>,
    /// Add a built-in policy such as strict or untrusted-repo, or a policy file
    #[arg(long, help_heading = "Policy", value_name = "NAME|FILE")]
    policy: Vec<OsString>,
    /// Make a path or glob writable
    #[arg(long, help_heading = "Policy", value_name = "PATH")]
    allow_write: Vec<String>,
    /// Make a path or glob unwritable
    #[arg(long, help_heading = "Policy", value_name = "PATH")]
    deny_write: Vec<String>,
    /// Make a path readable inside a hidden one
    #[arg(long, help_heading = "Policy", value_name = "PATH")]
    allow_read: Vec<String>,
    /// Hide a path or glob
    #[arg(long, help_heading = "Policy", value_name = "PATH")]
    deny_read: Vec<String>,
    /// Let the command reach a host, such as example.com, *.example.com or example.com:22
    #[arg(long, help_heading = "Policy", value_name = "HOST")]
    allow_domain: Vec<String>,
    /// Put a confined server's port on the host's loopback
    #[arg(long, help_heading = "Policy", value_name = "PORT")]
    publish: Vec<u16>,
    /// Let the command inherit a variable that looks secret
    #[arg(long, help_heading = "Policy", value_name = "NAME")]
    pass_env: Vec<String>,
    /// What becomes of tool calls that no rule decides: default, acceptEdits, plan, dontAsk or
    /// bypassPermissions
    #[arg(long, help_heading = "Policy", value_name = "MODE")]
    permission_mode: Option<String>,
    /// The mechanism that confines the command
    #[arg(long, help_heading = "Policy", value_name = "NAME", value_parser = cordon_settings::BACKENDS.to_vec())]
    backend: Option<String>,
    /// Keep the changes in this draft, and out of the checkout until `cordon draft apply`
    #[arg(long, value_name = "NAME")]
    draft: Option<String>,
}

impl PolicyFlags {
    /// The flags from several places on one command line, in order.
    pub fn join(all: impl IntoIterator<Item = Self>) -> Flags {
        let mut joined = Flags::default();
        for flags in all.into_iter().map(Self::into_flags) {
            joined.policies.extend(flags.policies);
            joined.settings.extend(flags.settings);
            joined.given.extend(flags.given);
            joined.draft = flags.draft.or(joined.draft);
        }
        joined
    }

    pub fn into_flags(self) -> Flags {
        let texts = |texts: Vec<String>| list(texts.into_iter().map(Value::Text));
        let ports = self.publish.into_iter().map(i64::from);
        #[rustfmt::skip]
        let given = [
            ("--allow-write", "sandbox.filesystem.allowWrite", texts(self.allow_write)),
            ("--deny-write", "sandbox.filesystem.denyWrite", texts(self.deny_write)),
            ("--allow-read", "sandbox.filesystem.allowRead", texts(self.allow_read)),
            ("--deny-read", "sandbox.filesystem.denyRead", texts(self.deny_read)),
            ("--allow-domain", "sandbox.network.allowedDomains", texts(self.allow_domain)),
            ("--publish", "cordon.publish", list(ports.map(Value::Integer))),
            ("--pass-env", "cordon.passEnv", texts(self.pass_env)),
            ("--permission-mode", "permissions.defaultMode", self.permission_mode.map(Value::Text)),
            ("--backend", "cordon.backend", self.backend.map(Value::Text)),
        ];
        let given = given.into_iter();
        let given = given.filter_map(|(flag, key, value)| {
            Some(Given {
                flag,
                key,
                value: value?,
            })
        });
        Flags {
            policies: self.policy,
            settings: self.settings,
            given: given.collect(),
            draft: self.draft,
            ..Flags::default()
        }
    }
}

pub(super) fn list(values: impl Iterator<Item = Value>) -> Option<Value> {
    let at = Position::default();
    let items: Vec<_> = values.map(|value| Node { value, at }).collect();
    (!items.is_empty()).then_some(Value::List(items))
}
