//! A filter file that `bloomgate build` has made, as a source.

use std::path::PathBuf;

use super::list::watch_file;
use super::{Error, Result, Scan, Source};
use crate::key::StoredKey;
use crate::keyfilter::KeyFilter;

pub struct FilterFile(pub PathBuf);

impl Source for FilterFile {
    fn describe(&self) -> String {
        self.0.display().to_string()
    }

    fn verify(&self) -> Result<()> {
        self.load().map(drop).map_err(|error| Error::Setup(error.to_string()))
    }

    fn scan(&self, _: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        Err(Error::Setup("a filter file cannot list its keys".into()))
    }

    fn load(&self) -> Result<Option<(KeyFilter, Scan)>> {
        let load = || -> anyhow::Result<_> {
            let scan = watch_file(&self.0)?;
            Ok(Some((KeyFilter::load(&self.0)?.0, scan)))
        };
        load().map_err(|error| Error::Unavailable(format!("{}: {error}", self.describe())))
    }
}
