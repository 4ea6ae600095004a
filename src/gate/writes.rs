//! Records a write in a snapshot set's ledger before the service sees it, and its result after.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;
use crate::message::{Request, Response};
use crate::route::{Effect, Expectation, WriteRules};
use crate::source::export::writes::{WriteEntry, WriteLog, WriteState};

const MAX_DESCRIPTION_CHARS: usize = 200;
const OVERFLOW: &str = "(more writes than the journal holds)";
/// One open entry stands for all the writes past the journal's limit that begin within this time.
const OVERFLOW_PERIOD: Duration = Duration::from_secs(60);

/// A snapshot set's log of writes, and the rules for them.
pub struct WatchedSet {
    log: Arc<WriteLog>,
    rules: WriteRules,
    /// The id of the latest overflow entry, and when it was made.
    overflow: Mutex<(i64, Moment)>,
}

/// The write could not be recorded, so it must not happen.
pub(super) struct Unrecorded;

/// A write that has an entry in the ledger, and no response yet.
pub(super) struct OpenWrite<'a> {
    log: &'a WriteLog,
    /// This is `None` once the write has ended.
    entry: Option<WriteEntry>,
    expectation: Expectation<'a>,
    began: Moment,
}

impl WatchedSet {
    /// Doubts about requests that the rules now call harmless are dropped.
    pub fn new(log: Arc<WriteLog>, rules: WriteRules) -> Self {
        log.dismiss_doubts(|request| {
            request.split_once(' ').is_some_and(|(method, path)| rules.is_harmless(method, path))
        });
        Self { log, rules, overflow: Mutex::default() }
    }

    pub(super) fn needs_body(&self, request: &Request) -> bool {
        self.rules.needs_body(request)
    }

    pub(super) fn effect(&self, request: &Request) -> Option<Effect<'_>> {
        self.rules.effect(request)
    }

    pub(super) async fn open<'a>(
        &'a self,
        request: &Request<'_>,
        effect: Effect<'a>,
    ) -> Result<Option<OpenWrite<'a>>, Unrecorded> {
        if self.log.ledger().read().is_full() {
            // An earlier entry may stand for this write, but every replica must have that one.
            let recorded = self.log.record(self.overflow_entry().into_iter().collect());
            return recorded.await.then_some(None).ok_or(Unrecorded);
        }
        let (state, expectation) = match effect {
            Effect::Creates(keys) => (WriteState::Known(keys), Expectation::default()),
            Effect::Depends(expectation) => {
                let line = format!("{} {}", request.method, request.path_and_query().0);
                (WriteState::Open(line.chars().take(MAX_DESCRIPTION_CHARS).collect()), expectation)
            }
        };
        let (entry, began) = (WriteEntry::new(state), Moment::now());
        let write = OpenWrite { log: &self.log, entry: Some(entry.clone()), expectation, began };
        if self.log.record(vec![entry]).await {
            return Ok(Some(write));
        }
        write.cancel();
        Err(Unrecorded)
    }

    fn overflow_entry(&self) -> Option<WriteEntry> {
        let (mut latest, now) = (self.overflow.lock(), Moment::now());
        if now < latest.1 + OVERFLOW_PERIOD && self.log.ledger().read().has_doubt(latest.0) {
            return None;
        }
        let entry = WriteEntry::new(WriteState::Open(OVERFLOW.into()));
        *latest = (entry.id, now);
        Some(entry)
    }
}

impl OpenWrite<'_> {
    pub fn needs_content(&self) -> bool {
        self.expectation.needs_content()
    }

    /// The service never saw the request.
    pub fn cancel(mut self) {
        drop(self.close(Some(Vec::new())));
    }

    pub async fn finish(mut self, response: &Response) {
        // If this fails the write stays open, which is safe.
        if let Some(recorded) = self.close(self.expectation.created_keys(response)) {
            recorded.await;
        }
    }

    /// With `None`, the write may have created any key. Takes effect without being awaited.
    fn close(
        &mut self,
        created: Option<Vec<String>>,
    ) -> Option<impl Future<Output = bool> + use<>> {
        let WriteEntry { id, state, .. } = self.entry.take()?;
        let entry = match state {
            // The first entry may be settled by an export that began too early for so long a write.
            WriteState::Known(_) if Moment::now().since(self.began) > self.log.slack() => {
                WriteEntry::new(state)
            }
            WriteState::Known(_) => return None,
            WriteState::Open(request) | WriteState::Unknown(request) => {
                let state = created.map_or(WriteState::Unknown(request), WriteState::Known);
                WriteEntry { id, ..WriteEntry::new(state) }
            }
        };
        Some(self.log.record(vec![entry]))
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        drop(self.close(None));
    }
}
