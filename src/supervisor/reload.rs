//! Puts changed settings in force during a live session.
//!
//! The files are looked at on a timer, and before each command and decision. That is a dozen
//! `stat` calls, needs no watch on folders that may not exist yet, and works on any file system.

use std::io;
use std::sync::{Arc, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Decision, Rule};
use cordon_text::printable;

use super::layers::Stamps;
use super::{Live, Notice};

const INTERVAL: Duration = Duration::from_millis(500);

/// What the policy in force was made of.
pub struct Seen {
    pub stamps: Stamps,
    pub hash: String,
}

pub fn watch(live: &Arc<Live>) -> io::Result<()> {
    // Between its commands the built-in agent does nothing without a decision, so the timer can rest.
    let wait_for_work = live.built_in().map(|_| live.commands.waiter());
    let live = Arc::downgrade(live);
    let look = move || {
        loop {
            wait_for_work.iter().for_each(|wait| wait());
            thread::sleep(INTERVAL);
            match live.upgrade() {
                Some(live) => live.refresh(),
                None => return,
            }
        }
    };
    thread::Builder::new()
        .name("reload".into())
        .spawn(look)
        .map(drop)
}

pub fn log_hash(log: &Log, operation: &str, hash: &str) {
    let rule = Rule::built_in("default", "the policy in force");
    log.record(Event {
        operation: Some(operation.to_owned()),
        detail: Some(format!("sha256:{hash}")),
        ..Event::new(Kind::Policy, Decision::Allow, rule)
    });
}

impl Live {
    /// Reloads if any layer has changed.
    pub fn refresh(&self) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(seen) = seen.as_mut() else { return };
        if self.layers.stamps() == seen.stamps {
            return;
        }
        let (stamps, loaded) = self.layers.read_again(&seen.stamps);
        seen.stamps = stamps;
        let swapped = loaded.and_then(|loaded| {
            if loaded.hash != seen.hash {
                self.swap(loaded.context)?;
                log_hash(&self.log, "reload", &loaded.hash);
                self.context().log_overrides(&self.log);
                seen.hash = loaded.hash;
                self.session
                    .live
                    .get()
                    .and_then(Weak::upgrade)
                    .inspect(|it| it.publish_listed());
                self.show_settings();
            }
            Ok(())
        });
        swapped.unwrap_or_else(|error| self.warn(&error));
    }

    fn warn(&self, error: &anyhow::Error) {
        let rule = Rule::built_in("default", "a broken edit keeps the last good policy");
        self.log.record(Event {
            operation: Some("reload".to_owned()),
            detail: Some(format!("{error:#}")),
            ..Event::new(Kind::Policy, Decision::Deny, rule)
        });
        let notice = printable(format!("keeping the last good policy: {error:#}"));
        (self.session.notices)(Notice::Reload(notice));
    }
}
