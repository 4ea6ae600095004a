//! Lists of keys: in a file, at a URL, or printed by a command.

mod download;
mod file;
mod lines;
mod program;
mod read;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::{
    Change, ChangeCheck, Cursor, Error, Method, Numbers, Progress, Result, Scan, Source, Tracking,
};
use crate::key::{StoredKey, is_canonical_integer};
pub use download::Download;
use file::FileWatch;
pub use lines::{as_text, for_each_line};
pub use program::Program;
pub use read::{Format, Reading};

const MAX_TITLE_LINES: u64 = 3;

pub struct List {
    pub location: Location,
    pub reading: Reading,
}

pub enum Location {
    File(PathBuf),
    Url(Box<Download>),
    Command(Program),
}

impl List {
    fn read(&self, sink: &mut dyn FnMut(&str)) -> anyhow::Result<Scan> {
        let mut read = |input: &mut dyn Read| self.reading.read(input, sink);
        let started = SystemTime::now();
        let (modified, conditions) = match &self.location {
            Location::File(path) => {
                let scan = watch_file(path)?;
                return read(&mut File::open(path)?).map(|()| scan);
            }
            Location::Url(download) => download.read(read)?,
            Location::Command(program) => program.read(read).map(|()| Default::default())?,
        };
        Ok(Scan {
            modified: modified.unwrap_or(started).min(started),
            conditions,
            ..Scan::new(ListCursor::UNWATCHED)
        })
    }
}

/// To be called before the file is read.
pub(super) fn watch_file(path: &std::path::Path) -> std::io::Result<Scan> {
    let file = FileWatch::start(path)?;
    Ok(Scan {
        modified: file.state.modified.min(SystemTime::now()),
        ..Scan::new(ListCursor(Some(Arc::new(file))))
    })
}

impl Source for List {
    fn describe(&self) -> String {
        match &self.location {
            Location::File(path) => path.display().to_string(),
            Location::Url(download) => download.describe(),
            Location::Command(program) => program.describe(),
        }
    }

    fn verify(&self) -> Result<()> {
        match &self.location {
            Location::File(path) if !path.is_file() => Err(Error::Setup(format!(
                "{} is not a file; check the path under file:",
                path.display()
            ))),
            _ => Ok(()),
        }
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        // A title or a header may come before them.
        let (mut count, mut only_integers) = (0u64, false);
        let scan = self.read(&mut |key| {
            count += 1;
            only_integers =
                (only_integers || count <= MAX_TITLE_LINES + 1) && is_canonical_integer(key);
            sink(StoredKey::Text(key));
        });
        let scan =
            scan.map_err(|error| Error::Unavailable(format!("{}: {error:#}", self.describe())))?;
        Ok(Scan { numbers: if only_integers { Numbers::Only } else { Numbers::AsStored }, ..scan })
    }

    fn estimate_keys(&self) -> u64 {
        let Location::File(path) = &self.location else { return 0 };
        let count_lines = || -> std::io::Result<u64> {
            let (mut file, mut buffer, mut lines) = (File::open(path)?, vec![0; 1 << 17], 0);
            while let count @ 1.. = file.read(&mut buffer)? {
                lines += memchr::memchr_iter(b'\n', &buffer[..count]).count() as u64;
            }
            Ok(lines)
        };
        count_lines().unwrap_or_default()
    }

    fn has_news(&self, conditions: &http::HeaderMap) -> Result<bool> {
        match &self.location {
            Location::Url(download) => download
                .has_news(conditions)
                .map_err(|error| Error::Unavailable(format!("{}: {error:#}", self.describe()))),
            _ => Ok(true),
        }
    }
}

/// Only a file can be watched. Any other list is as it was last read.
pub struct ListCursor(Option<Arc<FileWatch>>);

impl ListCursor {
    pub const UNWATCHED: Self = Self(None);
}

impl Cursor for ListCursor {
    fn catch_up(&mut self, _: &[&str], _: &mut dyn FnMut(Change)) -> Result<Progress> {
        match self.0.as_ref().is_none_or(|file| file.check(true)) {
            true => Ok(Progress::Current),
            false => Err(Error::Changed("file")),
        }
    }

    fn tracking(&self) -> Tracking {
        Tracking::by(Method::Rescan)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        Some(self.0.clone().map_or_else(|| Arc::new(Unchanging) as _, |file| file as _))
    }
}

struct Unchanging;

impl ChangeCheck for Unchanging {
    fn is_unchanged(&self) -> bool {
        true
    }
}
