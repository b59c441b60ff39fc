//! What the listener tells a service about each call.

use std::time::Duration;

use tao_link::Deadline;
use tonic::Extensions;

use crate::budget::Account;

pub const DEFAULT_MAX_CALL_TIME: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct CallContext {
    pub account: Account,
    pub max_time: Duration,
}

impl CallContext {
    /// A call from inside the process has passed no listener, and gets the defaults.
    pub fn of(extensions: &Extensions) -> Self {
        let default = || Self { account: Account::default(), max_time: DEFAULT_MAX_CALL_TIME };
        extensions.get().cloned().unwrap_or_else(default)
    }

    /// The deadline of a caller who allows `time`.
    pub fn deadline(&self, time: Option<Duration>) -> Deadline {
        time.map_or(Deadline::NONE, |time| Deadline::after(time.min(self.max_time)))
    }
}
