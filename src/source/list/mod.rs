//! Lists of keys: in a file, at a URL, or printed by a command.

mod download;
mod file;
mod lines;
mod program;
mod read;
mod spelling;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use super::{
    Change, ChangeCheck, Cursor, Error, Method, Numbers, Progress, Result, Scan, Source, Tracking,
};
use crate::key::StoredKey;
pub use download::Download;
use file::FileWatch;
pub use lines::{as_text, check_key, for_each_line};
pub use program::Program;
pub use read::{Format, Reading};
pub use spelling::Decode;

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
        let (mut numbers, mut surplus_keys) = (Numbers::AsStored, 0);
        let mut read = |input: &mut dyn Read| {
            self.reading.read(input, sink).map(|facts| (numbers, surplus_keys) = facts)
        };
        let (modified, conditions) = match &self.location {
            Location::File(path) => {
                let scan = watch_file(path)?;
                return read(&mut File::open(path)?).map(|()| Scan {
                    numbers,
                    surplus_keys,
                    ..scan
                });
            }
            Location::Url(download) => download.read(read)?,
            Location::Command(program) => program.read(read).map(|()| Default::default())?,
        };
        Ok(Scan {
            modified: modified.map(Into::into),
            conditions,
            numbers,
            surplus_keys,
            ..Scan::new(ListCursor::UNWATCHED)
        })
    }
}

/// To be called before the file is read.
pub(super) fn watch_file(path: &std::path::Path) -> std::io::Result<Scan> {
    let file = FileWatch::start(path)?;
    Ok(Scan {
        modified: Some(file.state.modified.into()),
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
        self.read(&mut |key| sink(StoredKey::Text(key)))
            .map_err(|error| Error::Unavailable(format!("{}: {error:#}", self.describe())))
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
        self.0.clone().map(|file| file as _)
    }
}
