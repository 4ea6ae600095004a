//! Takes keys out of a running query through an SQL function, at half the cost of a row each.
//!
//! With [`CONDITION`] in its `WHERE`, a query returns only one row in many. The keys of the others
//! wait here.

use std::cell::RefCell;

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use super::value::with_key;
use crate::key::StoredKey;
use crate::source::Result;

/// To be called with the key.
pub const CONDITION: &str = "bloomgate_is_not_set_aside";
const MAX_KEYS: usize = 256;
const MAX_TEXT_BYTES: usize = 1 << 16;

#[derive(Default)]
struct Aside {
    text: Vec<u8>,
    ends: Vec<usize>,
    integers: Vec<i64>,
}

thread_local! {
    /// SQLite calls the function on the thread that steps the query.
    static ASIDE: RefCell<Aside> = RefCell::default();
}

impl Aside {
    fn len(&self) -> usize {
        self.ends.len() + self.integers.len()
    }

    fn take(&mut self, value: ValueRef) -> bool {
        match value {
            _ if self.len() >= MAX_KEYS || self.text.len() >= MAX_TEXT_BYTES => return false,
            ValueRef::Integer(number) => self.integers.push(number),
            ValueRef::Text(bytes) => {
                self.text.extend_from_slice(bytes);
                self.ends.push(self.text.len());
            }
            _ => return false,
        }
        true
    }
}

pub fn install(connection: &mut Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(connection.create_scalar_function(CONDITION, 1, flags, |arguments| {
        Ok(!ASIDE.with_borrow_mut(|aside| aside.take(arguments.get_raw(0))))
    })?)
}

/// Drops what a query that failed has left behind.
pub fn clear() {
    ASIDE.take();
}

/// Passes on the keys that wait, and says how many they were.
pub fn drain(sink: &mut dyn FnMut(StoredKey)) -> Result<usize> {
    ASIDE.with_borrow_mut(|aside| {
        let (count, text, mut start) = (aside.len(), str::from_utf8(&aside.text).ok(), 0);
        for end in aside.ends.drain(..) {
            match text.and_then(|text| text.get(start..end)) {
                Some(key) => sink(StoredKey::Text(key)),
                None => with_key(ValueRef::Text(&aside.text[start..end]), &mut *sink)?,
            }
            start = end;
        }
        aside.text.clear();
        for number in aside.integers.drain(..) {
            with_key(ValueRef::Integer(number), &mut *sink)?;
        }
        Ok(count)
    })
}
