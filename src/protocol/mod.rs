//! Messages between Cordon's processes.

pub mod broker;
mod channel;

pub use channel::Channel;
