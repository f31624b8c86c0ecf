//! The harness that every integration test uses.
//!
//! A [`World`] is one test's own machine: a home, a state folder, a git project and a folder
//! outside it. Its commands get a clean environment and a deadline, and never run as the real
//! root, whoever starts the suite.
//!
//! ```ignore
//! let world = World::new();
//! world.unconfined("touch ../outside/control").run().ok();
//! world.confined("touch ../outside/file").run().fails();
//! assert_eq!(world.events_of("fs_write").len(), 1);
//! ```

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

mod claude;
mod command;
mod fuse;
pub mod model;
mod namespaces;
mod terminal;
mod tools;
pub mod web;
mod world;

pub use command::{Cmd, Output, Running, wait_until};
pub use model::{Model, Reply};
pub use terminal::Terminal;
pub use tools::{cordon_under_test, installed};
pub use world::World;
