//! What a confined command cannot do. Each denial has a control: the same action, unconfined or
//! under another rule, succeeds.

#[path = "../support/mod.rs"]
mod support;

mod as_root;
mod cache_stores;
mod caches;
mod globs;
mod hard_links;
mod kernel;
mod layouts;
mod mirrors;
mod races;
mod reads;
mod sockets;
mod writes;

use support::World;

/// The values of `cordon.reads`.
const LEVELS: [&str; 3] = ["walls", "logged", "exact"];

const BACKENDS: [&str; 4] = ["native", "bwrap", "landlock", "walls"];
/// Those that have a broker.
const BROKERED: [&str; 3] = ["native", "bwrap", "landlock"];

/// Runs a script under `backend`, and fails if it did not start.
#[track_caller]
fn under(world: &World, backend: &str, flags: &[&str], script: &str) -> support::Output {
    world.user_policy("[cordon]\nminimumLevel = \"walls\"\n");
    let flags = [&["--backend", backend], flags].concat();
    let command = world.confined_with(&flags, format!("echo begun >&2; {script}"));
    command.run().stderr_has("begun")
}

fn reads(level: &str) -> String {
    format!(r#"{{"cordon": {{"reads": "{level}"}}}}"#)
}

/// Names, types, modes, link counts, times and contents of all that lies in these folders.
fn snapshot(world: &World, folders: &str) -> String {
    let script = format!(
        "find {folders} ! -type d -printf '%p %y %m %n %T@ %l\\n' -o -printf '%p %m\\n' | sort
         find {folders} -type f -exec sha256sum {{}} + | sort"
    );
    world.unconfined(&script).run().ok().stdout
}
