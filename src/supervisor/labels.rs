//! The labels by which a CI service's job names itself.

use std::ffi::OsStr;

use cordon_audit::{Labels, redact};
use cordon_policy::Environment;

/// In bytes.
pub const LONGEST_VALUE: usize = 256;

/// A label, and the variables that give it on GitHub and on GitLab.
#[rustfmt::skip]
const VARIABLES: [(&str, [&str; 2]); 8] = [
    ("ci.repository", ["GITHUB_REPOSITORY", "CI_PROJECT_PATH"]),
    ("ci.workflow", ["GITHUB_WORKFLOW", "CI_PIPELINE_NAME"]),
    ("ci.job", ["GITHUB_JOB", "CI_JOB_NAME"]),
    ("ci.run", ["GITHUB_RUN_ID", "CI_PIPELINE_ID"]),
    ("ci.attempt", ["GITHUB_RUN_ATTEMPT", "CI_JOB_ID"]),
    ("ci.actor", ["GITHUB_ACTOR", "GITLAB_USER_LOGIN"]),
    ("ci.ref", ["GITHUB_REF", "CI_COMMIT_REF_NAME"]),
    ("ci.commit", ["GITHUB_SHA", "CI_COMMIT_SHA"]),
];

pub(super) fn of_the_job(env: &Environment) -> Labels {
    let get = |name: &str| env.get(OsStr::new(name))?.to_str();
    let (column, provider, url) = if get("GITHUB_ACTIONS") == Some("true") {
        let parts = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(get);
        let url = match parts {
            [Some(server), Some(name), Some(run)] => format!("{server}/{name}/actions/runs/{run}"),
            _ => String::new(),
        };
        (0, "github", url)
    } else if get("GITLAB_CI") == Some("true") {
        let url = get("CI_JOB_URL").unwrap_or_default();
        (1, "gitlab", url.to_owned())
    } else {
        return Labels::new();
    };
    let named = VARIABLES.map(|(label, names)| (label, get(names[column]).unwrap_or_default()));
    let all = named
        .into_iter()
        .chain([("ci.provider", provider), ("ci.url", url.as_str())]);
    let label = |(key, value): (&str, &str)| {
        let mut value = redact(value);
        value.truncate(value.floor_char_boundary(LONGEST_VALUE));
        (key.to_owned(), value)
    };
    all.filter(|it| !it.1.is_empty()).map(label).collect()
}
