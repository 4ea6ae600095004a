//! Takes in an export or a list, of which we can never tell whether it is whole.
//!
//! So each one is added to the filter that we have. Keys leave only with a filter that was
//! outgrown, long after that, or when the operator accepts the current export as complete.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tracing::warn;

use super::build::{Built, build, scan_into};
use super::history::{History, MAX_OLDER};
use super::{Settings, saved};
use crate::clock::Moment;
use crate::keyfilter::KeyFilter;
use crate::ledger::Journal;
use crate::source::list::ListCursor;
use crate::source::{Scan, Source};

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
            replace_with(settings, keys, scan, previous.filter(|_| !accept))?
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
    settings: &Settings,
    keys: KeyFilter,
    scan: Scan,
    previous: Option<(Arc<KeyFilter>, History)>,
) -> Result<(History, (Built, u64, bool))> {
    let (old, history) = previous.unzip();
    let (mut history, count) = (history.unwrap_or_default(), keys.filter.keys());
    let is_authority = settings.snapshot.is_none();
    if is_authority && count >= history.most_keys {
        history.older.clear();
    } else if let Some(old) = old.filter(|old| !old.filter.is_copy_of(&keys.filter)) {
        ensure!(
            history.older.len() < MAX_OLDER || history.drop_superseded(count, is_authority),
            "the file has shrunk too many times; if it is complete, accept the export"
        );
        history.retire(old);
    }
    let has_new_keys = count > history.latest_keys;
    let built = Built::new(Arc::new(keys), scan, Moment::now(), SystemTime::now());
    Ok((history, (built, count, has_new_keys)))
}

/// Returns the export's number of keys too, and whether any was new.
///
/// This writes to the filter in use. The follower never does, as an export reports no changes.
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
                    filter.writer().insert(batch);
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
                keys.filter.writer().insert(&[keys.hash(key)]);
            }
        })?;
    }
    saved::save_export(settings, keys, history)?;
    journal.map_or(Ok(()), |journal| journal.forget_before(history.covers))
}
