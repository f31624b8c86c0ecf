//! The settings layers, the decisions that come of them, and `cordon policy` and `cordon trust`.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod commands;
mod formats;
mod guard;
mod input;
mod layers;
mod learn;
mod locks;
mod observed;
mod permissions;
mod properties;
mod replay;
mod report_only;
mod restrictions;
mod run_later;
mod scope;
mod signed;
mod trust;
mod wide;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;
use support::World;

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// The reply of `cordon policy why --json ARGS…`.
#[track_caller]
fn why(world: &World, args: &[&str]) -> Value {
    let asked = world.cordon(["policy", "why", "--json"]).args(args);
    asked.run().ok().json()
}

#[track_caller]
fn decision(world: &World, args: &[&str]) -> String {
    why(world, args)["decision"].as_str().unwrap().to_owned()
}

#[track_caller]
fn trust(world: &World) {
    world.cordon(["trust", "--yes"]).run().ok();
}

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases: std::env::var("PROPTEST_CASES").map_or(cases, |more| more.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    })
}
