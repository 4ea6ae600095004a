//! Takes the key from the body of a lookup by POST, if the body holds nothing else.

use std::borrow::Cow;

use serde::Deserialize;

use crate::key::{KeyPosition, PlainKey, Syntax};
use crate::message::{Pointer, Request};

#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BodyKey {
    /// A JSON pointer, such as `/username`.
    Json(Pointer),
    /// The name of a form's field.
    Form(String),
}

impl BodyKey {
    pub(super) fn read<'a>(&self, request: &Request<'a>, syntax: &Syntax) -> Option<PlainKey<'a>> {
        let body = str::from_utf8(request.body?).ok()?;
        let content_type = request.header("content-type")?.to_ascii_lowercase();
        let has_type = |kind: &str| {
            content_type
                .strip_prefix(kind.as_bytes())
                .is_some_and(|rest| matches!(rest, b"" | b"; charset=utf-8" | b";charset=utf-8"))
        };
        match self {
            Self::Json(pointer) if has_type("application/json") => {
                let value = pointer.only_value(body)?;
                let raw = value.get().strip_prefix('"')?.strip_suffix('"')?;
                let text: Cow<str> = if raw.contains('\\') {
                    serde_json::from_str::<String>(value.get()).ok()?.into()
                } else {
                    raw.into()
                };
                syntax.accept(raw.into(), text)
            }
            Self::Form(name) if has_type("application/x-www-form-urlencoded") => syntax.read(
                body.strip_prefix(name)?.strip_prefix('=').filter(|value| !value.contains('&'))?,
                KeyPosition::Query,
            ),
            _ => None,
        }
    }
}
