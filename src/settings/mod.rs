//! Finds, parses and validates the settings layers.
