//! The filter in `state_dir`, which spares a restart its scan.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::{info, warn};

use super::build::Built;
use super::generation::Generation;
use super::{Settings, Shared};
use crate::clock::Moment;
use crate::keyfilter::{FileError, KeyFilter};
use crate::source::{Cursor, Source};

const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Kept in the filter file's note.
#[derive(Serialize, Deserialize)]
struct Note {
    source: String,
    false_positive_rate: f64,
    #[serde(with = "humantime_serde")]
    scanned: SystemTime,
    /// The filter holds exactly the changes up to here.
    position: serde_json::Value,
}

fn path(settings: &Settings) -> PathBuf {
    settings.state_dir.join(format!("{}.filter", settings.name))
}

/// Whether the source's history since is unbroken, its first barrier will show.
pub(super) fn resume(settings: &Settings, source: &dyn Source) -> Option<Built> {
    let (set, path) = (&settings.name, path(settings));
    let (keys, note) = match KeyFilter::load(&path) {
        Ok(loaded) => loaded,
        Err(FileError::Io(error)) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => {
            let is_damaged = matches!(error, FileError::Damaged(_) | FileError::NotAFilter);
            let set_aside =
                is_damaged && std::fs::rename(&path, path.with_extension("damaged")).is_ok();
            warn!(set, file = %path.display(), %error, set_aside, "cannot use the saved filter");
            return None;
        }
    };
    let resume = || -> Result<Built> {
        let note: Note = serde_json::from_str(&note)?;
        let is_as_configured = note.source == source.describe()
            && note.false_positive_rate == settings.false_positive_rate
            && settings.allows(&keys);
        ensure!(is_as_configured, "the set's settings have changed");
        let mut scan = source.resume(note.position)?;
        scan.gapless = false;
        Ok(Built { keys, scan, started: Moment::now(), started_on: note.scanned, is_resumed: true })
    };
    resume().inspect_err(|cause| info!(set, %cause, "not using the saved filter")).ok()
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
            let (set, path, draft) = (
                shared.settings.name.clone(),
                path(&shared.settings),
                draft(shared, generation, position),
            );
            let commit = move || {
                let committed = draft.and_then(|file| {
                    file.as_file().sync_all()?;
                    Ok(file.persist(&path).map(drop)?)
                });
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

    fn finish_commit(&mut self) {
        self.committing.take().map(JoinHandle::join);
    }
}

fn draft(
    shared: &Shared,
    generation: &Generation,
    position: serde_json::Value,
) -> Result<NamedTempFile> {
    let (source, false_positive_rate) =
        (shared.source.describe(), shared.settings.false_positive_rate);
    let note = Note { source, false_positive_rate, scanned: generation.scanned_on, position };
    let file = temporary_file(&shared.settings.state_dir)?;
    generation.keys.write_to(&file, &serde_json::to_string(&note)?)?;
    Ok(file)
}

/// Only its owner can read the file, and the folder if that is new.
fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    NamedTempFile::new_in(folder)
}
