//! Adds an export to the earlier ones, so that one that was cut short loses no key.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Export, History};
use crate::keyfilter::KeyFilter;
use crate::source::{BuildOrder, Built, scan_into};

/// Of a set whose source is a filter file.
const MAX_EARLIER_FILES: usize = 4;

impl Export {
    /// Without an `earlier` filter, the export stands alone.
    pub(super) fn accumulate(
        &self,
        order: BuildOrder,
        earlier: Option<Arc<KeyFilter>>,
        history: &mut History,
    ) -> Result<Built> {
        let sizing = order.sizing;
        let build = |keys| self.source.build(BuildOrder::urgent(sizing, keys));
        let Some(earlier) = earlier else {
            history.forget_earlier_exports();
            return build(order.expected_keys);
        };
        if !self.source.can_scan() {
            let built = build(0)?;
            return self.keep_earlier_file(earlier, &built, history).map(|()| built);
        }
        let mut keys = history.latest_keys;
        if sizing.allows(&earlier) {
            let (built, has_fit) = self.add_to(&earlier, sizing.could_replace(&earlier.filter))?;
            if has_fit {
                return Ok(built);
            }
            // Each filter has twice the room of the last, so any list needs only a few.
            keys = built.count.max(earlier.filter.keys() * 2);
        }
        history.retire(earlier);
        build(keys)
    }

    /// Also says whether every key was added. That is always so unless `stops_when_full` is set.
    fn add_to(&self, keys: &Arc<KeyFilter>, stops_when_full: bool) -> Result<(Built, bool)> {
        let (filter, mut has_fit) = (&keys.filter, true);
        let room = if stops_when_full { filter.layout().capacity } else { u64::MAX };
        let built = scan_into(keys.clone(), &*self.source, u64::MAX, |batch| {
            batch.retain(|hash| !filter.may_contain(*hash));
            has_fit &= filter.keys() + batch.len() as u64 <= room;
            if has_fit {
                filter.writer().insert(batch);
            }
        })?;
        Ok((built, has_fit))
    }

    /// A filter file cannot be added to another, so the latest few are all asked.
    fn keep_earlier_file(
        &self,
        earlier: Arc<KeyFilter>,
        new: &Built,
        history: &mut History,
    ) -> Result<()> {
        let is_authority = self.settings.snapshot.is_none();
        if is_authority && new.count >= history.most_keys {
            history.forget_earlier_exports();
        } else if !earlier.filter.is_copy_of(&new.keys.filter) {
            ensure!(
                history.older.len() < MAX_EARLIER_FILES
                    || history.drop_one_like(new.count, is_authority),
                "the file has shrunk too many times; if it is complete, accept the export or set complete: true"
            );
            history.retire(earlier);
        }
        Ok(())
    }
}
