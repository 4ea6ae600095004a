//! An export's feed of changes, and the keys that it holds outside its filter.

use std::sync::Arc;

use parking_lot::RwLock;

use super::History;
use super::writes::{Ledger, WriteLog};
use crate::clock::{Moment, Time};
use crate::key::Match;
use crate::keyfilter::KeyFilter;
use crate::source::{
    Change, ChangeCheck, Cursor, Error, Presence, Progress, Result, Scan, Supplement, Tracking,
};

pub(super) struct ExportSupplement {
    older: Vec<Arc<KeyFilter>>,
    ledger: Option<Arc<RwLock<Ledger>>>,
    matching: Match,
}

impl ExportSupplement {
    pub fn new(history: &History, writes: Option<&WriteLog>, matching: Match) -> Self {
        let older = history.older.iter().filter_map(|older| older.keys.clone()).collect();
        Self { older, ledger: writes.map(WriteLog::ledger), matching }
    }
}

impl Supplement for ExportSupplement {
    fn test(&self, key: &str) -> Presence {
        match (Presence::in_filters(self.older.iter(), key, self.matching), &self.ledger) {
            (Presence::No, Some(ledger)) => ledger.read().test(key),
            (presence, _) => presence,
        }
    }

    fn may_have_parent(&self, parent: &str) -> bool {
        self.older.iter().any(|keys| keys.may_have_parent(parent))
            || self.ledger.as_ref().is_some_and(|ledger| ledger.read().has_parent(parent))
    }
}

pub(super) struct ExportCursor {
    export: Box<dyn Cursor>,
    /// The export's time, if its cursor would notice a newer one.
    watched: Option<Time>,
    writes: Option<Arc<WriteLog>>,
    validity: Validity,
}

#[derive(Clone, Copy)]
struct Validity {
    has_lost_filter: bool,
    expires: Moment,
}

impl Validity {
    fn fault(self) -> Option<&'static str> {
        match self.has_lost_filter {
            true => Some(
                "a saved filter of earlier exports is missing; accept the export if it is complete",
            ),
            false => (Moment::now() > self.expires).then_some("the export is older than max_age"),
        }
    }
}

impl ExportCursor {
    pub fn new(
        scan: Scan,
        writes: Option<Arc<WriteLog>>,
        history: &History,
        expires: Moment,
    ) -> Self {
        let has_lost_filter = history.older.iter().any(|older| older.keys.is_none());
        let watched = scan.cursor.change_check().and(scan.modified);
        Self {
            export: scan.cursor,
            watched,
            writes,
            validity: Validity { has_lost_filter, expires },
        }
    }
}

impl Cursor for ExportCursor {
    fn catch_up(&mut self, _: &[&str], _: &mut dyn FnMut(Change)) -> Result<Progress> {
        let started = Moment::now();
        self.export.catch_up(&[], &mut |_| {})?;
        if let Some(writes) = &self.writes {
            self.watched.inspect(|_| writes.note_unchanged(self.watched, started));
            writes.catch_up().map_err(Error::Unavailable)?;
        }
        self.validity.fault().map_or(Ok(Progress::Current), |fault| Err(Error::unavailable(fault)))
    }

    fn tracking(&self) -> Tracking {
        self.export.tracking()
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        let journal = self.writes.iter().map(|writes| writes.change_check());
        let checks = journal.chain(self.export.change_check().map(Some)).collect::<Option<_>>()?;
        Some(Arc::new(ExportCheck { checks, validity: self.validity }))
    }

    fn wants_prompt_scan(&self) -> bool {
        true
    }
}

struct ExportCheck {
    checks: Vec<Arc<dyn ChangeCheck>>,
    validity: Validity,
}

impl ChangeCheck for ExportCheck {
    fn is_unchanged(&self) -> bool {
        self.validity.fault().is_none() && self.checks.iter().all(|check| check.is_unchanged())
    }
}
