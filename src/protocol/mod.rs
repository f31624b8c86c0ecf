//! Messages between Cordon's processes.
