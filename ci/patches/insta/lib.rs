//! brush-parser 0.4 lists the snapshot tester insta as an ordinary dependency, but uses it only in
//! its own tests. This empty crate spares every build insta and all that insta depends on. Remove
//! it, and its `[patch]`, once brush-parser makes insta a development dependency.
