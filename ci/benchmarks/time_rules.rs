//! Times the loading of a settings file, and then path decisions, which are too quick to time from
//! outside the process. `parts/rules.py` runs this in a project.
//!
//!     time-rules SETTINGS PATH...
//!
//! Prints the seconds for the load, the seconds for one decision, and how many paths are unreadable.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use cordon_settings::{self as settings, Flags};
use cordon_supervisor::context;

const ROUNDS: usize = 200;

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args_os().skip(1);
    let flags = Flags {
        settings: args.next().into_iter().collect(),
        ..Flags::default()
    };
    let places = context::places(&std::env::current_dir()?, std::env::vars_os().collect())?;
    let paths: Vec<PathBuf> = args.map(|path| places.cwd.join(path)).collect();

    let start = Instant::now();
    let (policy, _settings) = settings::build(settings::gather(&flags, &places)?, &places)?;
    let load = start.elapsed().as_secs_f64();

    let start = Instant::now();
    for path in std::iter::repeat_n(&paths, ROUNDS).flatten() {
        black_box(policy.files.read(black_box(path)));
        black_box(policy.files.write(black_box(path)));
    }
    let decision = start.elapsed().as_secs_f64() / (2 * ROUNDS * paths.len()) as f64;

    let hidden = paths.iter().filter(|path| !policy.files.read(path).allowed);
    println!("{load} {decision} {}", hidden.count());
    Ok(())
}
