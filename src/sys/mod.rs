//! Thin wrappers over system calls: the only `unsafe` code.
