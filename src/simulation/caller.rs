//! The kinds of client, and what the service tells each of a missing key.

use super::database::name;
use crate::message::Response;

#[derive(Clone, Copy, Debug)]
pub enum Caller {
    Anonymous,
    /// The service repeats a part of this one's `Referer`.
    Referred(&'static str),
    Guest,
    Member,
    BadToken,
}

impl Caller {
    pub const ALL: [Self; 6] = [
        Self::Anonymous,
        Self::Referred("/reset/first?a"),
        Self::Referred("/reset/second?b"),
        Self::Guest,
        Self::Member,
        Self::BadToken,
    ];

    pub fn header(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Anonymous => None,
            Self::Referred(link) => Some(("Referer", link)),
            Self::Guest => Some(("Cookie", "session=guest")),
            Self::Member => Some(("Cookie", "session=member")),
            Self::BadToken => Some(("Authorization", "bad")),
        }
    }

    pub fn absent_answer(self, key: u32) -> Response {
        let (status, note) = match self {
            Self::Anonymous | Self::Guest => (404, ""),
            Self::Referred(link) => (404, &link[7..12]),
            Self::Member => (404, "member"),
            Self::BadToken => (401, ""),
        };
        let mut response = Response::with_head(status, "", &[]);
        response.append_body(format!("{} {note}", name(key)).as_bytes());
        response
    }
}
