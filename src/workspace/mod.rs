//! The repository that a command works in, and what the command did to it.
