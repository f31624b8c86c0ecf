//! The arguments that choose events.

use std::path::PathBuf;

use anyhow::bail;
use cordon_audit::{Filter, Kind, PathFilter, Severity};
use cordon_files::resolve;
use cordon_policy::Decision;
use cordon_policy::network::HostPattern;
use globset::{GlobBuilder, GlobMatcher};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only events from this time on: 2026-01-31, "2026-01-31 14:00", RFC 3339, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only these types, such as fs_read, fs_write, network or scrub
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = word::<Kind>)]
    pub kinds: Vec<Kind>,
    /// Only these decisions: allow, ask or deny
    #[arg(long, value_delimiter = ',', value_parser = word::<Decision>)]
    decision: Vec<Decision>,
    /// Only events whose rule, or the rule's source, contains TEXT
    #[arg(long, value_name = "TEXT")]
    rule: Vec<String>,
    /// Only events at or beneath a path or glob. A quoted '~/.ssh' is in each user's own home
    #[arg(long, value_parser = path)]
    path: Vec<PathFilter>,
    /// Only events for a host, such as example.com, *.example.com or example.com:22
    #[arg(long, value_name = "HOST")]
    domain: Vec<HostPattern>,
    /// Only events of this severity or higher: info, low, medium, high or critical
    #[arg(long, value_name = "LEAST", value_delimiter = ',', value_parser = word::<Severity>)]
    severity: Vec<Severity>,
    /// Only events with this label, or with any value of it
    #[arg(long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Only what a report-only rule would have refused
    #[arg(long)]
    report_only: bool,
    /// From `--user`, which every command has.
    #[arg(skip)]
    pub users: Vec<String>,
}

// With one more, whose name `audit export` has in another meaning.
#[derive(clap::Args)]
pub struct FleetFilters {
    #[command(flatten)]
    pub events: Filters,
    /// Only events on these machines, such as laptop-17 or 'ci-*'
    #[arg(long, help_heading = "Filters", value_name = "MACHINE", value_delimiter = ',', value_parser = machine)]
    host: Vec<GlobMatcher>,
}

impl From<FleetFilters> for Filter {
    fn from(given: FleetFilters) -> Self {
        Self {
            hosts: given.host,
            ..given.events.into()
        }
    }
}

impl From<Filters> for Filter {
    fn from(given: Filters) -> Self {
        let label = |text: &String| match text.split_once('=') {
            Some((key, value)) => (key.trim().to_owned(), Some(value.trim().to_owned())),
            None => (text.trim().to_owned(), None),
        };
        Self {
            since: given.since,
            until: given.until,
            kinds: given.kinds,
            decisions: given.decision,
            rules: given.rule.iter().map(|text| text.to_lowercase()).collect(),
            paths: given.path,
            domains: given.domain,
            users: given.users,
            hosts: Vec::new(),
            labels: given.label.iter().map(label).collect(),
            severity: given.severity.into_iter().min(),
            report_only: given.report_only,
        }
    }
}

fn time(text: &str) -> anyhow::Result<Timestamp> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(local) = text.parse::<civil::DateTime>() {
        return Ok(local.to_zoned_datetime(TimeZone::system())?.timestamp());
    }
    match text.parse::<Span>() {
        Ok(age) => Ok(ZonedDateTime::now().checked_sub(age.abs())?.timestamp()),
        Err(_) => bail!("give a date as YYYY-MM-DD, with HH:MM if you like, or an age such as 2h"),
    }
}

fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    let word = text.trim().to_lowercase().replace('-', "_");
    T::deserialize(word.into_deserializer())
}

fn machine(text: &str) -> Result<GlobMatcher, globset::Error> {
    let glob = GlobBuilder::new(text.trim()).case_insensitive(true).build();
    Ok(glob?.compile_matcher())
}

/// The log has real paths. A glob that starts with `*` matches at any depth.
fn path(text: &str) -> anyhow::Result<PathFilter> {
    let in_home = text.strip_prefix("~/").or((text == "~").then_some(""));
    let glob = match in_home {
        Some(rest) => rest.to_owned(),
        None if text.starts_with('*') => format!("**/{text}"),
        None if text.starts_with('/') => text.to_owned(),
        None => {
            let here = globset::escape(&std::env::current_dir()?.to_string_lossy());
            format!("{here}/{}", text.trim_start_matches("./"))
        }
    };
    let glob = GlobBuilder::new(&glob).literal_separator(true).build();
    let glob = glob.ok().filter(|_| text.contains(['*', '?', '[', '{']));
    Ok(PathFilter {
        literal: match in_home {
            Some(rest) => PathBuf::from(rest),
            None => resolve(&std::path::absolute(text)?),
        },
        glob: glob.map(|glob| glob.compile_matcher()),
        in_home: in_home.map(|_| resolve(&std::env::home_dir().unwrap_or_default())),
    })
}
