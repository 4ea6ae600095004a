//! What an export tells its operator.

use serde::Serialize;

use super::History;
use super::writes::{Doubt, WriteLog};
use crate::clock::Time;

const MAX_LISTED_WRITES: usize = 20;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ExportStatus {
    pub keys: u64,
    pub most_keys: u64,
    /// The export is much smaller than an earlier one, whose keys are kept until it is accepted.
    pub is_shrunk: bool,
    pub age_seconds: f64,
    pub older_filters: usize,
    /// Keys that were written through the proxy.
    pub learned_keys: usize,
    /// The latest writes that keep the set from answering.
    pub unsettled_writes: Vec<UnsettledWrite>,
    /// The journal cannot be written, so some writes are known only in memory.
    pub is_journal_failing: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct UnsettledWrite {
    pub request: String,
    pub is_open: bool,
    pub advice: Option<String>,
}

impl From<Doubt> for UnsettledWrite {
    fn from(Doubt { request, is_open }: Doubt) -> Self {
        let advice = request.split_once(" /").filter(|_| !is_open).map(|(method, path)| {
            let rule = format!("method: {method}, path: {:?}", format!("/{path}"));
            format!("under writes:, add {{ {rule}, harmless: true }}, or {{ {rule}, key: ... }} if it creates keys")
        });
        Self { request, is_open, advice }
    }
}

impl ExportStatus {
    pub(super) fn of(history: &History, writes: Option<&WriteLog>) -> Self {
        let ledger = writes.map(WriteLog::ledger).unwrap_or_default();
        let ledger = ledger.read();
        let doubts = ledger.doubts().into_iter().take(MAX_LISTED_WRITES);
        Self {
            keys: history.latest_keys,
            most_keys: history.most_keys,
            is_shrunk: history.is_shrunk(),
            age_seconds: Time::now().since(history.modified).as_secs_f64(),
            older_filters: history.older.len(),
            learned_keys: ledger.keys(),
            unsettled_writes: doubts.map(Into::into).collect(),
            is_journal_failing: writes.is_some_and(WriteLog::is_journal_failing),
        }
    }
}
