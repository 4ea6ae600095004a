//! A filter file that `bloomgate build` has made, as a source.

use std::path::PathBuf;
use std::time::SystemTime;

use super::list::watch_file;
use super::{BuildOrder, Built, Error, Result, Scan, Sizing, Source};
use crate::clock::Moment;
use crate::key::StoredKey;
use crate::keyfilter::KeyFilter;

pub struct FilterFile(pub PathBuf);

impl Source for FilterFile {
    fn describe(&self) -> String {
        self.0.display().to_string()
    }

    fn verify(&self) -> Result<()> {
        let order = BuildOrder::urgent(Sizing::default(), 0);
        self.build(order).map(drop).map_err(|error| Error::Setup(error.to_string()))
    }

    fn scan(&self, _: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        Err(Error::Setup("a filter file cannot list its keys".into()))
    }

    fn can_scan(&self) -> bool {
        false
    }

    fn build(&self, _: BuildOrder) -> anyhow::Result<Built> {
        let load = || -> anyhow::Result<_> {
            let (started, scan) = (Moment::now(), watch_file(&self.0)?);
            let (keys, _) = KeyFilter::load(&self.0)?;
            let count = keys.filter.keys();
            Ok(Built { count, ..Built::new(keys.into(), scan, started, SystemTime::now()) })
        };
        load().map_err(|error| anyhow::anyhow!("{}: {error}", self.describe()))
    }
}
