//! What a confined command cannot do. Each denial has a control: the same action, unconfined or
//! under another rule, succeeds.

#[path = "../support/mod.rs"]
mod support;

mod kernel;
mod layouts;
mod races;
mod reads;
mod sockets;
mod writes;

use support::World;

/// The values of `cordon.reads`.
const LEVELS: [&str; 3] = ["walls", "logged", "exact"];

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
