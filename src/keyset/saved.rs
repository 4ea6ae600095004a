//! The filter in `state_dir`, which spares a restart its scan.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::{info, warn};

use super::build::Built;
use super::generation::Generation;
use super::history::{History, Older};
use super::{Settings, Shared};
use crate::clock::Moment;
use crate::keyfilter::{FileError, KeyFilter};
use crate::source::{Cursor, Source};
use crate::state;

const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Kept in the filter file's note.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    Database {
        source: String,
        #[serde(with = "humantime_serde")]
        scanned: SystemTime,
        /// The filter holds exactly the changes up to here.
        position: serde_json::Value,
    },
    Export(History),
    /// One of an export's older filters.
    Older,
}

fn load(path: &Path) -> Option<(Arc<KeyFilter>, Note)> {
    let read = || {
        let (keys, note) = KeyFilter::load(path)?;
        Ok((
            Arc::new(keys),
            serde_json::from_str(&note)
                .map_err(|_| FileError::Damaged("its note cannot be read"))?,
        ))
    };
    let report = |error: &FileError| {
        if !matches!(error, FileError::Io(error) if error.kind() == ErrorKind::NotFound) {
            let set_aside = std::fs::rename(path, path.with_extension("damaged")).is_ok();
            warn!(file = %path.display(), %error, set_aside, "cannot use the saved filter");
        }
    };
    read().inspect_err(report).ok()
}

fn draft(path: &Path, keys: &KeyFilter, note: &Note) -> Result<NamedTempFile> {
    let file = state::draft(path)?;
    keys.write_to(&file, &serde_json::to_string(note)?)?;
    Ok(file)
}

/// Whether the source's history since is unbroken, its first barrier will show.
pub(super) fn resume(settings: &Settings, source: &dyn Source) -> Option<Built> {
    let (keys, Note::Database { source: saved_source, scanned, position }) =
        load(&settings.state_file("filter"))?
    else {
        return None;
    };
    let resume = || -> Result<Built> {
        ensure!(
            saved_source == source.describe()
                && settings.allows_under(&keys, settings.matching.max(source.least_match()?)),
            "the set's settings have changed"
        );
        let mut scan = source.resume(position)?;
        scan.gapless = false;
        Ok(Built { is_resumed: true, ..Built::new(keys, scan, Moment::now(), scanned) })
    };
    resume()
        .inspect_err(|cause| info!(set = settings.name, %cause, "not using the saved filter"))
        .ok()
}

fn older_file(settings: &Settings, older: &Older) -> std::path::PathBuf {
    settings.state_file(&format!("{}.older", older.since.0))
}

/// Exports are only ever added to, so what was saved is good whatever has happened since.
pub(super) fn load_export(settings: &Settings) -> Option<(Arc<KeyFilter>, History)> {
    let (keys, Note::Export(mut history)) = load(&settings.state_file("filter"))? else {
        return None;
    };
    for older in &mut history.older {
        older.keys = load(&older_file(settings, older)).map(|(keys, _)| keys);
    }
    Some((keys, history))
}

pub(super) fn save_export(settings: &Settings, keys: &KeyFilter, history: &History) -> Result<()> {
    let save = |path: &Path, keys, note| {
        Ok::<_, anyhow::Error>(state::commit(draft(path, keys, &note)?, path)?)
    };
    let wanted: Vec<_> = history.older.iter().map(|older| older_file(settings, older)).collect();
    for (older, path) in history.older.iter().zip(&wanted).filter(|(_, path)| !path.exists()) {
        older.keys.iter().try_for_each(|keys| save(path, keys, Note::Older))?;
    }
    save(&settings.state_file("filter"), keys, Note::Export(history.clone()))?;
    for file in std::fs::read_dir(&settings.state_dir)?.flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.starts_with(&format!("{}.", settings.name))
            && name.ends_with(".older")
            && !wanted.contains(&file.path())
        {
            std::fs::remove_file(file.path())?;
        }
    }
    Ok(())
}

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
            let (set, path) = (shared.settings.name.clone(), shared.settings.state_file("filter"));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_notes_is_pinned() {
        for line in include_str!("../../tests/fixtures/notes.v1.jsonl").lines() {
            let note: Note = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&note).unwrap(), line);
        }
    }
}
