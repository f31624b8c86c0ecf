//! Logs what goes through a connection: once for a tunnel, and once for each request that is read.
//!
//! A request gets the bytes that move until the next one comes. Where HTTP/2 has several in flight,
//! only their sum is exact.

use std::sync::Mutex;

use cordon_audit::{Event, Kind, Log, Traffic};

use super::lock::lock;
use super::stream::Activity;

/// Dropping it logs the last bytes.
pub struct Meter {
    log: Log,
    activity: Activity,
    /// What the bytes that move now belong to.
    current: Mutex<Option<(Event, Option<Request>)>>,
}

/// The method and the path.
type Request = (String, String);

impl Meter {
    pub fn new(log: &Log, activity: &Activity) -> Self {
        Self {
            log: log.clone(),
            activity: activity.clone(),
            current: Mutex::default(),
        }
    }

    /// Counts for `event` from now on.
    pub fn begin(&self, event: Event, request: Option<Request>) {
        let before = lock(&self.current).replace((event, request));
        self.record(before);
    }

    fn record(&self, ended: Option<(Event, Option<Request>)>) {
        let Some((event, request)) = ended else {
            return;
        };
        let [sent, received] = self.activity.take_bytes();
        if request.is_some() || sent > 0 || received > 0 {
            self.log.record(Event {
                kind: Kind::Traffic,
                traffic: Some(Box::new(Traffic {
                    sent,
                    received,
                    request,
                })),
                ..event
            });
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let last = lock(&self.current).take();
        self.record(last);
    }
}
