//! The open connections, so that at the limit an idle one can make room for a newcomer.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::clock::Moment;

/// A connection that was active more recently may be about to get its response.
const MIN_IDLE: Duration = Duration::from_millis(250);
const MIN_TIME_BETWEEN_SEARCHES: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// No whole request has come since this moment.
    Idle(Moment),
    Busy,
    Evicted,
}

/// One connection's place in the roster.
pub(super) struct Seat(Mutex<State>);

impl Seat {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State::Idle(Moment::now()))))
    }

    /// After this the connection is safe from eviction, so no request is cut off halfway.
    pub fn mark_busy(&self) -> io::Result<()> {
        match &mut *self.0.lock() {
            State::Evicted => return Err(io::ErrorKind::ConnectionAborted.into()),
            state => *state = State::Busy,
        }
        Ok(())
    }

    pub fn mark_idle(&self, now: Moment) {
        if let state @ State::Busy = &mut *self.0.lock() {
            *state = State::Idle(now);
        }
    }
}

type Member = (Arc<Seat>, AbortHandle);

#[derive(Default)]
pub(super) struct Roster {
    members: Vec<Member>,
    sweep_at: usize,
    /// Those that were idle at the last search, the longest last.
    candidates: Vec<(Moment, Member)>,
    next_search: Moment,
}

impl Roster {
    pub fn add(&mut self, seat: Arc<Seat>, task: AbortHandle) {
        if self.members.len() >= self.sweep_at {
            self.members.retain(|(_, task)| !task.is_finished());
            self.sweep_at = self.members.len() * 2 + 16;
        }
        self.members.push((seat, task));
    }

    /// Closes the connection that has been idle longest, and says whether there was one.
    pub fn evict_one(&mut self, now: Moment) -> bool {
        loop {
            if self.candidates.is_empty() && now >= self.next_search {
                self.search(now);
            }
            let Some((since, (seat, task))) = self.candidates.pop() else { return false };
            let mut state = seat.0.lock();
            if *state == State::Idle(since) && !task.is_finished() {
                *state = State::Evicted;
                task.abort();
                return true;
            }
        }
    }

    fn search(&mut self, now: Moment) {
        let idle = self.members.iter().filter_map(|member| match *member.0.0.lock() {
            State::Idle(since) if now.since(since) >= MIN_IDLE => Some((since, member.clone())),
            _ => None,
        });
        self.candidates = idle.collect();
        self.candidates.sort_by_key(|(since, _)| Reverse(*since));
        self.next_search = now + MIN_TIME_BETWEEN_SEARCHES;
    }
}
