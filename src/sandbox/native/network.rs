//! The sandbox's network namespace.

use super::failure::{Needs, USER_NAMESPACES};
use crate::protocol::broker::Failure;
use crate::sys;

/// Brings up loopback, the only interface that there is.
pub fn raise() -> Result<(), Failure> {
    sys::net::raise_loopback().needs(
        "cannot bring up the sandbox's loopback interface",
        USER_NAMESPACES,
    )
}
