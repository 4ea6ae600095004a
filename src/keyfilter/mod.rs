//! A filter of folded keys, and its file format.
//!
//! ```
//! use bloomgate::filter::{Filter, Kind, Layout, Seeds};
//! use bloomgate::key::{Match, StoredKey};
//! use bloomgate::keyfilter::KeyFilter;
//!
//! let layout = Layout::for_capacity(Kind::Bloom, 1000, 0.000_001);
//! let names = KeyFilter::new(Filter::new(layout, Seeds::random())?, Match::Loose);
//! names.insert(StoredKey::Text("José"));
//!
//! let mut file = Vec::new();
//! names.write_to(&mut file, "")?;
//! let (names, _note) = KeyFilter::read_from(&file[..], file.len() as u64)?;
//! assert!(names.may_contain("jose") && !names.may_contain("josie"));
//! # Ok::<(), anyhow::Error>(())
//! ```

mod file;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use crate::filter::{Filter, KeyHash, Kind, Layout};
use crate::key::{FoldBuffer, KeyTypes, Marks, Match, StoredKey, parents_of};
pub use file::{FORMAT_VERSION, FileError};

/// Any number of threads may read it, also while it is written. Writers take turns.
pub struct KeyFilter {
    pub filter: Filter,
    pub matching: Match,
    has_numbers: AtomicBool,
    has_text: AtomicBool,
    marks: AtomicU8,
    /// The parents of its keys, made when the first key has one. A file does not hold them.
    parents: OnceLock<Option<Filter>>,
}

impl KeyFilter {
    pub fn new(filter: Filter, matching: Match) -> Self {
        Self {
            filter,
            matching,
            has_numbers: false.into(),
            has_text: false.into(),
            marks: 0.into(),
            parents: OnceLock::new(),
        }
    }

    pub fn insert(&self, key: StoredKey) {
        self.filter.writer().insert(&[self.admit(key)]);
    }

    /// For a key from a request, which says nothing about the type of the stored ones.
    pub fn insert_untyped(&self, key: &str) {
        self.note_marks(key);
        self.filter.writer().insert(&[self.hash(key)]);
    }

    /// False means that no spelling of the key was inserted.
    pub fn may_contain(&self, key: &str) -> bool {
        self.filter.may_contain(self.hash(key))
    }

    /// Notes the type of a stored key, and returns its hash for [`crate::filter::FilterWriter`].
    pub fn admit(&self, key: StoredKey) -> KeyHash {
        let seen = if let StoredKey::Text(_) = key { &self.has_text } else { &self.has_numbers };
        if !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        self.note_marks(key.text());
        self.hash(key.text())
    }

    fn note_marks(&self, key: &str) {
        let marks = Marks::of(key);
        if !self.marks().contains(marks) {
            self.marks.fetch_or(marks.0, Relaxed);
        }
        if marks.contains(Marks::SLASH) {
            parents_of(key).for_each(|parent| self.add_parent(parent));
        }
    }

    pub fn marks(&self) -> Marks {
        Marks(self.marks.load(Relaxed))
    }

    fn add_parent(&self, parent: &str) {
        const RATE: f64 = 0.05;
        let layout = || Layout::for_capacity(Kind::Bloom, self.filter.layout().capacity, RATE);
        let parents = self.parents.get_or_init(|| Filter::new(layout(), self.filter.seeds()).ok());
        let hash = self.hash(parent);
        if let Some(parents) = parents.as_ref().filter(|parents| !parents.may_contain(hash)) {
            parents.writer().insert(&[hash]);
        }
    }

    /// False means that no key with this parent was inserted.
    pub fn may_have_parent(&self, parent: &str) -> bool {
        let has = |parents: &Filter| parents.may_contain(self.hash(parent));
        self.parents.get().is_some_and(|parents| parents.as_ref().is_none_or(has))
    }

    pub fn hash(&self, key: &str) -> KeyHash {
        self.filter.hash(self.matching.fold(key, &mut FoldBuffer::new()))
    }

    /// `only` says that the keys which came as text were numbers too.
    pub fn expect_numbers(&self, only: bool) {
        self.has_numbers.store(true, Relaxed);
        self.has_text.fetch_and(!only, Relaxed);
    }

    pub fn types(&self) -> KeyTypes {
        KeyTypes { numbers: self.has_numbers.load(Relaxed), text: self.has_text.load(Relaxed) }
    }
}
