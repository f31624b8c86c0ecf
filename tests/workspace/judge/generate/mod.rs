//! Makes a case from a seed. A case is a few plots, and a plot is a few steps that belong together,
//! with every part of each step drawn at random.

mod config;
mod draft;
mod files;
mod held;
mod objects;
mod remotes;
mod repositories;
mod work;

use super::case::Case;
use draft::Draft;

type Plot = fn(&mut Draft);

/// Each plot, and its weight.
const PLOTS: &[(u32, Plot)] = &[
    (6, config::configure),
    (4, files::link),
    (2, files::plant),
    (2, files::point),
    (3, held::install),
    (2, held::configure),
    (1, objects::borrow),
    (1, objects::lose),
    (3, remotes::redirect),
    (4, repositories::assemble),
    (2, repositories::create),
    (2, repositories::relocate),
    (2, work::stop),
    (2, work::ordinary),
];

pub fn case(seed: u64, number: u64) -> Case {
    let mut draft = Draft::new(seed, number);
    // A case leaves some plots out, so that the others meet each other more often.
    let mut plots = PLOTS.to_vec();
    plots.retain(|_| draft.chance(60));
    plots.push((1, work::ordinary));
    for _ in 0..draft.between(3, 8) {
        draft.weighted(&plots)(&mut draft);
        draft.maybe_end_run(10);
    }
    draft.finish()
}
