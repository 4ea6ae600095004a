//! How a source's changes are followed, and what to tell the operator if a better way is closed.

use serde::Serialize;

use super::{Part, Selection};
use crate::key::Match;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    /// The kernel's events about a directory.
    FileEvents,
    ChangeLog,
    /// The pages that SQLite writes to its WAL.
    Wal,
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
}

/// The state of one column's change log.
pub(super) enum LogHealth {
    Absent,
    Sound,
    Faulty(String),
}

/// How a database is followed. `P` is what its driver needs to probe for a key.
pub(super) enum Way<P> {
    Logs,
    Probe(P),
    Rescan,
}

impl<P> Way<P> {
    /// Prefers change logs, if each of the set's columns has a sound one, and then a probe.
    pub fn choose(logs: Vec<LogHealth>, probe: Result<P, NoProbe>) -> (Self, Tracking) {
        let sound = logs.iter().filter(|log| matches!(log, LogHealth::Sound)).count();
        if sound > 0 && sound == logs.len() {
            return (Self::Logs, Tracking::by(Method::ChangeLog));
        }
        let change_log_fault = logs
            .into_iter()
            .find_map(|log| if let LogHealth::Faulty(cause) = log { Some(cause) } else { None })
            .or((sound > 0).then(|| "only some of the set's columns have a change log".into()))
            .map(|fault| format!("{fault}; run `bloomgate changelog install`"));
        let (way, method, advice) = match probe {
            Ok(probe) => (Self::Probe(probe), Method::Probe, None),
            Err(cause) => (Self::Rescan, Method::Rescan, Some(cause.to_string())),
        };
        (way, Tracking { method, advice, change_log_fault })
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

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum NoProbe {
    #[error(
        "no index can find what is taken from {0}; run `bloomgate changelog install`, or add `probe:` SQL"
    )]
    Derived(Box<Part>),
    #[error(
        "the keys come from a query or a view; add `probe:` with SQL that returns a row if {{key}} exists"
    )]
    NotATable,
    #[error(
        "no comparison on {0} is as loose as `match: loose`; set `match: case_insensitive` or `exact` \
         if the service is that strict, or add `probe:` SQL, or use a change log"
    )]
    TooStrict(Box<Part>),
    #[error("no index serves the probe; {0}")]
    NoIndex(String),
}

impl KeyQueries {
    /// Returns the parts, unless the operator's own SQL reads or probes them.
    pub fn tables(&mut self) -> Option<&mut Vec<Part>> {
        match &mut self.selection {
            Selection::Parts(parts) if self.probe.is_none() => Some(parts),
            _ => None,
        }
    }

    /// Says why no index could serve a probe of the part. Integers and UUIDs have one spelling.
    pub(super) fn check_probe(&self, part: &Part, has_one_spelling: bool) -> Result<(), NoProbe> {
        let is_composite = part.key.only_name().is_none();
        if part.map.extract.is_some() || part.map.has_prefixes && (is_composite || has_one_spelling)
        {
            return Err(NoProbe::Derived(part.clone().into()));
        }
        match self.matching == Match::Loose && (is_composite || !has_one_spelling) {
            true => Err(NoProbe::TooStrict(part.clone().into())),
            false => Ok(()),
        }
    }
}

impl NoProbe {
    pub fn own_query_is_slow() -> Self {
        Self::NoIndex("add one that the `probe:` SQL can use".into())
    }
}
