//! What is known of a set's exports so far, and the files in which it is kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::ExportSettings;
use crate::clock::Time;
use crate::keyfilter::KeyFilter;
use crate::source::saved::{self, Note};
use crate::state;

/// An export with less than this share of the most keys seen is reported, and settles no write.
const SHRUNK_BELOW: f64 = 0.9;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub(super) latest_keys: u64,
    pub(super) most_keys: u64,
    /// The time of the latest export that was not shrunk.
    pub(super) modified: Time,
    /// The filter has the keys of the writes that the journal has dropped up to this mark.
    pub(super) covers: Time,
    pub(super) older: Vec<OlderFilter>,
    /// The headers that ask whether the latest download has changed.
    #[serde(skip)]
    pub(super) conditions: http::HeaderMap,
}

/// A filter that takes no more keys, and is still asked.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OlderFilter {
    /// This is `None` if its file is lost.
    #[serde(skip)]
    pub keys: Option<Arc<KeyFilter>>,
    /// Names its file.
    #[serde(rename = "since")]
    id: u64,
    export_keys: u64,
}

fn is_shrunk(keys: u64, from: u64) -> bool {
    (keys as f64) < from as f64 * SHRUNK_BELOW
}

impl OlderFilter {
    fn file(&self, settings: &ExportSettings) -> PathBuf {
        settings.state_file(&format!("{}.older", self.id))
    }
}

impl History {
    pub(super) fn is_shrunk(&self) -> bool {
        is_shrunk(self.latest_keys, self.most_keys)
    }

    pub(super) fn record(&mut self, keys: u64, modified: Time, conditions: http::HeaderMap) {
        (self.latest_keys, self.most_keys) = (keys, self.most_keys.max(keys));
        self.conditions = conditions;
        if !self.is_shrunk() {
            self.modified = modified;
        }
    }

    pub(super) fn forget_earlier_exports(&mut self) {
        (self.older, self.most_keys) = Default::default();
    }

    pub(super) fn retire(&mut self, keys: Arc<KeyFilter>) {
        let (id, export_keys) = (fastrand::u64(..1 << 53), self.latest_keys);
        self.older.push(OlderFilter { keys: Some(keys), id, export_keys });
    }

    /// Drops the oldest filter whose export had no more keys. If the file `is_authority`, one that
    /// is not shrunk may replace any but the first. Says whether one was dropped.
    pub(super) fn drop_one_like(&mut self, keys: u64, is_authority: bool) -> bool {
        let index = self.older.iter().position(|older| keys >= older.export_keys);
        let index = index.or((is_authority && !is_shrunk(keys, self.most_keys)).then_some(1));
        index.map(|index| self.older.remove(index)).is_some()
    }

    /// Exports are only ever added to, so what was saved is good whatever has happened since.
    pub(super) fn load(settings: &ExportSettings) -> Option<(Arc<KeyFilter>, Self)> {
        let (keys, Note::Export(mut history)) = saved::load(&settings.state_file("filter"))? else {
            return None;
        };
        for older in &mut history.older {
            older.keys = saved::load(&older.file(settings)).map(|(keys, _)| keys);
        }
        Some((keys, history))
    }

    pub(super) fn save(&self, settings: &ExportSettings, keys: &KeyFilter) -> Result<()> {
        let save = |path: &Path, keys, note| -> Result<()> {
            Ok(state::commit(saved::draft(path, keys, &note)?, path)?)
        };
        let wanted: Vec<_> = self.older.iter().map(|older| older.file(settings)).collect();
        for (older, path) in self.older.iter().zip(&wanted).filter(|(_, path)| !path.exists()) {
            older.keys.iter().try_for_each(|keys| save(path, keys, Note::Older))?;
        }
        save(&settings.state_file("filter"), keys, Note::Export(self.clone()))?;
        for file in std::fs::read_dir(&settings.state_dir)?.flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name.starts_with(&format!("{}.", settings.set))
                && name.ends_with(".older")
                && !wanted.contains(&file.path())
            {
                std::fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}
