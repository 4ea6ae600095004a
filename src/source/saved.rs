//! A set's filter in `state_dir`, with a note that says where its keys came from.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::{info, warn};

use super::export::History;
use super::{Built, Sizing, Source};
use crate::clock::Moment;
use crate::keyfilter::{FileError, KeyFilter};
use crate::state;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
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

/// A file that cannot be read is set aside.
pub(super) fn load(path: &Path) -> Option<(Arc<KeyFilter>, Note)> {
    let read = || {
        let (keys, note) = KeyFilter::load(path)?;
        let note = serde_json::from_str(&note);
        Ok((Arc::new(keys), note.map_err(|_| FileError::Damaged("its note cannot be read"))?))
    };
    let report = |error: &FileError| {
        if !matches!(error, FileError::Io(error) if error.kind() == ErrorKind::NotFound) {
            let set_aside = std::fs::rename(path, path.with_extension("damaged")).is_ok();
            warn!(file = %path.display(), %error, set_aside, "cannot use the saved filter");
        }
    };
    read().inspect_err(report).ok()
}

/// Writes the file that [`state::commit`] then moves to `path`.
pub fn draft(path: &Path, keys: &KeyFilter, note: &Note) -> Result<NamedTempFile> {
    let file = state::draft(path)?;
    keys.write_to(&file, &serde_json::to_string(note)?)?;
    Ok(file)
}

/// The first barrier will show whether the source's history is unbroken since the filter was saved.
pub(super) fn resume(
    source: &(impl Source + ?Sized),
    sizing: Sizing,
    path: &Path,
) -> Option<Built> {
    let (keys, Note::Database { source: saved_source, scanned, position }) = load(path)? else {
        return None;
    };
    let resume = || -> Result<Built> {
        let matching = sizing.matching.max(source.least_match()?);
        ensure!(
            saved_source == source.describe() && Sizing { matching, ..sizing }.allows(&keys),
            "the set's settings have changed"
        );
        let mut scan = source.resume(position)?;
        scan.gapless = false;
        Ok(Built { is_resumed: true, ..Built::new(keys, scan, Moment::now(), scanned) })
    };
    let report = |cause: &_| info!(file = %path.display(), %cause, "not using the saved filter");
    resume().inspect_err(report).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_the_notes_are_pinned() {
        let second = include_str!("../../tests/fixtures/notes.v2.jsonl");
        for notes in [include_str!("../../tests/fixtures/notes.v1.jsonl"), second] {
            let read = notes.lines().map(|line| serde_json::from_str::<Note>(line).unwrap());
            let written = read.map(|note| serde_json::to_string(&note).unwrap() + "\n");
            assert_eq!(written.collect::<String>(), second);
        }
    }
}
