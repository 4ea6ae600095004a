//! Takes in an export or a list, of which we can never tell whether it is whole.
//!
//! So each one is added to the filter that we have. Keys leave only with a filter that was
//! outgrown, long after that, or when the operator accepts the current export as complete.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::build::{Built, build, scan_into};
use super::{Settings, saved};
use crate::clock::{Moment, Time};
use crate::keyfilter::KeyFilter;
use crate::ledger::Journal;
use crate::source::list::ListCursor;
use crate::source::{Scan, Source};

/// An export with less than this share of the most keys seen is reported, and covers no write.
const SHRUNK_BELOW: f64 = 0.9;
const MAX_OLDER: usize = 4;
/// An outgrown filter is dropped after this long and this many new exports that are no smaller.
const DROP_AFTER: Duration = Duration::from_secs(24 * 3600);
const DROP_AFTER_EXPORTS: u32 = 3;

/// The exports so far. Saved with the filter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    pub latest_keys: u64,
    pub most_keys: u64,
    pub modified: Time,
    /// Every write that ended before this is in the filter.
    pub covers: Time,
    /// What the latest new export covers, once the next one shows that it was not cut short.
    unconfirmed: Option<Time>,
    pub older: Vec<Older>,
    /// Of the latest export that is in the filter. Others may have read a newer one.
    #[serde(skip)]
    conditions: http::HeaderMap,
}

/// A filter that takes no more keys, and is still asked.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Older {
    #[serde(skip)]
    pub keys: Option<Arc<KeyFilter>>,
    pub since: Time,
    export_keys: u64,
    exports_since: u32,
}

impl History {
    pub fn is_shrunk(&self) -> bool {
        (self.latest_keys as f64) < self.most_keys as f64 * SHRUNK_BELOW
    }

    fn retire(&mut self, keys: Arc<KeyFilter>) {
        let since = self
            .older
            .last()
            .map_or(Time::now(), |last| Time::now().max(last.since + Duration::from_millis(1)));
        self.older.push(Older {
            keys: Some(keys),
            since,
            export_keys: self.most_keys,
            exports_since: 0,
        });
    }

    /// Only a new key shows that an export is new: a file's time may be that of a copy.
    fn record(&mut self, keys: u64, has_new_keys: bool, modified: Time, lag: Duration) {
        let is_no_smaller = keys >= self.latest_keys;
        (self.latest_keys, self.most_keys) = (keys, self.most_keys.max(keys));
        if !self.is_shrunk() {
            self.modified = modified;
        }
        if has_new_keys && !self.is_shrunk() {
            // The very first export has to be taken on trust.
            let confirmed = self.unconfirmed.replace(modified - lag).unwrap_or(modified - lag);
            if is_no_smaller {
                self.covers = self.covers.max(confirmed);
            }
            self.older.retain_mut(|older| {
                older.exports_since += u32::from(keys >= older.export_keys);
                older.exports_since <= DROP_AFTER_EXPORTS || Time::now() < older.since + DROP_AFTER
            });
        }
    }
}

/// `previous` is the current generation's. With `accept`, the export replaces all earlier ones.
pub(super) fn absorb(
    settings: &Settings,
    source: &dyn Source,
    previous: Option<(Arc<KeyFilter>, History)>,
    accept: bool,
) -> Result<Built> {
    if let (Some((keys, history)), false) = (&previous, accept)
        && !source.has_news(&history.conditions)?
    {
        let unchanged = Built::new(
            keys.clone(),
            Scan::new(ListCursor::UNWATCHED),
            Moment::now(),
            SystemTime::now(),
        );
        return Ok(Built { history: Some(history.clone()), ..unchanged });
    }
    let previous = previous.or_else(|| saved::load_export(settings));
    let loaded = source.load()?;
    let (mut history, (mut built, keys, has_new_keys)) = match previous {
        previous if let Some((keys, scan)) = loaded => {
            replace_with(keys, scan, previous.filter(|_| !accept))
        }
        Some((keys, mut history)) if !accept => {
            let added = add_to(settings, source, keys, &mut history)?;
            (history, added)
        }
        previous => {
            let built = build(
                settings,
                source,
                previous.map_or(0, |(_, history)| history.latest_keys),
                true,
            )?;
            let keys = built.keys.filter.keys();
            ensure!(
                keys > 0 || accept,
                "{} holds no key; if that is right, accept the export",
                source.describe()
            );
            (History::default(), (built, keys, true))
        }
    };
    let lag = settings.snapshot.as_ref().map_or(Duration::ZERO, |snapshot| snapshot.export_lag);
    history.record(keys, has_new_keys, built.scan.modified.min(built.started_on).into(), lag);
    history.conditions = std::mem::take(&mut built.scan.conditions);
    if history.is_shrunk() {
        warn!(
            set = settings.name,
            keys,
            before = history.most_keys,
            "the export has shrunk; its old keys are kept until it is accepted"
        );
    }
    if let Err(error) = persist(settings, &built.keys, &history) {
        warn!(set = settings.name, error = format!("{error:#}"), "cannot save the filter");
    }
    built.history = Some(history);
    Ok(built)
}

/// A filter file cannot be added to another. It has a checksum, but may be of a list that was not whole.
fn replace_with(
    keys: KeyFilter,
    scan: Scan,
    previous: Option<(Arc<KeyFilter>, History)>,
) -> (History, (Built, u64, bool)) {
    let (old, mut history) =
        previous.map_or((None, History::default()), |(keys, history)| (Some(keys), history));
    let count = keys.filter.keys();
    if count >= history.most_keys {
        history.older.clear();
    } else if let Some(old) = old.filter(|_| history.older.is_empty()) {
        history.retire(old);
    }
    let has_new_keys = count > history.latest_keys;
    (
        history,
        (Built::new(Arc::new(keys), scan, Moment::now(), SystemTime::now()), count, has_new_keys),
    )
}

/// Returns the export's number of keys too, and whether any was new.
fn add_to(
    settings: &Settings,
    source: &dyn Source,
    keys: Arc<KeyFilter>,
    history: &mut History,
) -> Result<(Built, u64, bool)> {
    let (mut count, mut is_full, mut has_new_keys) =
        (history.latest_keys, !settings.allows(&keys), false);
    for may_overfill in [false, true] {
        if settings.allows(&keys) {
            let filter = &keys.filter;
            let built = scan_into(keys.clone(), source, u64::MAX, |batch| {
                batch.retain(|hash| !filter.may_contain(*hash));
                has_new_keys |= !batch.is_empty();
                is_full |= filter.keys() + batch.len() as u64 > filter.layout().capacity
                    && !batch.is_empty();
                if may_overfill || !is_full {
                    filter.insert(batch);
                }
            })?;
            count = built.count;
            if may_overfill || !is_full {
                return Ok((built, count, has_new_keys));
            }
        }
        if history.older.len() < MAX_OLDER && settings.layout(count).capacity >= count {
            break;
        }
    }
    // With more room each time, a list that keeps growing needs few filters.
    let built = build(settings, source, count << history.older.len().min(2), true)?;
    history.retire(keys);
    let count = built.keys.filter.keys();
    Ok((built, count, has_new_keys))
}

/// The journal lets go of the writes that the export covers, once their keys are saved here.
fn persist(settings: &Settings, keys: &KeyFilter, history: &History) -> Result<()> {
    let mut journal = settings
        .snapshot
        .as_ref()
        .map(|_| Journal::open(&settings.state_file("journal")))
        .transpose()?;
    if let Some(journal) = &mut journal {
        journal.doubt_if_forgotten_after(history.covers)?;
        journal.keys_before(history.covers, |key| {
            if !keys.may_contain(key) {
                keys.filter.insert(&[keys.hash(key)]);
            }
        })?;
    }
    saved::save_export(settings, keys, history)?;
    journal.map_or(Ok(()), |journal| journal.forget_before(history.covers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_filter_outlasts_any_number_of_repeated_or_smaller_exports() {
        let older = Older {
            keys: None,
            since: Time::now() - DROP_AFTER * 2,
            export_keys: 1000,
            exports_since: 0,
        };
        let mut history = History { most_keys: 1000, older: vec![older], ..History::default() };
        for (keys, has_new_keys) in [(1000, false), (999, true), (0, false)].repeat(10) {
            history.record(keys, has_new_keys, Time::now(), Duration::ZERO);
        }
        for remaining in [1, 1, 1, 0] {
            history.record(1001, true, Time::now(), Duration::ZERO);
            assert_eq!(history.older.len(), remaining);
        }
    }
}
