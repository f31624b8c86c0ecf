//! Messages between Cordon's processes.

pub mod agent;
pub mod approval;
pub mod broker;
mod channel;
pub mod control;
pub mod extensions;
pub mod frontend;
pub mod input;
pub mod mcp;
pub mod models;
pub mod net;
pub mod remote;

pub use channel::{Channel, receive_descriptors};
