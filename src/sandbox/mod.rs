//! The plan of a sandbox, and the backends that carry it out.

pub mod native;
mod plan;

pub use plan::{Overlay, Plan, SUPPORT_DIR};
