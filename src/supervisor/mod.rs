//! Runs sessions from outside every sandbox.
