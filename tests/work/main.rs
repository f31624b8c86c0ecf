//! Ordinary work is unchanged: real tools, file calls, terminals and exit statuses.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod git;
mod hidden_tracked;
mod process;
mod terminal;
mod tools;

use support::{Output, World};

/// Runs a confined script in which every command must succeed, and of which Cordon says nothing.
#[track_caller]
fn works(world: &World, script: &str) -> Output {
    let output = world.confined(format!("set -e\n{script}")).run();
    output.ok().stderr_lacks("cordon:")
}
