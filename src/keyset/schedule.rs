//! When to scan next. Scans cost the source, so they get a bounded share of its time.

use std::time::Duration;

use crate::clock::Moment;

const MIN_REST: Duration = Duration::from_millis(50);
const MAX_FUTILE_REST: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(15);

/// How much a new scan is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Routine,
    /// Misses are answered, but each costs the source a lookup. Scans get at most 1% of the time.
    Mild,
    /// Misses are forwarded, or the filter is overfull. Scans get 10% of the time, and
    /// as little as 1% while they keep coming too late.
    Urgent,
}

pub(super) struct Schedule {
    rebuild_every: Duration,
    started: Moment,
    ended: Moment,
    retry_after: Option<Duration>,
    /// Scans in a row whose result the next change soon outdated.
    futile_scans: u32,
    /// How old the filter already was at `started`.
    age: Duration,
}

impl Schedule {
    pub fn new(rebuild_every: Duration) -> Self {
        let retry_after = Some(Duration::ZERO);
        Self {
            rebuild_every,
            started: Moment::NEVER,
            ended: Moment::NEVER,
            retry_after,
            futile_scans: 0,
            age: Duration::ZERO,
        }
    }

    pub fn record(&mut self, started: Moment, ended: Moment, succeeded: bool) {
        let backoff = (self.retry_after.unwrap_or_default() * 2).clamp(FIRST_RETRY, LAST_RETRY);
        self.retry_after = (!succeeded).then_some(backoff);
        (self.started, self.ended, self.age) = (started, ended, Duration::ZERO);
    }

    pub fn backdate(&mut self, age: Duration) {
        self.age = age;
    }

    /// A scan spares the source all probes for `max_staleness`, which may be worth its cost.
    pub fn record_probing(&mut self, now: Moment, max_staleness: Duration) -> Need {
        self.record_loss(now);
        let worthwhile = (self.ended.since(self.started) * 10).max(Duration::from_secs(1));
        if max_staleness >= worthwhile { Need::Urgent } else { Need::Mild }
    }

    pub fn record_loss(&mut self, now: Moment) {
        let was_futile = now.since(self.ended) < self.ended.since(self.started).max(MIN_REST);
        self.futile_scans = if was_futile { (self.futile_scans + 1).min(8) } else { 0 };
    }

    pub fn next_scan(&self, need: Need) -> Moment {
        let took = self.ended.since(self.started);
        if let Some(backoff) = self.retry_after {
            return self.ended + backoff.max(took.min(LAST_RETRY) * 9);
        }
        let routine = self.started + self.rebuild_every.saturating_sub(self.age);
        routine.min(match need {
            Need::Routine => routine,
            Need::Mild => {
                self.ended + (took * 99).max(Duration::from_secs(5)) * (1 << self.futile_scans)
            }
            Need::Urgent => {
                let rest = (took * 9).max(MIN_REST) * (1 << self.futile_scans.saturating_sub(1));
                self.ended + rest.min((took * 99).max(MAX_FUTILE_REST))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::NEVER + Duration::from_secs(seconds)
    }

    #[test]
    fn scans_keep_to_their_share_of_the_time() {
        let mut schedule = Schedule::new(Duration::from_secs(3600));
        assert_eq!(schedule.next_scan(Need::Routine), Moment::NEVER);
        schedule.record(at(100), at(102), true);
        assert_eq!(schedule.next_scan(Need::Urgent), at(120));
        assert_eq!(schedule.next_scan(Need::Mild), at(300));
        assert_eq!(schedule.next_scan(Need::Routine), at(3700));
        (0..9).for_each(|_| schedule.record_loss(at(103)));
        assert_eq!(schedule.next_scan(Need::Urgent), at(300));
    }

    #[test]
    fn failures_back_off_but_never_give_up() {
        let mut schedule = Schedule::new(Duration::from_secs(3600));
        schedule.record(at(1), at(1), false);
        assert_eq!(schedule.next_scan(Need::Routine), at(1) + FIRST_RETRY);
        (0..50).for_each(|_| schedule.record(at(1), at(1), false));
        assert_eq!(schedule.next_scan(Need::Urgent), at(1) + LAST_RETRY);
    }
}
