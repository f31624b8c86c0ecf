//! The real Claude Code and the other packages of `ci/npm-packages.txt`, which `ci/setup` installs.

use std::path::PathBuf;

use super::{World, tools};

impl World {
    /// Puts `claude` on `PATH`.
    pub fn add_claude(&self) {
        let machine = if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "x64"
        };
        let package = npm_packages().join(format!("@anthropic-ai/claude-code-linux-{machine}"));
        for name in ["claude", "package.json"] {
            tools::share(&package.join(name), &self.bin.join(name));
        }
    }

    /// Gives the Agent SDK's folder `node_modules` or `python`, where the user can read it.
    pub fn add_agent_sdk(&self, folder: &str) -> PathBuf {
        let (installed, shared) = (
            tools::installed("agent-sdk").join(folder),
            self.mkdir(self.root.join("agent-sdk")).join(folder),
        );
        assert!(installed.is_dir(), "{installed:?} is missing: run ci/setup");
        tools::share(&installed, &shared);
        shared
    }

    /// Gives a `node_modules` folder that the user can read.
    pub fn add_npm_packages(&self) -> PathBuf {
        let modules = self.root.join("node_modules");
        tools::share(&npm_packages(), &modules);
        modules
    }
}

fn npm_packages() -> PathBuf {
    let modules = tools::installed("npm/node_modules");
    assert!(modules.is_dir(), "{modules:?} is missing: run ci/setup");
    modules
}
