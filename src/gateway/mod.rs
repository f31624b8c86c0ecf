//! The only way out of the network namespace.
