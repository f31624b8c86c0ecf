//! Tells a project's toolchains from the names of its files. Nothing of the project's is run.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use cordon_policy::presets::PRESETS;

/// Deep enough for `packages/web/app`.
const DEEPEST: usize = 3;
const MOST_FOLDERS: usize = 2000;
/// Other people's code, what a build made, and samples.
#[rustfmt::skip]
const PASSED_OVER: &[&str] = &[
    "node_modules", "vendor", "third_party", "venv", "site-packages", "target", "build", "dist",
    "fixtures", "__fixtures__", "testdata", "examples",
];
/// The hidden folders that hold a toolchain's configuration.
const LOOKED_INTO: &[&str] = &[".cargo", ".mvn"];

/// Each preset, and the names that call for it. `*` stands for any text.
#[rustfmt::skip]
const MARKERS: &[(&str, &[&str])] = &[
    ("cargo", &["Cargo.toml"]),
    ("deno", &["deno.json", "deno.jsonc", "deno.lock"]),
    ("go", &["go.mod", "go.work"]),
    ("gradle", &["build.gradle*", "settings.gradle*"]),
    ("maven", &["pom.xml"]),
    ("npm", &["package.json"]),
    ("pip", &["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "tox.ini",
              "uv.lock", ".pre-commit-config.yaml"]),
];

pub struct Toolchain {
    pub preset: &'static str,
    /// The first file that calls for it.
    pub marker: String,
}

/// The regular files near the top of the project, from `root`, the shallowest first. No link is
/// followed, since one could lead to a file of the user's.
pub fn project_files(root: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = folders.pop_front() else {
            break;
        };
        let entries = root.join(&folder).read_dir().into_iter().flatten();
        let mut entries: Vec<_> = entries.flatten().collect();
        entries.sort_by_cached_key(|entry| entry.file_name());
        for entry in entries {
            let (name, kind) = (entry.file_name(), entry.file_type());
            let (path, name) = (folder.join(&name), name.to_string_lossy());
            let is_wanted = LOOKED_INTO.contains(&&*name)
                || !name.starts_with('.') && !PASSED_OVER.contains(&&*name);
            match kind {
                Ok(kind) if kind.is_file() => files.push(path),
                Ok(kind) if kind.is_dir() && is_wanted && folder.iter().count() < DEEPEST => {
                    folders.push_back(path)
                }
                _ => {}
            }
        }
    }
    files
}

pub fn detect(files: &[PathBuf]) -> Vec<Toolchain> {
    let known = PRESETS.iter().filter_map(|preset| {
        Some(Toolchain {
            preset: preset.name,
            marker: marker_of(preset.name, files)?.display().to_string(),
        })
    });
    known.collect()
}

pub fn marker_of<'a>(toolchain: &str, files: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let (_, markers) = MARKERS.iter().find(|(name, _)| *name == toolchain)?;
    let mut files = files.iter();
    files.find(|file| markers.iter().any(|marker| is_named(file, marker)))
}

pub fn is_named(file: &Path, pattern: &str) -> bool {
    match pattern.contains('*') {
        true => {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            cordon_policy::network::wildcard(pattern, &name)
        }
        false => file.ends_with(pattern),
    }
}
