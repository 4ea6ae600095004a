//! Keys: which spellings count as the same key, and which we dare to judge.

mod changes;
mod fold;
mod marks;
mod plain;
mod readings;
mod shape;
mod stored;
mod template;

pub use changes::Changes;
pub use fold::{FoldBuffer, Match};
pub use marks::Marks;
pub use plain::{KeyPosition, KeyTypes, PlainKey, Syntax, decode, is_canonical_integer};
pub use readings::{other_readings, stems};
pub use shape::Shape;
pub use stored::StoredKey;
pub use template::KeyTemplate;

/// The first segment of a key that has several, such as an owner or a scope.
pub fn parent_of(key: &str) -> Option<&str> {
    memchr::memchr(b'/', key.as_bytes()).map(|slash| &key[..slash])
}

/// The first segment of a key that has several, and then all its segments but the last.
pub fn parents_of(key: &str) -> impl Iterator<Item = &str> {
    let nearest = key.rsplit_once('/').map(|(parent, _)| parent).filter(|own| own.contains('/'));
    parent_of(key).into_iter().chain(nearest)
}

/// Never stops early, and makes one vector of a short text, so that the compiler needs no loop.
#[inline]
pub fn all_bytes(text: &str, holds: impl Fn(u8) -> bool) -> bool {
    let all = |bytes: &[u8]| bytes.iter().fold(true, |all, byte| all & holds(*byte));
    match (text.as_bytes().first_chunk::<8>(), text.as_bytes().last_chunk::<8>()) {
        (Some(first), Some(last)) if text.len() <= 16 => all([*first, *last].as_flattened()),
        _ => all(text.as_bytes()),
    }
}
