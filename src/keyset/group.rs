//! The misses that one thread has for the follower. They travel together, since waking another
//! thread costs more than looking a key up.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::oneshot;

use super::Lookup;
use crate::batch::yield_batch;

type Members = Vec<(String, oneshot::Sender<Lookup>)>;

/// Each thread's group that is still taking members.
#[derive(Default)]
pub(super) struct Groups(ThreadLocal<Mutex<Weak<Mutex<Members>>>>);

/// Held by a group's first member. If that is dropped, so are the others' replies.
pub(super) struct Lead(Arc<Mutex<Members>>);

impl Groups {
    pub fn join(&self, key: String, reply: oneshot::Sender<Lookup>) -> Option<Lead> {
        let mut open = self.0.get_or_default().lock();
        if let Some(members) = open.upgrade() {
            members.lock().push((key, reply));
            return None;
        }
        let members = Arc::new(Mutex::new(vec![(key, reply)]));
        *open = Arc::downgrade(&members);
        Some(Lead(members))
    }
}

impl Lead {
    /// Whoever comes later starts a new group, and so gets a later barrier.
    pub async fn close(self) -> (Vec<String>, Vec<oneshot::Sender<Lookup>>) {
        yield_batch().await;
        Arc::into_inner(self.0).into_iter().flat_map(Mutex::into_inner).unzip()
    }
}
