//! Time as a plain number, so that it fits in an atomic and tests can make it up.

use std::cell::RefCell;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::sync::AtomicU64;

/// Nanoseconds since this process first read the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Earlier than every reading of the clock.
    pub const NEVER: Self = Self(0);

    /// Later than every reading of the clock.
    pub const FOREVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(now) = virtual_time::read() {
            return now;
        }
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

/// A shared [`Duration`] that orders nothing.
#[derive(Debug, Default)]
pub struct AtomicDuration(std::sync::atomic::AtomicU64);

impl AtomicDuration {
    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }

    pub fn set(&self, duration: Duration) {
        self.0.store(nanoseconds(duration), Ordering::Relaxed);
    }

    /// Keeps a moving average. A race loses a sample at worst.
    pub fn blend(&self, sample: Duration) {
        self.set((self.get() * 7 + sample) / 8);
    }
}

/// Passes the current time, as a `Date` header spells it. Each thread formats it once a second.
pub fn with_http_date<T>(now: Moment, take: impl FnOnce(&str) -> T) -> T {
    thread_local! {
        static DATE: RefCell<(String, Moment)> = RefCell::default();
    }
    DATE.with_borrow_mut(|(date, expires)| {
        if now >= *expires {
            let time = SystemTime::now();
            let fraction = time.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
            *date = httpdate::fmt_http_date(time);
            *expires = now + (Duration::from_secs(1) - Duration::from_nanos(fraction.into()));
        }
        take(date)
    })
}

/// Milliseconds since 1970: for what is stored, or shared between machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(now) = virtual_time::read_calendar() {
            return now;
        }
        SystemTime::now().into()
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(milliseconds(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(milliseconds(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(milliseconds(duration)).max(0))
    }
}

/// Once a test has started it, this is what [`Moment::now`] reads on that thread.
#[cfg(test)]
pub(crate) mod virtual_time {
    use std::cell::Cell;
    use std::time::Duration;

    use super::{Moment, Time};

    thread_local! {
        static NOW: Cell<Option<Moment>> = const { Cell::new(None) };
        static CALENDAR_AT_START: Cell<i64> = const { Cell::new(0) };
        static TICKS: Cell<bool> = const { Cell::new(true) };
    }

    pub fn start() {
        NOW.set(Some(Moment::NEVER + Duration::from_secs(1)));
        CALENDAR_AT_START.set(1_800_000_000_000);
    }

    /// Moves the wall clock alone.
    pub fn step_calendar(milliseconds: i64) {
        CALENDAR_AT_START.set(CALENDAR_AT_START.get() + milliseconds);
    }

    pub fn read_calendar() -> Option<Time> {
        NOW.get().map(|now| Time(CALENDAR_AT_START.get()) + now.since(Moment::NEVER))
    }

    pub fn advance(by: Duration) {
        NOW.set(NOW.get().map(|now| now + by));
    }

    /// Whether each reading is later than the last. A real clock does not promise that.
    pub fn set_ticking(ticks: bool) {
        TICKS.set(ticks);
    }

    pub(super) fn read() -> Option<Moment> {
        advance(Duration::from_nanos(TICKS.get().into()));
        NOW.get()
    }
}
