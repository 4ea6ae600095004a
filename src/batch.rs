//! Lets the tasks of one thread move in step.

use std::future::poll_fn;
use std::task::Poll;

/// Goes to the back of the run queue, so that a worker's connections all read, then all decide,
/// then all write. One barrier then serves them all, and each step's code stays in the cache.
///
/// Tokio's `yield_now` would also poll the operating system.
pub async fn yield_batch() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
