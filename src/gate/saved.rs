//! A route's files in `state_dir`: its findings, and the answers that it has learned.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::GuardedRoute;
use crate::absent::{self, Findings, Learner, SavedAnswers};
use crate::state;

const FORMAT_VERSION: u32 = 1;

pub struct RouteFiles {
    /// The path of both files, without their extensions.
    stem: PathBuf,
    /// Differs if the route's path, set or service does.
    subject: String,
    /// Held from the copying of the state until it is on disk, so that no older copy wins.
    writing: Arc<tokio::sync::Mutex<Option<String>>>,
}

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    version: u32,
    subject: String,
    content: T,
}

#[derive(Default, Serialize, Deserialize)]
struct SavedFindings {
    is_paused: bool,
    findings: Findings,
}

impl RouteFiles {
    pub fn new(stem: PathBuf, subject: String) -> Self {
        Self { stem, subject, writing: Arc::default() }
    }

    /// Returns the learner as it was saved, and whether the route was paused. Blocks.
    pub(super) fn load(&self, settings: absent::Settings) -> (Learner, bool) {
        let (SavedFindings { is_paused, findings }, is_same) =
            self.read("findings").unwrap_or_default();
        let mut learner =
            Learner::new(settings, if is_same { findings } else { findings.without_verdicts() });
        if let Some((answers, true)) = self.read::<SavedAnswers>("answers") {
            learner.restore(answers);
        }
        (learner, is_paused)
    }

    /// Returns the content, and whether it is about the same subject.
    fn read<T: DeserializeOwned>(&self, extension: &str) -> Option<(T, bool)> {
        let path = self.stem.with_extension(extension);
        let parse = |bytes: Vec<u8>| -> Result<Saved<T>> {
            let version = serde_json::from_slice::<Saved<serde::de::IgnoredAny>>(&bytes)?.version;
            ensure!(version <= FORMAT_VERSION, "a later bloomgate wrote it");
            Ok(serde_json::from_slice(&bytes)?)
        };
        let saved = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            bytes => bytes.map_err(Into::into).and_then(parse),
        };
        let report = |error: &anyhow::Error| {
            let set_aside = std::fs::rename(&path, path.with_added_extension("damaged")).is_ok();
            warn!(file = %path.display(), %error, set_aside, "cannot use the route's saved state");
        };
        saved.inspect_err(report).ok().map(|saved| (saved.content, saved.subject == self.subject))
    }

    pub(super) fn remove_answers(&self) {
        std::fs::remove_file(self.stem.with_extension("answers")).ok();
    }

    /// Says whether the file is on disk. A fault is logged when it is news.
    async fn write<T: Serialize + Send + 'static>(
        &self,
        extension: &str,
        copy: impl FnOnce() -> Option<T>,
    ) -> bool {
        let mut last_fault = self.writing.clone().lock_owned().await;
        let Some(content) = copy() else { return false };
        let saved = Saved { version: FORMAT_VERSION, subject: self.subject.clone(), content };
        let path = self.stem.with_extension(extension);
        let write = move || {
            let commit = || -> Result<()> {
                let mut draft = state::draft(&path)?;
                draft.write_all(&serde_json::to_vec(&saved)?)?;
                Ok(state::commit(draft, &path)?)
            };
            let fault = commit().err().map(|error| error.root_cause().to_string());
            if last_fault.is_none() && fault.is_some() {
                warn!(file = %path.display(), error = fault, "cannot save the route's state");
            }
            *last_fault = fault;
            last_fault.is_none()
        };
        tokio::task::spawn_blocking(write).await.unwrap_or(false)
    }
}

impl GuardedRoute {
    pub async fn save_findings(&self) {
        let copy = || {
            self.has_unsaved_findings.swap(false, Relaxed).then(|| SavedFindings {
                is_paused: self.is_paused(),
                findings: self.learner.read().findings().clone(),
            })
        };
        if let Some(files) = &self.files {
            files.write("findings", copy).await;
        }
    }

    /// The findings go with the answers, as they hold the seeds of the answers' hashes.
    pub async fn save_all(&self) {
        let Some(files) = &self.files else { return };
        let copy = || self.learner.read().saved_answers(self.route.body_key().is_none());
        let has_answers = files.write("answers", copy).await;
        self.has_unsaved_findings.fetch_or(has_answers, Relaxed);
        self.save_findings().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::absent::tests::{Bench, rich_page};

    #[test]
    fn version_1_of_both_files_is_pinned() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("user.findings", include_str!("../../tests/fixtures/route.v1.findings")),
            ("user.answers", include_str!("../../tests/fixtures/route.v1.answers")),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let files = RouteFiles::new(folder.path().join("user"), "a subject".into());
        let (learner, is_paused) = files.load(absent::Settings::default());
        let mut bench = Bench::new(learner, rich_page);
        assert!(is_paused);
        assert_eq!(bench.standing("/yes00001"), "Exception");
        assert_eq!(bench.standing("/key99999"), "Learning");
        bench.spared(1);
        assert_eq!([bench.standing("/key99999"), bench.standing("/key00015")], ["Ready", "Retry"]);
    }
}
