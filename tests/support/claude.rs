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
        let program = format!("@anthropic-ai/claude-code-linux-{machine}/claude");
        tools::share(&npm_packages().join(program), &self.bin.join("claude"));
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
