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
enum ConnectionState {
    /// No whole request has come since this moment.
    Idle(Moment),
    /// The latest request began at this moment.
    Busy(Moment),
    Evicted {
        was_busy: bool,
    },
}

/// What one connection is doing.
pub(in crate::proxy) struct Activity(Mutex<ConnectionState>);

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(ConnectionState::Idle(Moment::now()))))
    }

    /// Fails if the connection was evicted while idle, so that its request is not cut off halfway.
    pub fn mark_busy(&self, now: Moment) -> io::Result<()> {
        match &mut *self.0.lock() {
            ConnectionState::Evicted { .. } => return Err(io::ErrorKind::ConnectionAborted.into()),
            state => *state = ConnectionState::Busy(now),
        }
        Ok(())
    }

    pub fn was_cut_off(&self) -> bool {
        *self.0.lock() == ConnectionState::Evicted { was_busy: true }
    }

    pub fn mark_idle(&self, now: Moment) {
        if let state @ ConnectionState::Busy(_) = &mut *self.0.lock() {
            *state = ConnectionState::Idle(now);
        }
    }
}

type Member = (Arc<Activity>, AbortHandle);

#[derive(Default)]
pub(in crate::proxy) struct ConnectionTable {
    members: Vec<Member>,
    sweep_at: usize,
    /// As the last search found them, the first to go last.
    candidates: Vec<(ConnectionState, Member)>,
    next_search: Moment,
}

impl ConnectionTable {
    pub fn add(&mut self, activity: Arc<Activity>, task: AbortHandle) {
        if self.members.len() >= self.sweep_at {
            self.members.retain(|(_, task)| !task.is_finished());
            self.sweep_at = self.members.len() * 2 + 16;
        }
        self.members.push((activity, task));
    }

    /// Closes the connection that has been idle longest, or else busy longest. Says whether there was one.
    pub fn evict_one(&mut self, now: Moment) -> bool {
        if now >= self.next_search {
            self.search(now);
        }
        while let Some((found, (activity, task))) = self.candidates.pop() {
            let mut state = activity.0.lock();
            if *state == found && !task.is_finished() {
                *state = ConnectionState::Evicted {
                    was_busy: matches!(found, ConnectionState::Busy(_)),
                };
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
                ConnectionState::Idle(since) => now.since(since) >= MIN_IDLE,
                ConnectionState::Busy(since) => now.since(since) >= MIN_BUSY,
                ConnectionState::Evicted { .. } => false,
            };
            may_go.then(|| (state, member.clone()))
        });
        self.candidates = candidates.collect();
        self.candidates.sort_by_key(|(state, _)| *state);
        self.candidates.reverse();
        self.next_search = now + MIN_TIME_BETWEEN_SEARCHES;
    }
}
