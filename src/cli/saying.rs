//! Where Cordon's own lines go.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

type Listener = Box<dyn Fn(String) + Send>;

static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);

/// Has `listener` take the lines in the place of standard error, as while a front end draws there.
pub fn divert(listener: Option<Listener>) {
    *LISTENER.lock().unwrap_or_else(PoisonError::into_inner) = listener;
}

pub fn say(line: String) {
    if let Some(listener) = &*LISTENER.lock().unwrap_or_else(PoisonError::into_inner) {
        return listener(line);
    }
    cordon_text::progress::erase();
    let _ = std::io::stderr().write_all(format!("cordon: {line}\n").as_bytes());
}
