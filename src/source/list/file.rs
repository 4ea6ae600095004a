//! Notices when a list's file is written or replaced.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use crate::source::Witness;
use crate::source::file_state::FileState;
use crate::source::tripwire::Tripwire;

/// Two writes within one tick of the kernel's clock leave the same timestamp.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub struct FileWatch {
    path: PathBuf,
    pub state: FileState,
    /// Nothing, once the file has changed.
    tripwire: Mutex<Option<Tripwire>>,
}

impl FileWatch {
    /// Whatever is written after this returns counts as a change.
    pub fn start(path: &Path) -> std::io::Result<Self> {
        let tripwire = Mutex::new(Some(Tripwire::new(vec![path.into()])));
        let state = FileState::of(path)?;
        std::thread::sleep(CLOCK_TICK);
        Ok(Self { path: path.into(), state, tripwire })
    }

    /// `inspect` also notices a new mount.
    pub fn check(&self, inspect: bool) -> bool {
        let mut tripwire = self.tripwire.lock();
        tripwire.take_if(|tripwire| {
            (tripwire.is_tripped() || inspect) && FileState::of(&self.path).ok() != Some(self.state)
        });
        tripwire.is_some()
    }
}

impl Witness for FileWatch {
    fn is_unchanged(&self) -> bool {
        self.check(false)
    }
}
