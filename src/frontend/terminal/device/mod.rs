//! The terminal as a device: its modes, the bytes that keys send, and the bytes that draw.

pub mod keyboard;
pub mod painter;
pub mod tty;
