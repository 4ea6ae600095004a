//! What is known of a set's exports so far: how large they were, and which writes they cover.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::keyfilter::KeyFilter;

/// An export with less than this share of the most keys seen is reported, and covers no write.
const SHRUNK_BELOW: f64 = 0.9;
pub(super) const MAX_OLDER: usize = 4;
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
    pub conditions: http::HeaderMap,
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
        self.would_be_shrunk(self.latest_keys)
    }

    fn would_be_shrunk(&self, keys: u64) -> bool {
        (keys as f64) < self.most_keys as f64 * SHRUNK_BELOW
    }

    pub fn retire(&mut self, keys: Arc<KeyFilter>) {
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

    /// Makes room among the older filters, if one was followed by an export at least as large. If
    /// the file is the authority, one that is not shrunk will do, for any filter but the largest.
    pub fn drop_superseded(&mut self, keys: u64, is_authority: bool) -> bool {
        let is_superseded = |older: &Older| older.exports_since > 0 || keys >= older.export_keys;
        let will_do = is_authority && !self.would_be_shrunk(keys);
        let index = self.older.iter().position(is_superseded).or(will_do.then_some(1));
        index.map(|index| self.older.remove(index)).is_some()
    }

    /// Only a new key shows that an export is new: a file's time may be that of a copy.
    pub fn record(&mut self, keys: u64, has_new_keys: bool, modified: Time, lag: Duration) {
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
