//! Each parser, on its seeds and on seeded damage to them. What `ci/fuzz` finds becomes a seed.

mod targets;

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn check(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parsers/seeds");
    for file in fs::read_dir(folder.join(name)).unwrap() {
        let seed = fs::read(file.unwrap().path()).unwrap();
        target(&seed);
        let config = Config {
            cases: 48,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let edits = prop::collection::vec((any::<Index>(), any::<Option<u8>>()), 1..4);
        let result = TestRunner::new(config).run(&edits, |edits| {
            let mut bytes = seed.clone();
            for (at, byte) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + 1), byte);
            }
            target(&bytes);
            Ok(())
        });
        result.unwrap();
    }
}

macro_rules! test_each {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), targets::$name);
        }
    )*};
}

test_each!(rules hosts socks hello control git log);
