//! One plain request, reduced to the features that its absent answer may depend on.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

// So that a simulation can be repeated.
#[cfg(test)]
use foldhash::quality::FixedState as RandomState;
#[cfg(not(test))]
use foldhash::quality::RandomState;

use crate::key::{FoldBuffer, Match, Shape};
use crate::message::Header;
use crate::route::{PlainRequest, Role, Variant, add_line};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub struct Case<'a> {
    pub(super) plain: &'a PlainRequest<'a>,
    /// Requests with the same variant get the same answer, echoes aside.
    pub(super) variant: Variant,
    pub(super) shape: Shape,
    /// The same for all spellings of the key.
    pub(super) key_hash: u64,
}

impl<'a> Case<'a> {
    pub fn new(plain: &'a PlainRequest<'a>) -> Self {
        let mut case = Self {
            plain,
            variant: plain.variant(),
            shape: Shape::of(&plain.key),
            key_hash: HASHER.hash_one(Match::Loose.fold(&plain.key.text, &mut FoldBuffer::new())),
        };
        for id in case.request_ids() {
            add_line(&mut case.variant, id.name, b"");
        }
        plain
            .ignored_params
            .iter()
            .for_each(|(name, _)| add_line(&mut case.variant, "?", name.as_bytes()));
        case
    }

    pub(super) fn key_length(&self) -> usize {
        self.plain.key.raw.len()
    }

    fn headers(&self) -> impl Iterator<Item = (&'a Header<'a>, Role)> + use<'a> {
        self.plain.request.headers.iter().zip(self.plain.roles.iter().copied())
    }

    /// The request ids that a template may repeat.
    pub(super) fn request_ids(&self) -> impl Iterator<Item = &'a Header<'a>> + use<'a> {
        self.headers()
            .filter(|(header, role)| *role == Role::RequestId && is_echoable_id(header.value))
            .map(|(header, _)| header)
    }

    /// The names and values of what is neither in the variant nor repeated by a template.
    pub(super) fn incidentals(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let headers = self.headers().filter(|(header, role)| match role {
            // `no-cache` in an answer is the service's own word, not an echo.
            Role::Inert => !["cache-control", "pragma"]
                .iter()
                .any(|name| header.name.eq_ignore_ascii_case(name)),
            Role::ClientAddress | Role::Ignored => true,
            Role::RequestId => !is_echoable_id(header.value),
            Role::Variant | Role::Condition | Role::Connection | Role::BodyLength => false,
        });
        let params =
            self.plain.ignored_params.iter().map(|(name, value)| (*name, value.as_bytes()));
        headers.map(|(header, _)| (header.name, header.value)).chain(params)
    }

    /// Identifies the client, also behind another proxy.
    pub(super) fn client_hash(&self) -> u64 {
        let mut hasher = HASHER.build_hasher();
        self.plain.request.client.hash(&mut hasher);
        for (header, _) in self.headers().filter(|(_, role)| *role == Role::ClientAddress) {
            header.value.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Long enough not to turn up by chance, and in need of no escaping anywhere.
fn is_echoable_id(value: &[u8]) -> bool {
    (8..=200).contains(&value.len())
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=;".contains(byte))
}
