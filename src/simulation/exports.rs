//! The exports of a snapshot set, which lag and are cut short, and the state that it loses.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::database::{Bug, name, step};
use super::world::{World, pause, with_world};
use crate::clock::{Moment, Time};
use crate::key::StoredKey;
use crate::source::{
    Change, ChangeCheck, Cursor, Error, Method, Progress, Result, Scan, Source, Tracking,
};

/// These are in every whole export, so that no deletion makes one look cut.
const CONSTANT_KEYS: std::ops::Range<u32> = 20..100;

#[derive(Clone, Default)]
pub struct Exports {
    pub lag: Duration,
    pub are_complete: bool,
    /// The keys of the next export, and when they were read from the database.
    draft: (Vec<u32>, Moment),
    published: Vec<u32>,
    modified: Time,
    version: u32,
}

impl Exports {
    pub fn new(lag: Duration, are_complete: bool) -> Self {
        Self { lag, are_complete, ..Self::default() }
    }

    pub fn begin(&mut self, world: &World) {
        let stored: Vec<_> =
            world.database.borrow().rows.iter().map(|row| row.key.into()).collect();
        self.draft = (CONSTANT_KEYS.chain(stored).collect(), Moment::now());
    }

    pub fn publish(&mut self, world: &World, is_cut: bool) {
        let is_late = Moment::now().since(self.draft.1) >= self.lag;
        if self.version == 0 || is_late && world.bug != Some(Bug::UnderstatedLag) {
            self.begin(world);
        }
        self.published = self.draft.0.clone();
        if is_cut && (!self.are_complete || world.bug == Some(Bug::CutCalledComplete)) {
            world.count("cut export");
            self.published.truncate(40);
        }
        (self.modified, self.version) = (Time::now(), self.version + 1);
    }

    /// Never loses both the journal and the filter, which would look like a first start.
    pub fn lose_state(&self, world: &World, folder: &Path, loses_filter: bool) {
        let remove = |name: &str| std::fs::remove_file(folder.join(name)).ok();
        if !folder.join("keys.filter").exists() {
        } else if !loses_filter {
            world.count("lost journal");
            for end in ["", "-wal", "-shm", "-mark"] {
                remove(&format!("keys.journal{end}"));
            }
        } else if self.published.len() >= CONSTANT_KEYS.len() || world.events("lost journal") == 0 {
            world.count("lost filter");
            remove("keys.filter");
        }
    }
}

fn read<T>(read: impl FnOnce(&Exports) -> T) -> T {
    with_world(|world| read(world.exports.borrow().as_ref().unwrap()))
}

/// The file in which the exports appear.
pub struct ExportFile;

impl Source for ExportFile {
    fn describe(&self) -> String {
        "simulated exports".into()
    }

    fn verify(&self) -> Result<()> {
        Ok(())
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        step()?;
        let Exports { published, modified, version, .. } = read(Exports::clone);
        published.iter().for_each(|key| sink(StoredKey::Text(&name(*key))));
        step()?;
        Ok(Scan { modified: Some(modified), ..Scan::new(Version(version)) })
    }
}

struct Version(u32);

impl ChangeCheck for Version {
    fn is_unchanged(&self) -> bool {
        pause();
        let is_unchanged = read(|exports| exports.version) == self.0;
        pause();
        is_unchanged
    }
}

impl Cursor for Version {
    fn catch_up(&mut self, _: &[&str], _: &mut dyn FnMut(Change)) -> Result<Progress> {
        self.is_unchanged().then_some(Progress::Current).ok_or(Error::Changed("file"))
    }

    fn tracking(&self) -> Tracking {
        Tracking::by(Method::Rescan)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        Some(Arc::new(Self(self.0)))
    }
}
