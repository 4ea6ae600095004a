//! A timeout for operations that follow one another, and nearly always finish in time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// Keeps one timer, and moves it only when it fires or would fire too late.
pub struct Deadline(Pin<Box<Sleep>>);

impl Deadline {
    pub fn new() -> Self {
        Self(Box::pin(sleep(Duration::MAX)))
    }

    pub async fn within<T>(
        &mut self,
        limit: Duration,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let (mut work, mut end) = (pin!(work), None);
        poll_fn(|context| {
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            let end = *end.get_or_insert_with(|| Instant::now() + limit);
            if end < self.0.deadline() {
                self.0.as_mut().reset(end);
            }
            while self.0.as_mut().poll(context).is_ready() {
                if self.0.deadline() >= end {
                    return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
                }
                self.0.as_mut().reset(end);
            }
            Poll::Pending
        })
        .await
    }
}
