//! Lets requests gather while a worker is very busy, as network cards do with interrupts.
//!
//! Each turn of the event loop costs a poll, a barrier and often a wake-up. A worker that keeps up
//! with a high rate would otherwise spend all its spare time on turns of one or two requests.

use std::time::Duration;

use crate::clock::Moment;

/// The kernel's timer slack about doubles this.
const PAUSE: Duration = Duration::from_micros(50);
const WINDOW: Duration = Duration::from_millis(2);
/// Below 50,000 requests a second, or with few clients, a pause would only add latency.
const BUSY_REQUESTS_PER_WINDOW: u64 = 100;
const MANY_CONNECTIONS: u64 = 32;
const FULL_TURN_REQUESTS: u64 = 12;

#[derive(Default)]
pub(in crate::proxy) struct Pacing {
    window_start: Moment,
    requests_at_window_start: u64,
    requests_at_last_turn: u64,
    is_busy: bool,
}

impl Pacing {
    /// How long to wait before the next turn. `requests` counts all so far.
    pub fn pause(&mut self, requests: u64, connections: u64, now: Moment) -> Option<Duration> {
        let windows = (now.since(self.window_start).as_micros() / WINDOW.as_micros()) as u64;
        if windows > 0 {
            self.is_busy =
                requests - self.requests_at_window_start >= BUSY_REQUESTS_PER_WINDOW * windows;
            (self.window_start, self.requests_at_window_start) = (now, requests);
        }
        let in_turn = requests - std::mem::replace(&mut self.requests_at_last_turn, requests);
        (self.is_busy
            && connections >= MANY_CONNECTIONS
            && (1..FULL_TURN_REQUESTS).contains(&in_turn))
        .then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_turns_at_a_high_rate_from_many_clients_pause() {
        for (per_turn, microseconds, connections, pauses) in
            [(1, 10, 64, true), (1, 40, 64, false), (1, 10, 4, false), (30, 300, 64, false)]
        {
            let mut pacing = Pacing::default();
            let turns = (1..1000).map(|turn| {
                pacing.pause(
                    turn * per_turn,
                    connections,
                    Moment::NEVER + Duration::from_micros(turn * microseconds),
                )
            });
            assert_eq!(turns.flatten().count() > 0, pauses);
        }
    }
}
