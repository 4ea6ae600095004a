//! Records a write in a snapshot set's ledger before the service sees it, and its result after.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::keyset::KeySet;
use crate::ledger::{Entry, State};
use crate::message::{Request, Response};
use crate::route::{Effect, Place, WriteRules, announced_keys};

/// A write whose end is never reported is taken to have ended this long after it began.
const LONGEST_WRITE: Duration = Duration::from_secs(600);
const MAX_DESCRIPTION_CHARS: usize = 200;
const OVERFLOW: &str = "(more writes than the journal holds)";

/// A snapshot set, and the rules for the writes to it.
pub struct WatchedSet {
    set: Arc<KeySet>,
    rules: WriteRules,
}

/// The write could not be recorded, so it must not happen.
pub(super) struct Unrecorded;

/// A write that is open in the ledger. If it is dropped, it may have created any key.
pub(super) struct OpenWrite<'a> {
    watched: &'a WatchedSet,
    entry: Option<Entry>,
    request: String,
    keys: Vec<String>,
    places: Vec<&'a Place>,
}

impl WatchedSet {
    /// Doubts about requests that the rules now call harmless are dropped.
    pub fn new(set: Arc<KeySet>, rules: WriteRules) -> Self {
        set.dismiss_doubts(|request| {
            request.split_once(' ').is_some_and(|(method, path)| rules.is_harmless(method, path))
        });
        Self { set, rules }
    }

    pub(super) fn needs_body(&self, request: &Request) -> bool {
        self.rules.needs_body(request)
    }

    pub(super) fn effect(&self, request: &Request) -> Option<Effect<'_>> {
        Some(self.rules.effect(request)).filter(|effect| *effect != Effect::None)
    }

    pub(super) async fn open<'a>(
        &'a self,
        request: &Request<'_>,
        effect: Effect<'a>,
    ) -> Result<Option<OpenWrite<'a>>, Unrecorded> {
        let now = Time::now();
        let description: String = format!("{} {}", request.method, request.path_and_query().0)
            .chars()
            .take(MAX_DESCRIPTION_CHARS)
            .collect();
        let (is_full, already_doubted) =
            self.set.read_ledger(|ledger| (ledger.is_full(), ledger.already_doubts(OVERFLOW, now)));
        let (keys, places) = match effect {
            // An earlier entry stands for this write too, but every replica must have that one.
            _ if is_full && already_doubted => return self.record(None).await.map(|()| None),
            _ if is_full => {
                return self
                    .record(Some(Entry::new(
                        now + self.set.slack(),
                        State::Unknown(OVERFLOW.into()),
                    )))
                    .await
                    .map(|()| None);
            }
            Effect::Creates(keys) => {
                return self
                    .record(Some(Entry::new(now + self.set.slack(), State::Known(keys))))
                    .await
                    .map(|()| None);
            }
            Effect::Announces(keys, places) => (keys, places),
            Effect::Unknown | Effect::None => Default::default(),
        };
        let entry = Entry::new(now + LONGEST_WRITE, State::Open(description.clone()));
        let write = OpenWrite {
            watched: self,
            entry: Some(entry.clone()),
            request: description,
            keys,
            places,
        };
        match self.record(Some(entry)).await {
            Ok(()) => Ok(Some(write)),
            Err(Unrecorded) => {
                write.cancel();
                Err(Unrecorded)
            }
        }
    }

    async fn record(&self, entry: Option<Entry>) -> Result<(), Unrecorded> {
        self.set.record(entry.into_iter().collect()).await.then_some(()).ok_or(Unrecorded)
    }
}

impl OpenWrite<'_> {
    pub fn needs_content(&self) -> bool {
        !self.places.is_empty()
    }

    /// The service never saw the request.
    pub fn cancel(mut self) {
        drop(self.close(State::Known(Vec::new())));
    }

    pub async fn finish(mut self, response: &Response) {
        let announced =
            response.content.as_ref().and_then(|content| announced_keys(&self.places, content));
        let mut keys = std::mem::take(&mut self.keys);
        match (response.status, announced) {
            // A 202 or a server's error leaves open what will be created.
            (200 | 201 | 203..400, Some(announced)) => keys.extend(announced),
            (400..=407 | 409..=498, _) => {}
            _ => return,
        }
        // If this fails the write stays open, which is safe.
        self.close(State::Known(keys)).await;
    }

    /// Takes effect whether or not the future is awaited.
    fn close(&mut self, state: State) -> impl Future<Output = bool> + use<> {
        let time = Time::now() + self.watched.set.slack();
        self.watched.set.record(
            self.entry
                .take()
                .map(|entry| Entry { id: entry.id, time, state })
                .into_iter()
                .collect(),
        )
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        if self.entry.is_some() {
            let request = std::mem::take(&mut self.request);
            drop(self.close(State::Unknown(request)));
        }
    }
}
