//! Notices when a list's file is written or replaced.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use crate::source::ChangeCheck;
use crate::source::file_notifier::{FileNotifier, is_local};
use crate::source::file_state::FileState;

/// Two writes within one tick of the kernel's clock leave the same timestamp.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub struct FileWatch {
    path: PathBuf,
    pub state: FileState,
    /// Any other file system can stall, so only the follower may touch it.
    is_local: bool,
    /// This is `None` once the file has changed.
    notifier: Mutex<Option<FileNotifier>>,
}

impl FileWatch {
    /// Whatever is written after this returns counts as a change.
    pub fn start(path: &Path) -> std::io::Result<Self> {
        let notifier = Mutex::new(Some(FileNotifier::new(vec![path.into()])));
        let state = FileState::of(path)?;
        std::thread::sleep(CLOCK_TICK);
        Ok(Self { path: path.into(), state, is_local: is_local(path), notifier })
    }

    /// `inspect` also notices a new mount.
    pub fn check(&self, inspect: bool) -> bool {
        let mut notifier = self.notifier.lock();
        notifier.take_if(|notifier| {
            (notifier.has_event() || inspect) && FileState::of(&self.path).ok() != Some(self.state)
        });
        notifier.is_some()
    }
}

impl ChangeCheck for FileWatch {
    fn is_unchanged(&self) -> bool {
        self.is_local && self.check(false)
    }
}
