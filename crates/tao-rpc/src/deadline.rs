//! Deadlines. They travel as the time that is left, so clocks need not agree.

use std::time::Duration;

use futures_util::FutureExt;
use tao_model::{Error, Result};
use tokio::time::{Instant, timeout_at};

#[derive(Clone, Copy, Debug, Default)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NONE: Self = Self(None);

    pub fn after(time: Duration) -> Self {
        Self(Instant::now().checked_add(time))
    }

    /// Zero means no deadline.
    pub fn after_ms(ms: u32) -> Self {
        if ms == 0 { Self::NONE } else { Self::after(Duration::from_millis(ms.into())) }
    }

    /// The time left, or 0 if unset. Rounded up, so that the next server never expires first.
    pub fn left_ms(self) -> u32 {
        let left = self.0.map(|at| at.saturating_duration_since(Instant::now()));
        left.map_or(0, |left| (left.as_millis() + 1).try_into().unwrap_or(0))
    }

    /// The longer of `usual` and the time until `margin` before this deadline.
    pub fn stretch(self, usual: Duration, margin: Duration) -> Duration {
        let left = self.0.map(|at| at.saturating_duration_since(Instant::now()));
        usual.max(left.unwrap_or_default().saturating_sub(margin))
    }

    pub fn has_passed(self) -> bool {
        !self.allows(Duration::ZERO)
    }

    pub fn allows(self, wait: Duration) -> bool {
        self.0.is_none_or(|at| at.saturating_duration_since(Instant::now()) > wait)
    }

    #[must_use]
    pub fn earlier(self, other: Self) -> Self {
        Self(self.0.into_iter().chain(other.0).min())
    }

    /// Fails `work` at the deadline. This is not an `async fn`, whose future would store `work`
    /// twice. Every miss and write would then move those bytes.
    pub fn bound<T>(
        self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        match self.0 {
            Some(at) => {
                timeout_at(at, work).map(|it| it.map_err(|_| Error::expired())?).left_future()
            }
            None => work.right_future(),
        }
    }
}

#[test]
fn a_bounded_future_holds_its_work_once() {
    let work = std::future::ready(Ok([0_u8; 4096]));
    assert!(size_of_val(&Deadline::NONE.bound(work)) < 2 * 4096);
}
