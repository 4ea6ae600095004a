//! The open connections, so that at the limit an idle or slow one can make room for a newcomer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::clock::Moment;

/// A connection that was active more recently is likely to be used again at once.
const MIN_IDLE: Duration = Duration::from_millis(250);
const MIN_BUSY: Duration = Duration::from_secs(10);
const MIN_TIME_BETWEEN_SEARCHES: Duration = Duration::from_millis(50);

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    /// No whole request has come since this moment.
    Idle(Moment),
    /// The latest request began at this moment.
    Busy(Moment),
    Evicted {
        was_busy: bool,
    },
}

/// One connection's place in the roster.
pub(super) struct Seat(Mutex<State>);

impl Seat {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State::Idle(Moment::now()))))
    }

    /// Fails if the connection was evicted while idle, so that its request is not cut off halfway.
    pub fn mark_busy(&self, now: Moment) -> io::Result<()> {
        match &mut *self.0.lock() {
            State::Evicted { .. } => return Err(io::ErrorKind::ConnectionAborted.into()),
            state => *state = State::Busy(now),
        }
        Ok(())
    }

    pub fn was_cut_off(&self) -> bool {
        *self.0.lock() == State::Evicted { was_busy: true }
    }

    pub fn mark_idle(&self, now: Moment) {
        if let state @ State::Busy(_) = &mut *self.0.lock() {
            *state = State::Idle(now);
        }
    }
}

type Member = (Arc<Seat>, AbortHandle);

#[derive(Default)]
pub(super) struct Roster {
    members: Vec<Member>,
    sweep_at: usize,
    /// As the last search found them, the first to go last.
    candidates: Vec<(State, Member)>,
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

    /// Closes the connection that has been idle longest, or else busy longest. Says whether there was one.
    pub fn evict_one(&mut self, now: Moment) -> bool {
        if now >= self.next_search {
            self.search(now);
        }
        while let Some((found, (seat, task))) = self.candidates.pop() {
            let mut state = seat.0.lock();
            if *state == found && !task.is_finished() {
                *state = State::Evicted { was_busy: matches!(found, State::Busy(_)) };
                task.abort();
                return true;
            }
        }
        false
    }

    fn search(&mut self, now: Moment) {
        self.members.retain(|(_, task)| !task.is_finished());
        let candidates = self.members.iter().filter_map(|member| {
            let state = *member.0.0.lock();
            let may_go = match state {
                State::Idle(since) => now.since(since) >= MIN_IDLE,
                State::Busy(since) => now.since(since) >= MIN_BUSY,
                State::Evicted { .. } => false,
            };
            may_go.then(|| (state, member.clone()))
        });
        self.candidates = candidates.collect();
        self.candidates.sort_by_key(|(state, _)| *state);
        self.candidates.reverse();
        self.next_search = now + MIN_TIME_BETWEEN_SEARCHES;
    }
}
