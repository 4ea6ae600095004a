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

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::filter::{Filter, KeyHash};
use crate::key::{FoldBuffer, KeyTypes, Match, StoredKey};
pub use file::{FORMAT_VERSION, FileError};

/// Any number of threads may read it while one thread writes it.
pub struct KeyFilter {
    pub filter: Filter,
    pub matching: Match,
    has_numbers: AtomicBool,
    has_text: AtomicBool,
}

impl KeyFilter {
    pub fn new(filter: Filter, matching: Match) -> Self {
        Self { filter, matching, has_numbers: false.into(), has_text: false.into() }
    }

    pub fn insert(&self, key: StoredKey) {
        self.filter.insert(&[self.admit(key)]);
    }

    /// False means that no spelling of the key was inserted.
    pub fn may_contain(&self, key: &str) -> bool {
        self.filter.may_contain(self.hash(key))
    }

    /// Notes the type of a stored key, and returns its hash for [`Filter::insert`].
    pub fn admit(&self, key: StoredKey) -> KeyHash {
        let seen = if let StoredKey::Text(_) = key { &self.has_text } else { &self.has_numbers };
        if !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        self.hash(key.text())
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
