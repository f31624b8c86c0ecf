//! The files through which a step of a CI job talks to its runner.

use std::ffi::OsStr;
use std::path::Path;

use cordon_policy::{Effect, Pattern};

use super::files::Files;
use super::keys::platform::CI;
use super::merge::Merged;
use super::paths::without_dots;
use super::places::Places;

/// Variables that name a file whose content stays data.
const RESULTS: [&str; 2] = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
/// Variables that name a file which shapes the environment of later steps.
const CONTROLS: [&str; 5] = [
    "GITHUB_ENV",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITLAB_ENV",
    "BASH_ENV",
];

pub fn read<'a>(merged: &'a Merged, places: &Places, files: &mut Files<'a>) {
    let Some(setting) = merged.switched_on(CI) else {
        return;
    };
    let named = |name: &str| {
        let path = Path::new(places.env.get(OsStr::new(name))?);
        (path.is_absolute() && !path.starts_with("/dev")).then(|| without_dots(path))
    };
    let mut add = |effect, path: &Path| files.add(effect, Pattern::literal(path), false, setting);
    // Whoever sets the variable must not get a folder by it.
    let is_a_file = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_file());
    for path in RESULTS
        .into_iter()
        .filter_map(named)
        .filter(|path| is_a_file(path))
    {
        add(Effect::AllowWrite, &path);
        // No symlink can be put on the way to a denied path. The runner would follow one, and publish
        // a hidden file.
        add(Effect::DenyWrite, &path.join("link"));
    }
    for path in CONTROLS.into_iter().filter_map(named) {
        add(Effect::DenyWrite, &path);
    }
}
