//! One plain request, reduced to the hashes under which evidence about it is kept.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use rapidhash::v3::{RapidSecrets, rapidhash_v3_seeded};
use smallvec::SmallVec;

use crate::key::{FoldBuffer, Match, Shape, parent_of};
use crate::route::{Feature, PlainRequest, Role, Topic, kind_of_file};

/// Hashes keys and values alike in every process that has a route's findings.
#[derive(Clone, Copy)]
pub(super) struct Seeds(RapidSecrets);

impl Seeds {
    pub fn new(seed: u64) -> Self {
        Self(RapidSecrets::seed(seed))
    }

    pub fn digest(&self, bytes: &[u8]) -> u64 {
        rapidhash_v3_seeded(bytes, &self.0)
    }
}

pub struct Case<'a> {
    pub(super) plain: &'a PlainRequest<'a>,
    pub(super) seeds: Seeds,
    pub(super) shape: Shape,
    /// The same for all spellings of the key.
    pub(super) key_hash: u64,
    /// A hash of each feature's name and value. That of a credential is 0.
    value_hashes: SmallVec<[u64; 24]>,
    /// Identifies all the values that select an answer, taken together.
    pub(super) combination: u64,
    pub(super) credentials: Option<u64>,
    /// Identifies the key's parent, if it has one.
    pub(super) parent: Option<u64>,
    /// Identifies the site, the kind of file, and the parent if that holds keys. Each may have
    /// its own permissions.
    pub(super) scope: u64,
    /// The sum of the ids of all unlisted names, any of which may be a credential's.
    pub(super) unlisted: u64,
}

impl<'a> Case<'a> {
    pub(super) fn new(
        plain: &'a PlainRequest<'a>,
        seeds: Seeds,
        holds_keys: impl Fn(&str) -> bool,
    ) -> Self {
        let (mut value_hashes, mut combination) = (SmallVec::new(), 0u64);
        let (mut site, mut unlisted) = (0u64, 0u64);
        for feature in plain.features.iter() {
            let hash = match feature.role {
                Role::Credential => 0,
                _ => combine(feature.id, seeds.digest(&feature.value)),
            };
            value_hashes.push(hash);
            match feature.role {
                Role::Negotiation => combination = combination.wrapping_add(hash),
                Role::Unknown | Role::Selector => unlisted = unlisted.wrapping_add(feature.id),
                _ => {}
            }
            if feature.topic == Topic::Site && feature.role == Role::Negotiation {
                site = site.wrapping_add(hash);
            }
        }
        let key = &*plain.key.text;
        let own_parent = plain.parent_length.map(|length| &key[..length]);
        let parents =
            || own_parent.map(|own| own.trim_end_matches('/')).into_iter().chain(parent_of(key));
        // A set knows only the parents that end before a slash.
        let is_unknown = own_parent.is_some_and(|own| !own.ends_with('/'));
        let holding = parents().find(|parent| is_unknown || holds_keys(parent));
        let digest = |parent: &str| seeds.digest(parent.as_bytes());
        Self {
            plain,
            seeds,
            shape: Shape::of(&plain.key),
            key_hash: seeds.digest(Match::Loose.fold(key, &mut FoldBuffer::new())),
            value_hashes,
            combination,
            credentials: hash_of_credentials(&plain.features),
            parent: parents().next().map(digest),
            scope: site ^ holding.map_or(0, digest) ^ kind_of_file(key),
            unlisted,
        }
    }

    pub(super) fn key_length(&self) -> usize {
        self.plain.key.raw.len()
    }

    /// Each feature that is not a credential, with the hash of its name and value.
    pub(super) fn features(&self) -> impl Iterator<Item = (&'a Feature<'a>, u64)> + Clone {
        let features = self.plain.features.iter().zip(self.value_hashes.iter().copied());
        features.filter(|(feature, _)| feature.role != Role::Credential)
    }

    pub(super) fn feature(&self, id: u64) -> Option<&'a Feature<'a>> {
        self.plain.features.iter().find(|feature| feature.id == id)
    }

    /// Identifies this very spelling of the key, as asked in this way and with these credentials.
    /// A service may hide a page from the internet alone, so that counts too.
    pub(super) fn question(&self) -> u64 {
        let is_outsider = self.plain.features.iter().any(|own| own.public_address().is_some());
        let asker = self.combination ^ self.credentials.unwrap_or(0) ^ u64::from(is_outsider);
        combine(asker, self.seeds.digest(self.plain.key.raw.as_bytes()))
    }

    /// Whether the client sent these bytes, so that the service has not made them up.
    pub(super) fn has_sent(&self, bytes: &[u8]) -> bool {
        let values = self.plain.features.iter().map(|feature| &*feature.value);
        let mut values = values.chain([self.plain.key.raw.as_bytes()]);
        bytes.len() >= 8 && values.any(|value| memchr::memmem::find(value, bytes).is_some())
    }
}

/// The key of this hash never leaves the process, and the order of the credentials is irrelevant.
pub(super) fn hash_of_credentials(features: &[Feature]) -> Option<u64> {
    static SIPHASH: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let credentials = features.iter().filter(|feature| feature.role == Role::Credential);
    credentials
        .map(|feature| SIPHASH.hash_one((feature.id, &*feature.value)))
        .reduce(u64::wrapping_add)
}

/// Makes one hash of two numbers. Saved evidence depends on it, so it must not change.
pub(super) fn combine(first: u64, second: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (first.wrapping_mul(ODD).rotate_left(29) ^ second).wrapping_mul(ODD);
    mixed ^ mixed >> 32
}
