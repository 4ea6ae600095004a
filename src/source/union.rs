//! Several sources as one.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Change, ChangeCheck, Cursor, Error, Numbers, Progress, Result, Scan, Source, Tracking,
};
use crate::key::{Match, StoredKey};

pub struct Union(pub Vec<Box<dyn Source>>);

fn unite(scans: Vec<Scan>) -> Scan {
    let all = |numbers| scans.iter().all(|scan| scan.numbers == numbers);
    let numbers = [Numbers::AsStored, Numbers::Only].into_iter().find(|own| all(*own));
    Scan {
        numbers: numbers.unwrap_or(Numbers::Declared),
        may_be_probed: scans.iter().any(|scan| scan.may_be_probed),
        hides_parents: scans.iter().any(|scan| scan.hides_parents),
        surplus_keys: scans.iter().map(|scan| scan.surplus_keys).sum(),
        origin: scans.iter().fold(0, |sum, scan| scan.origin.wrapping_add(sum)),
        modified: scans.iter().filter_map(|scan| scan.modified).min(),
        ..Scan::new(UnionCursor(scans.into_iter().map(|scan| scan.cursor).collect()))
    }
}

impl Source for Union {
    fn describe(&self) -> String {
        self.0.iter().map(|source| source.describe()).collect::<Vec<_>>().join("; ")
    }

    fn verify(&self) -> Result<()> {
        self.0.iter().try_for_each(|source| source.verify())
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.0.iter().map(|source| source.scan(sink)).collect::<Result<_>>().map(unite)
    }

    fn least_match(&self) -> Result<Match> {
        self.0.iter().try_fold(Match::Exact, |least, source| Ok(least.max(source.least_match()?)))
    }

    fn resume(&self, position: serde_json::Value) -> Result<Scan> {
        let positions: Vec<_> = serde_json::from_value(position).map_err(Error::unavailable)?;
        let scans = self.0.iter().zip(positions).map(|(source, position)| source.resume(position));
        scans.collect::<Result<_>>().map(unite)
    }

    fn members(&self) -> Option<&[Box<dyn Source>]> {
        Some(&self.0)
    }
}

struct UnionCursor(Vec<Box<dyn Cursor>>);

impl Cursor for UnionCursor {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        self.0.iter_mut().try_fold(Progress::Current, |so_far, cursor| {
            Ok(so_far.max(cursor.catch_up(waiting, apply)?))
        })
    }

    /// That of the member that is followed worst.
    fn tracking(&self) -> Tracking {
        let all = self.0.iter().map(|cursor| cursor.tracking());
        let worst = all
            .max_by_key(|own| (own.change_log_fault.is_some(), own.advice.is_some(), own.method));
        worst.expect("a union has members")
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        let checks = self.0.iter().map(|cursor| cursor.change_check());
        Some(Arc::new(UnionCheck(checks.collect::<Option<_>>()?)))
    }

    fn wants_prompt_scan(&self) -> bool {
        self.0.iter().all(|cursor| cursor.wants_prompt_scan())
    }

    fn poll_every(&self) -> Duration {
        self.0.iter().map(|cursor| cursor.poll_every()).min().expect("a union has members")
    }

    fn position(&self) -> Option<serde_json::Value> {
        self.0.iter().map(|cursor| cursor.position()).collect()
    }
}

struct UnionCheck(Vec<Arc<dyn ChangeCheck>>);

impl ChangeCheck for UnionCheck {
    fn is_unchanged(&self) -> bool {
        self.0.iter().all(|check| check.is_unchanged())
    }

    fn ended_unchanged(&self) -> bool {
        self.0.iter().all(|check| check.ended_unchanged() || check.is_unchanged())
    }
}
