//! The policies that are part of the binary.

use cordon_policy::presets::PRESETS;

pub const DEFAULT: &str = include_str!("../../policies/default.toml");

/// What `--policy NAME` can name, besides `default` and the toolchain presets.
const NAMED: &[(&str, &str)] = &[
    ("strict", include_str!("../../policies/strict.toml")),
    (
        "untrusted-repo",
        include_str!("../../policies/untrusted-repo.toml"),
    ),
];

pub fn named(name: &str) -> Option<&'static str> {
    all().find(|policy| policy.0 == name).map(|policy| policy.1)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    std::iter::once("default").chain(all().map(|policy| policy.0))
}

fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    let presets = PRESETS.iter().map(|preset| (preset.name, preset.toml));
    NAMED.iter().copied().chain(presets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Flags, Places, build, source};
    use cordon_workspace::{HostGit, Workspace};

    #[test]
    fn every_embedded_policy_loads_without_a_finding() {
        let host = HostGit::new("/home/u".as_ref(), &Default::default());
        let workspace = Workspace::plain("/home/u/w".as_ref(), &host);
        let places = Places::new("/home/u/w".into(), workspace, "/home/u".into());
        for name in names() {
            let flags = Flags {
                policies: vec![name.into()],
                ..Flags::default()
            };
            let documents = source::flags(&flags, &places).unwrap();
            let (policy, settings) = build(documents, &places).unwrap();
            assert_eq!(settings.findings.iter().next(), None, "{name}");
            assert!(policy.files.write("/home/u/w/a".as_ref()).allowed, "{name}");
            assert!(
                !policy.files.read("/home/u/.ssh".as_ref()).allowed,
                "{name}"
            );
        }
    }
}
