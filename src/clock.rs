//! Monotonic time as a plain number, so that it fits in an atomic and tests can make it up.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Nanoseconds since this process first read the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Earlier than every reading of the clock.
    pub const NEVER: Self = Self(0);

    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self(1) + START.elapsed()
    }

    /// How many whole periods have passed since the clock started.
    pub fn periods(self, period: Duration) -> u64 {
        self.0 / nanoseconds(period)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }
}

/// A shared [`Moment`]. Whoever reads a value also sees what its writer did before.
#[derive(Debug, Default)]
pub struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Release);
    }

    /// Moves forwards only.
    pub fn advance(&self, moment: Moment) {
        self.0.fetch_max(moment.0, Ordering::AcqRel);
    }
}
