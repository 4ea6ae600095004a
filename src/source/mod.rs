//! Where keys come from, and how we learn that they have changed.

mod selection;
pub mod sqlite;
mod tripwire;

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

pub use selection::{Column, Selection};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help: the configuration and the source disagree.
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredKey<'a> {
    Text(&'a str),
    /// In decimal, as the source would print it.
    Number(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Added(StoredKey<'a>),
    /// Pairs with one earlier addition, or with one row of the scan.
    Removed(StoredKey<'a>),
}

pub trait Source: Send + Sync {
    /// Names the source for people. Holds no secret.
    fn describe(&self) -> String;

    /// Checks quickly that the source has what the configuration names.
    fn verify(&self) -> Result<()>;

    /// Reads every key. After an error, the keys read so far must not be used.
    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan>;
}

pub struct Scan {
    /// Stands where the source was before the first key was read.
    pub cursor: Box<dyn Cursor>,
    /// Whether every key that existed throughout the scan was read, even if others changed.
    pub gapless: bool,
    /// Whether the keys are declared to be numbers, which an empty table cannot show.
    pub numeric: bool,
    /// Differs between two scans if the source was swapped for another.
    pub origin: u64,
}

/// A position in one source's history.
pub trait Cursor: Send {
    /// Reports what has changed since the last success, and moves on.
    ///
    /// `waiting` are the keys that requests want an answer for. After an error the cursor has not
    /// moved, and will report the same changes again.
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress>;

    fn witness(&self) -> Option<Arc<dyn Witness>>;

    fn tracking(&self) -> Tracking;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every key committed before the call began has been reported.
    Current,
    /// The source has changed, and only the waiting keys have been looked up.
    Probed,
    /// The source has changed in a way that only a new scan can follow. Says how.
    Lost(String),
}

/// A check that is cheap enough for the threads that serve requests, and never waits.
pub trait Witness: Send + Sync {
    /// True only if nothing has been committed since the cursor's position.
    fn is_unchanged(&self) -> bool;

    /// For a file that has been replaced: whether it took no commit after the cursor's position.
    fn ended_unchanged(&self) -> bool;
}

/// How a cursor copes with changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum Tracking {
    Rescan,
}
