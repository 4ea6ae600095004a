//! How a source's changes are followed, and what to tell the operator if a better way is closed.

use serde::Serialize;

use super::{Column, Selection};
use crate::key::Match;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    ChangeLog,
    Probe,
    Rescan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Tracking {
    pub method: Method,
    /// Why no probe is used, and what would allow one.
    pub advice: Option<String>,
    /// Why a change log that was installed cannot be used.
    pub change_log_fault: Option<String>,
}

impl Tracking {
    pub const fn by(method: Method) -> Self {
        Self { method, advice: None, change_log_fault: None }
    }

    pub(super) fn without_log<P>(
        probe: &Result<P, NoProbe>,
        change_log_fault: Option<String>,
    ) -> Self {
        let method = if probe.is_ok() { Method::Probe } else { Method::Rescan };
        let change_log_fault =
            change_log_fault.map(|fault| format!("{fault}; run `bloomgate changelog install`"));
        Self { method, advice: probe.as_ref().err().map(NoProbe::to_string), change_log_fault }
    }
}

/// The keys of a database, and what is needed to look one of them up.
#[derive(Clone, Debug)]
pub struct KeyQueries {
    pub selection: Selection,
    pub matching: Match,
    /// The operator's own query, which returns a row if `{key}` exists.
    pub probe: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NoProbe {
    #[error(
        "with a rollback journal, a probe would hold up writers; switch to WAL, or run `bloomgate changelog install`"
    )]
    RollbackJournal,
    #[error(
        "the keys come from a query or a view; add `probe:` with SQL that returns a row if {{key}} exists"
    )]
    NotATable,
    #[error(
        "no comparison on {0} is as loose as `match: loose`; set `match: case_insensitive` or `exact` \
         if the service is that strict, or add `probe:` SQL, or use a change log"
    )]
    TooStrict(Column),
    #[error("no index serves the probe; {0}")]
    NoIndex(String),
}

impl NoProbe {
    pub fn own_query_is_slow() -> Self {
        Self::NoIndex("add one that the `probe:` SQL can use".into())
    }
}
