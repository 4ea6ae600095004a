//! Where keys come from, and how we learn that they have changed.

mod build;
mod case_walk;
mod connection_string;
#[cfg(target_os = "linux")]
pub mod directory;
pub mod export;
mod file_notifier;
mod file_state;
mod filter_file;
mod key_map;
pub mod list;
pub mod mysql;
pub mod postgres;
pub mod saved;
mod selection;
mod server;
mod shared;
pub mod sqlite;
mod tracking;
mod union;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::key::{Match, StoredKey};
use crate::keyfilter::KeyFilter;
pub use build::{BuildOrder, Built, Sizing, scan_into};
pub use filter_file::FilterFile;
pub use key_map::{Extract, KeyMap};
pub use selection::{Part, Selection};
pub use tracking::{KeyQueries, Method, Tracking};
pub use union::Union;

/// A change log keeps at least this many of its latest rows.
const LOG_ROWS_KEPT: u32 = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help: the configuration and the source disagree.
    #[error("{0}")]
    Setup(String),
    /// A passing fault. A cursor has not moved, and can try again.
    #[error("{0}")]
    Unavailable(String),
    /// The source has changed in a way that only a new scan can follow.
    #[error("{0}")]
    Lost(String),
    /// Like `Lost`, but no fault: this is how a source without a log or a probe shows any change.
    #[error("the {0} has changed")]
    Changed(&'static str),
}

impl Error {
    fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    fn not_one_column() -> Self {
        Self::Setup("the query must be a SELECT of one column, without parameters".into())
    }

    fn unspelled(key_type: &str) -> Self {
        Self::Setup(format!(
            "keys of type {key_type} can be spelled in many ways; use a query that yields integers, or text as requests spell it"
        ))
    }

    fn unsteady(cause: &str) -> Self {
        Self::Setup(format!(
            "the query uses {cause}, so a key could appear without any change to the database; leave that condition out, as extra keys are harmless"
        ))
    }

    fn gap() -> Self {
        Self::Lost("the change log has a gap: it was pruned past our position, or restored".into())
    }

    fn no_log_to_resume() -> Self {
        Self::Lost("there is no working change log".into())
    }

    fn no_log_possible() -> Self {
        Self::Setup("only SQLite and PostgreSQL sources can have a change log".into())
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const PANICKED: &str = "bloomgate panicked; please report the message in its log";

/// A bug in a source must end in forwarding and a new scan, not in a dead thread.
pub fn without_panic<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Lost(PANICKED.into()).into()))
}

/// Passes the keys in a binary column: its text, or the UUID that its 16 bytes are.
fn keys_of_blob(bytes: &[u8], sink: &mut dyn FnMut(StoredKey)) -> Result<()> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control));
    let id = uuid::Uuid::from_slice(bytes).ok();
    text.into_iter().for_each(|text| sink(StoredKey::Text(text)));
    id.iter().for_each(|id| sink(StoredKey::Text(id.hyphenated().encode_lower(&mut [0; 36]))));
    (text.is_some() || id.is_some()).then_some(()).ok_or_else(|| {
        Error::Setup("a key is a binary value; use a query that spells it as requests do, such as SELECT hex(id) FROM items".into())
    })
}

/// The UUID that a requested key spells, whatever its punctuation.
fn uuid_in(key: &str) -> Option<uuid::Uuid> {
    key.replace(|letter: char| !letter.is_alphanumeric(), "").parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Added(StoredKey<'a>),
    /// Pairs with one earlier addition, or with one row of the scan.
    Removed(StoredKey<'a>),
    /// A probe or a second reading found the key, which the filter may have already.
    Found(StoredKey<'a>),
}

impl<'a> Change<'a> {
    fn new(key: StoredKey<'a>, added: bool) -> Self {
        if added { Self::Added(key) } else { Self::Removed(key) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogAction {
    Install,
    Remove,
}

/// Every method may block, so none is called from within a runtime.
pub trait Source: Send + Sync {
    /// Names the source for people. Holds no secret.
    fn describe(&self) -> String;

    /// Checks quickly that the source has what the configuration names.
    fn verify(&self) -> Result<()>;

    /// Reads every key. After an error, the keys read so far must not be used.
    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan>;

    /// The least that keys must be folded, as the source's own comparisons go that far.
    fn least_match(&self) -> Result<Match> {
        Ok(Match::Exact)
    }

    /// A guess that is much cheaper than a scan, or 0.
    fn estimate_keys(&self) -> u64 {
        0
    }

    /// Makes a filter of every key.
    fn build(&self, order: BuildOrder) -> anyhow::Result<Built> {
        let resumed = order.saved.and_then(|path| saved::resume(self, order.sizing, path));
        resumed.map_or_else(|| build::by_scan(self, order), Ok)
    }

    /// A filter file can be built from, but not scanned.
    fn can_scan(&self) -> bool {
        true
    }

    /// Returns the sources of which this one is the union, if it is one.
    fn members(&self) -> Option<&[Box<dyn Source>]> {
        None
    }

    fn as_export(&self) -> Option<&export::Export> {
        None
    }

    /// False only if a scan would read the same as the one that gave these [`Scan::conditions`].
    fn has_news(&self, _conditions: &http::HeaderMap) -> Result<bool> {
        Ok(true)
    }

    /// Like a scan of no keys, whose cursor stands at an earlier [`Cursor::position`].
    /// Only its first `catch_up` proves that the history since is unbroken.
    fn resume(&self, _position: serde_json::Value) -> Result<Scan> {
        Err(Error::no_log_to_resume())
    }

    /// The SQL that installs or removes the change log, as one transaction.
    fn log_script(&self, _action: LogAction) -> Result<String> {
        Err(Error::no_log_possible())
    }

    /// The only method that writes to the source.
    fn execute(&self, _script: &str) -> Result<()> {
        Err(Error::no_log_possible())
    }
}

pub struct Scan {
    /// Stands where the source was before the first key was read.
    pub cursor: Box<dyn Cursor>,
    /// Whether every key that existed throughout the scan was read, even if others changed.
    pub gapless: bool,
    pub numbers: Numbers,
    /// Whether `catch_up` may look for the waiting keys alone.
    pub may_be_probed: bool,
    /// The keys have parents, and a probe cannot tell whether a new one exists.
    pub hides_parents: bool,
    /// How many of the keys were further readings of a row.
    pub surplus_keys: u64,
    /// Differs between two scans if the source was swapped for another.
    pub origin: u64,
    /// When the source says that it was last written, if it does.
    pub modified: Option<Time>,
    pub supplement: Option<Box<dyn Supplement>>,
    /// For a download: the headers that ask whether it has changed since.
    pub conditions: http::HeaderMap,
}

impl Scan {
    pub fn new(cursor: impl Cursor + 'static) -> Self {
        Self {
            cursor: Box::new(cursor),
            gapless: false,
            numbers: Numbers::AsStored,
            may_be_probed: false,
            hides_parents: false,
            surplus_keys: 0,
            origin: 0,
            modified: None,
            supplement: None,
            conditions: http::HeaderMap::new(),
        }
    }
}

/// What a source knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The service may read the key as another, such as `007` as 7.
    Ambiguous,
    Maybe,
    /// A write may create any key.
    OpenWrite,
    No,
}

impl Presence {
    /// `matching` is the set's own `match`. A collation can make that of a filter looser.
    pub fn in_filters<'a>(
        filters: impl Iterator<Item = &'a Arc<KeyFilter>>,
        key: &str,
        matching: Match,
    ) -> Self {
        let mut answers =
            filters.map(|keys| match keys.types().can_judge(key, keys.matching.min(matching)) {
                false => Self::Ambiguous,
                true if keys.may_contain(key) => Self::Maybe,
                true => Self::No,
            });
        answers.find(|answer| *answer != Self::No).unwrap_or(Self::No)
    }
}

/// Keys that a source keeps outside the filter. Each `catch_up` brings them up to date too.
pub trait Supplement: Send + Sync {
    fn test(&self, key: &str) -> Presence;

    fn may_have_parent(&self, parent: &str) -> bool;
}

/// What a scan knows about its keys' type, beyond how each was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    AsStored,
    /// A column holds numbers, which an empty table cannot show.
    Declared,
    /// A list has no types, but its keys are integers.
    Only,
}

impl Numbers {
    fn declared_if(is_numeric: bool) -> Self {
        if is_numeric { Self::Declared } else { Self::AsStored }
    }
}

/// A position in one source's history.
pub trait Cursor: Send {
    /// Reports what has changed since the last success, and moves on.
    ///
    /// `waiting` are the keys that requests want an answer for.
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress>;

    fn tracking(&self) -> Tracking;

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        None
    }

    /// Whether to scan again as soon as the cursor is lost. A database without a change log is
    /// not scanned until a miss needs it, as that would only be in the writers' way.
    fn wants_prompt_scan(&self) -> bool {
        self.position().is_some()
    }

    /// How often to catch up when no request needs it.
    fn poll_every(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// Present if a later process could go on from here.
    fn position(&self) -> Option<serde_json::Value> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// Every key committed before the call began has been reported.
    Current,
    /// The source has changed, and only the waiting keys have been looked up.
    Probed,
}

/// A check that is cheap enough for the threads that serve requests, and never waits for the source.
pub trait ChangeCheck: Send + Sync {
    /// True only if nothing has been committed since the cursor's position.
    fn is_unchanged(&self) -> bool;

    /// For a file that has been replaced: whether it took no commit after the cursor's position.
    fn ended_unchanged(&self) -> bool {
        false
    }
}
