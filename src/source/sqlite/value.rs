//! SQLite's values, as keys and as positions.

use rusqlite::types::ValueRef;

use crate::key::StoredKey;
use crate::source::{Result, keys_of_blob};

/// Passes a stored value on as a key. NULL is none.
pub fn with_key(value: ValueRef, take: &mut dyn FnMut(StoredKey)) -> Result<()> {
    match value {
        ValueRef::Null => {}
        ValueRef::Integer(number) => take(StoredKey::Number(itoa::Buffer::new().format(number))),
        ValueRef::Real(number) => take(StoredKey::Number(&number.to_string())),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) => take(StoredKey::Text(text)),
            Err(_) => take(StoredKey::Text(&String::from_utf8_lossy(bytes))),
        },
        ValueRef::Blob(bytes) => keys_of_blob(bytes, take)?,
    }
    Ok(())
}

/// A value that outlives its row. Unlike rusqlite's `Value`, it keeps text that is not UTF-8.
#[derive(PartialEq)]
pub enum Saved {
    Plain(ValueRef<'static>),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Saved {
    pub fn new(value: ValueRef) -> Self {
        match value {
            ValueRef::Null => Self::Plain(ValueRef::Null),
            ValueRef::Integer(number) => Self::Plain(ValueRef::Integer(number)),
            ValueRef::Real(number) => Self::Plain(ValueRef::Real(number)),
            ValueRef::Text(bytes) => Self::Text(bytes.into()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
        }
    }

    pub fn bind(&self) -> ValueRef<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }
}
