//! The plan of a sandbox, and the backends that carry it out.
