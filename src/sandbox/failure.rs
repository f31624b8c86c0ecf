//! Why a sandbox could not be built.

use std::fmt::Display;

use cordon_protocol::broker::Failure;
use rustix::io::Errno;

/// For a step that fails because of what the system lacks.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub trait Needs<T>: Sized {
    fn needs_with(self, cause: &str, remedy: impl FnOnce() -> String) -> Result<T, Failure>;

    fn needs(self, cause: &str, remedy: &str) -> Result<T, Failure> {
        self.needs_with(cause, || remedy.to_owned())
    }

    fn needs_namespaces(self, cause: &str) -> Result<T, Failure> {
        self.needs_with(cause, super::remedy::user_namespaces)
    }
}

impl<T> Needs<T> for rustix::io::Result<T> {
    fn needs_with(self, cause: &str, remedy: impl FnOnce() -> String) -> Result<T, Failure> {
        self.map_err(|errno| match errno {
            // A shortage, which a confined process could bring about, is no reason to go without.
            Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE => {
                Failure::Setup(format!("{cause}: {errno}"))
            }
            _ => Failure::Unavailable {
                cause: format!("{cause}: {errno}"),
                remedy: remedy(),
            },
        })
    }
}

/// For any other step.
pub trait Step<T> {
    fn step(self, doing: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, doing: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::Setup(format!("{doing}: {error}")))
    }
}
