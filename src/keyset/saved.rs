//! Saves the filter in `state_dir`, which spares a restart its scan.

use std::thread::JoinHandle;
use std::time::Duration;

use tracing::warn;

use super::Shared;
use super::generation::Generation;
use crate::clock::Moment;
use crate::source::Cursor;
use crate::source::saved::{Note, draft};
use crate::state;

const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Saves after each scan, then at intervals while the source moves, and at the end.
#[derive(Default)]
pub(super) struct Saver {
    due: Moment,
    position: Option<serde_json::Value>,
    committing: Option<JoinHandle<()>>,
}

impl Saver {
    pub fn restart(&mut self, is_saved: bool) {
        self.position = None;
        self.due = if is_saved { Moment::now() + SAVE_EVERY } else { Moment::NEVER };
    }

    /// Blocks while the filter is copied, so that the file matches the position exactly.
    pub fn save_if_due(
        &mut self,
        shared: &Shared,
        generation: &Generation,
        cursor: &dyn Cursor,
        is_last: bool,
    ) {
        let started = Moment::now();
        if !is_last
            && (started < self.due
                || self.committing.as_ref().is_some_and(|thread| !thread.is_finished()))
        {
            return;
        }
        self.finish_commit();
        if let Some(position) =
            cursor.position().filter(|position| self.position.as_ref() != Some(position))
        {
            self.position = Some(position.clone());
            let (set, path) = (shared.settings.name.clone(), shared.settings.filter_file());
            let note = Note::Database {
                source: shared.source.describe(),
                scanned: generation.scanned_on,
                position,
            };
            let draft = draft(&path, &generation.keys, &note);
            let commit = move || {
                let committed = draft.and_then(|file| Ok(state::commit(file, &path)?));
                committed.unwrap_or_else(
                    |error| warn!(set, file = %path.display(), %error, "cannot save the filter"),
                );
            };
            self.committing = std::thread::Builder::new().name("save".into()).spawn(commit).ok();
        }
        self.due = started + SAVE_EVERY.max(Moment::now().since(started) * 1000);
        if is_last {
            self.finish_commit();
        }
    }

    pub fn finish_commit(&mut self) {
        self.committing.take().map(JoinHandle::join);
    }
}
