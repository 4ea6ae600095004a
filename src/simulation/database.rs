//! A database in memory, as a source. Between any two of its steps, others may act.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::world::{Fault, pause, with_world};
use crate::key::StoredKey;
use crate::source::{
    Change, ChangeCheck, Cursor, Error, Method, Progress, Result, Scan, Source, Tracking,
};

/// Each breaks one rule that the barrier rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// The check says "unchanged" without looking.
    SkippedBarrier,
    /// A new filter counts as current without the commits that were made during its scan.
    SwapBeforeCatchUp,
    /// Each removal is reported twice.
    ReplayedDelete,
    /// An export is older than `export_lag` allows.
    UnderstatedLag,
    /// A set with `complete: true` gets an export that was cut short.
    CutCalledComplete,
    /// A rule calls a request harmless that creates keys.
    WrongRule,
}

/// Two rows can be one key, as `key07` and `KEY07` are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub key: u8,
    pub is_upper: bool,
}

impl Row {
    fn with_key<T>(self, take: impl FnOnce(StoredKey) -> T) -> T {
        let name = name(self.key.into());
        take(StoredKey::Text(&if self.is_upper { name.to_uppercase() } else { name }))
    }
}

pub fn name(key: u32) -> String {
    format!("key{key:04}")
}

#[derive(Default)]
pub struct Database {
    pub rows: BTreeSet<Row>,
    /// The truth: each key that exists, and the commit since which it always has.
    pub since: HashMap<u32, usize>,
    /// Each commit's addition and removal.
    pub commits: Vec<(Option<Row>, Option<Row>)>,
    /// The log no longer has the commits before this one.
    pub pruned: usize,
}

impl Database {
    /// With the same row twice, it moves: a scan with gaps may miss it.
    pub fn commit(&mut self, added: Option<Row>, removed: Option<Row>) {
        let removed = removed.filter(|row| self.rows.remove(row));
        let added = added.filter(|row| self.rows.insert(*row));
        self.commits.push((added, removed));
        if let Some(row) = added {
            self.since.entry(row.key.into()).or_insert(self.commits.len());
        }
        if let Some(row) = removed.filter(|row| self.rows.iter().all(|other| other.key != row.key))
        {
            self.since.remove(&row.key.into());
        }
    }
}

fn read<T>(read: impl FnOnce(&Database) -> T) -> T {
    with_world(|world| read(&world.database.borrow()))
}

fn has_bug(bug: Bug) -> bool {
    with_world(|world| world.bug == Some(bug))
}

/// Lets others act, and then perhaps fails.
pub fn step() -> Result<()> {
    pause();
    match with_world(|world| world.fault()) {
        None => Ok(()),
        Some(Fault::Outage) => Err(Error::Unavailable("an outage".into())),
        Some(Fault::Panic) => std::panic::resume_unwind(Box::new(())),
    }
}

#[derive(Clone, Copy)]
pub struct Simulated {
    pub method: Method,
    pub has_change_check: bool,
    pub has_gaps: bool,
    pub can_resume: bool,
}

impl Simulated {
    fn scan_at(self, position: usize) -> Scan {
        Scan::new(Follow { source: self, position, seen: Arc::new(Seen(position.into())) })
    }
}

impl Source for Simulated {
    fn describe(&self) -> String {
        "a simulation".into()
    }

    fn verify(&self) -> Result<()> {
        Ok(())
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        step()?;
        let (start, mut last) = (read(|database| database.commits.len()), None);
        while let Some(row) =
            read(|database| database.rows.iter().copied().find(|row| Some(*row) > last))
        {
            let has_moved =
                read(|database| database.commits[start..].contains(&(Some(row), Some(row))));
            if !(self.has_gaps && has_moved) {
                row.with_key(&mut *sink);
            }
            last = Some(row);
            if row.key % 4 == 0 {
                step()?;
            }
        }
        let end = read(|database| database.commits.len());
        let position = if has_bug(Bug::SwapBeforeCatchUp) { end } else { start };
        Ok(Scan { gapless: !self.has_gaps, ..self.scan_at(position) })
    }

    fn resume(&self, position: serde_json::Value) -> Result<Scan> {
        with_world(|world| world.count("resume"));
        step().map(|()| self.scan_at(serde_json::from_value(position).unwrap()))
    }
}

struct Seen(AtomicUsize);

impl ChangeCheck for Seen {
    fn is_unchanged(&self) -> bool {
        pause();
        let is_unchanged = read(|database| database.commits.len()) == self.0.load(Relaxed);
        pause();
        is_unchanged || has_bug(Bug::SkippedBarrier)
    }
}

struct Follow {
    source: Simulated,
    position: usize,
    seen: Arc<Seen>,
}

impl Follow {
    fn read_log(&mut self, apply: &mut dyn FnMut(Change)) -> Result<()> {
        if self.position < read(|database| database.pruned) {
            with_world(|world| world.count("gap"));
            return Err(Error::Lost("a gap".into()));
        }
        let commits = read(|database| database.commits[self.position..].to_vec());
        for (added, removed) in &commits {
            added.iter().for_each(|row| row.with_key(|key| apply(Change::Added(key))));
            for row in removed.iter().cycle().take(1 + usize::from(has_bug(Bug::ReplayedDelete))) {
                row.with_key(|key| apply(Change::Removed(key)));
            }
            step()?;
        }
        self.position += commits.len();
        self.seen.0.store(self.position, Relaxed);
        Ok(())
    }
}

impl Cursor for Follow {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        step()?;
        let progress = match self.source.method {
            _ if read(|database| database.commits.len()) == self.position => Progress::Current,
            Method::ChangeLog | Method::Wal | Method::FileEvents => {
                self.read_log(apply).map(|()| Progress::Current)?
            }
            Method::Rescan => return Err(Error::Changed("database")),
            Method::Probe => {
                with_world(|world| world.count("probe"));
                for key in waiting {
                    if read(|database| database.since.contains_key(&key[3..].parse().unwrap())) {
                        apply(Change::Found(StoredKey::Text(key)));
                    }
                    step()?;
                }
                Progress::Probed
            }
        };
        pause();
        Ok(progress)
    }

    /// The follower calls this outside any call to the source, so a panic here is like one of its own.
    fn tracking(&self) -> Tracking {
        step().ok();
        Tracking::by(self.source.method)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        self.source.has_change_check.then(|| self.seen.clone() as _)
    }

    fn position(&self) -> Option<serde_json::Value> {
        step().ok();
        (self.source.can_resume && self.source.method == Method::ChangeLog)
            .then(|| self.position.into())
    }
}
