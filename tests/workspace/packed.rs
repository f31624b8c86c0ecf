//! The map that holds a session's paths gives the answers of an ordinary one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cordon_workspace::packed::PackedMap;

#[test]
fn a_packed_map_agrees_with_a_plain_one_through_random_changes() {
    let mut seed = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move |below: u64| {
        seed ^= seed << 13;
        seed ^= seed >> 7;
        seed ^= seed << 17;
        seed % below
    };
    // A value of this size fills the recent entries soon.
    type Value = (String, [[u64; 32]; 8]);
    let mut packed = PackedMap::<OsStr, Value>::default();
    let mut plain = BTreeMap::<OsString, Value>::new();
    for round in 0..6000 {
        let dir = ["/a", "/a.b", "/a/b", "/a0", "/c"][random(5) as usize];
        let key = OsString::from(format!("{dir}/{}", random(700)));
        let value = ("x".repeat(random(20) as usize), [[random(300); 32]; 8]);
        match random(6) {
            0 => assert_eq!(packed.remove(&key), plain.remove(&key)),
            1 => {
                packed.get_mut(&key).into_iter().for_each(|it| it.0 += "y");
                plain.get_mut(&key).into_iter().for_each(|it| it.0 += "y");
            }
            _ => {
                assert_eq!(packed.get(&key), plain.insert(key.clone(), value.clone()));
                packed.insert(&key, value);
            }
        }
        assert_eq!(packed.contains_key(&key), plain.contains_key(&key));
        if round % 1500 == 1499 {
            let all = plain.iter().map(|(key, it)| (key.into(), it.clone()));
            let all: Vec<(PathBuf, Value)> = all.collect();
            assert_eq!(packed.len(), all.len());
            assert!(packed.iter().eq(all.iter().cloned()));
            assert!(packed.iter_back().eq(all.iter().rev().cloned()));
            assert!(packed.keys().eq(plain.keys().map(PathBuf::from)));
            let inside = all.iter().filter(|(path, _)| path.starts_with("/a"));
            assert!(packed.beneath("/a".as_ref()).eq(inside.cloned()));
            assert!(packed.clone().into_entries().eq(all));
        }
    }
    for key in plain.keys() {
        assert!(!packed.is_empty());
        packed.remove(key);
    }
    assert!(packed.is_empty());
}

#[test]
fn a_path_is_found_however_it_is_spelt() {
    let set: PackedMap<Path, ()> = ["/a/b"].into_iter().collect();
    for path in ["/a/b/", "/a//b", "/a/./b", "/a/b/."] {
        assert!(set.contains_key(Path::new(path)), "{path}");
    }
    assert!(!set.contains_key(Path::new("/a/.b")));
}
