//! Keys: which spellings count as the same key, and which we dare to judge.

mod changes;
mod fold;
mod plain;
mod shape;
mod stored;

pub use changes::Changes;
pub use fold::{FoldBuffer, Match};
pub use plain::{KeyTypes, PlainKey, Position, Syntax, is_canonical_integer};
pub use shape::Shape;
pub use stored::StoredKey;
