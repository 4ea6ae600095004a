//! For which requests the service has been seen to give one answer.
//!
//! Evidence is a set of *claims*, each a hash: that the answer came with one value of a feature,
//! for one set of credentials, and so on. An answer covers a request if no claim that the request
//! needs is missing. So learning costs the sum of the values that occur, not their product.
//!
//! A feature starts *pinned* to the values that it was seen with, and some can be *freed*. When
//! the service surprises us, all of that request's claims are doubted. Other requests soon restore
//! the innocent ones, and the value that made the difference stays pinned.

use std::ops::ControlFlow;
use std::time::Duration;

use foldhash::HashMap;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::case::combine;
use super::language::Languages;
use super::{Case, thin_out};
use crate::clock::Moment;
use crate::route::{Feature, Role};

const MAX_CLAIMS: usize = 28_000;
const MAX_NAMES: usize = 400;
const PUBLIC_LEASE: Duration = Duration::from_secs(10);
/// An unlisted name may be a credential, or select something that is yet to be created.
const UNLISTED_VALUE_LASTS: Duration = Duration::from_secs(60);
const VALUES_TO_FREE_INERT: u32 = 2;
const VALUES_TO_FREE_UNKNOWN: u32 = 16;
/// This many values with another answer outweigh one with this. Mixed instances stay below it.
const CONTRARY_PER_VALUE: u32 = 3;
const MIN_SHARED_BYTES: usize = 2;
const MAX_COMPARED_BYTES: usize = 2048;
const DOUBTED: Moment = Moment::NEVER;

/// What keeps an answer from covering a request.
#[derive(Clone, Copy, Debug)]
pub(super) enum Gap<'a> {
    /// The answer was not seen with this value, whose claim is the second field.
    Value(&'a Feature<'a>, u64),
    /// The answer was only seen with a feature that the request lacks.
    Absence,
    /// No anonymous request got the answer under this parent.
    Anonymous,
    Lease,
    /// The answer was not seen with such a key, or with such marks in what it repeats.
    Key,
    /// The request's combination of values, its parent or its key's length has had another answer.
    Surprise,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Evidence {
    /// Until when each claim holds.
    #[serde(with = "lasting")]
    claims: HashMap<u64, Moment>,
    /// For each name that can be freed: how many of its values got this answer, and another.
    tallies: HashMap<u64, Tally>,
    /// The features that every request so far had. It is `None` before the first.
    required: Option<Vec<Required>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    values: u32,
    contrary: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Required {
    id: u64,
    /// The pieces that all its values had in common. The answer may have been made from them, so
    /// it is only for requests that have them too. They may be secret, so they are not saved.
    #[serde(skip)]
    shared: Option<Vec<Vec<u8>>>,
}

fn may_be_freed(role: Role) -> bool {
    matches!(role, Role::Inert | Role::Ignored | Role::Condition | Role::Unknown)
}

/// That such a client was let in, with these unlisted names.
fn access_claim(case: &Case, credentials: Option<u64>, unlisted: u64) -> u64 {
    combine(case.scope.wrapping_add(unlisted), credentials.unwrap_or(1))
}

/// These hold unless they are doubted.
fn assumed_claims(case: &Case) -> impl Iterator<Item = u64> {
    [length_claim(case), case.combination].into_iter().chain(case.parent)
}

fn length_claim(case: &Case) -> u64 {
    combine(5, case.key_length() as u64)
}

impl Evidence {
    pub fn size_bytes(&self) -> usize {
        let shared = self.required.iter().flatten().flat_map(|required| &required.shared).flatten();
        (self.claims.capacity() + self.tallies.capacity()) * 20
            + shared.map(Vec::len).sum::<usize>()
    }

    pub fn holds_after(&self, claim: u64, moment: Moment) -> bool {
        self.claims.get(&claim).is_some_and(|until| *until > moment)
    }

    pub fn grant(&mut self, claim: u64, until: Moment) -> Option<Moment> {
        thin_out(&mut self.claims, MAX_CLAIMS);
        self.claims.insert(claim, until)
    }

    /// Passes each gap, apart from those in the key, until `found` breaks.
    pub fn gaps<'a>(
        &self,
        case: &Case<'a>,
        trust: Option<Duration>,
        now: Moment,
        found: &mut impl FnMut(Gap<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let has_access = |credentials, unlisted| {
            let holds = |unlisted| self.holds_after(access_claim(case, credentials, unlisted), now);
            holds(0) || unlisted != 0 && holds(unlisted)
        };
        let trusted = case.credentials.filter(|_| trust.is_some());
        if trusted.is_none() && !has_access(None, case.unlisted) {
            found(Gap::Anonymous)?;
        } else if case.credentials.is_some() && !has_access(case.credentials, case.unlisted) {
            found(Gap::Lease)?;
        }
        for (feature, claim) in case.features() {
            let is_covered = match self.claims.get(&claim) {
                Some(until) if *until > now => true,
                Some(&DOUBTED) => false,
                _ if feature.role == Role::Unknown
                    && !has_access(trusted, case.unlisted.wrapping_sub(feature.id)) =>
                {
                    false
                }
                _ => self.is_free(case, feature, now),
            };
            if !is_covered {
                found(Gap::Value(feature, claim))?;
            }
        }
        // Clients of one kind send their headers in one order, which spares the search.
        let mut ids = case.features().map(|(feature, _)| feature.id);
        let is_missing =
            |own: &Required| ids.next() != Some(own.id) && case.feature(own.id).is_none();
        if self.required.iter().flatten().any(is_missing) {
            found(Gap::Absence)?;
        }
        if assumed_claims(case).any(|claim| self.claims.get(&claim) == Some(&DOUBTED)) {
            found(Gap::Surprise)?;
        }
        ControlFlow::Continue(())
    }

    /// Whether the answer holds for a value that it was not seen with.
    fn is_free(&self, case: &Case, feature: &Feature, now: Moment) -> bool {
        let required = self.required.iter().flatten().find(|required| required.id == feature.id);
        let needed = match (feature.role, required) {
            (Role::Negotiation, _) if feature.is_header("accept-language") => {
                return Languages::of(case, &feature.value).is_some_and(|languages| {
                    languages.are_covered(required.is_none(), |claim| self.holds_after(claim, now))
                });
            }
            (Role::Unknown, None) => VALUES_TO_FREE_UNKNOWN,
            // To be absent is one more value, unlike all others.
            (Role::Inert | Role::Ignored | Role::Condition, _) => {
                VALUES_TO_FREE_INERT - u32::from(required.is_none())
            }
            _ => return false,
        };
        let Tally { values, contrary } = self.tallies.get(&feature.id).copied().unwrap_or_default();
        values >= needed + contrary / CONTRARY_PER_VALUE
            && required.is_none_or(|required| required.is_shared_by(&feature.value))
    }

    /// The service gave this answer to a request that arrived at `now`.
    pub fn agree(&mut self, case: &Case, trust: Option<Duration>, now: Moment) {
        let lease = case.credentials.map(|_| now + trust.unwrap_or(PUBLIC_LEASE));
        let access = access_claim(case, case.credentials, case.unlisted);
        self.grant(access, lease.unwrap_or(Moment::FOREVER));
        assumed_claims(case).for_each(|claim| _ = self.grant(claim, Moment::FOREVER));
        for (feature, claim) in case.features() {
            let until = match feature.role {
                Role::Unknown | Role::Selector => now + UNLISTED_VALUE_LASTS,
                _ => Moment::FOREVER,
            };
            if self.grant(claim, until).is_none_or(|earlier| earlier == DOUBTED)
                && may_be_freed(feature.role)
            {
                let tally = self.tally(feature);
                tally.values = tally.values.saturating_add(1);
            }
            if feature.is_header("accept-language") {
                for claim in Languages::of(case, &feature.value).iter().flat_map(Languages::shown) {
                    self.grant(claim, Moment::FOREVER);
                }
            }
        }
        let first = || {
            case.features().map(|(feature, _)| Required { id: feature.id, shared: None }).collect()
        };
        self.required.get_or_insert_with(first).retain_mut(|required| {
            let feature = case.feature(required.id);
            feature
                .filter(|feature| may_be_freed(feature.role))
                .inspect(|feature| required.narrow(&feature.value));
            feature.is_some()
        });
    }

    /// The service gave another answer, although there was no gap.
    pub fn doubt_all(&mut self, case: &Case) {
        self.claims.remove(&case.question());
        self.withdraw_access(case);
        assumed_claims(case).for_each(|claim| _ = self.grant(claim, DOUBTED));
        case.features().for_each(|(feature, claim)| self.doubt_value(feature, claim));
    }

    /// The service gave another answer, which these gaps may explain. Keeps them from closing
    /// unseen, as they would when their features are freed.
    pub fn doubt_gaps(&mut self, case: &Case, gaps: &[Gap]) {
        let is_freeable =
            |gap: &Gap| matches!(gap, Gap::Value(feature, _) if may_be_freed(feature.role));
        if gaps.iter().all(is_freeable) {
            for gap in gaps {
                if let Gap::Value(feature, claim) = gap {
                    self.doubt_value(feature, *claim);
                }
            }
        } else {
            let claim =
                if matches!(gaps, [Gap::Key]) { length_claim(case) } else { case.combination };
            if !self.claims.contains_key(&claim) {
                self.grant(claim, DOUBTED);
            }
        }
    }

    pub fn withdraw_access(&mut self, case: &Case) {
        for unlisted in [0, case.unlisted] {
            self.claims.remove(&access_claim(case, case.credentials, unlisted));
        }
    }

    fn doubt_value(&mut self, feature: &Feature, claim: u64) {
        if self.grant(claim, DOUBTED).is_none() && may_be_freed(feature.role) {
            let tally = self.tally(feature);
            tally.contrary = tally.contrary.saturating_add(1);
        }
    }

    fn tally(&mut self, feature: &Feature) -> &mut Tally {
        thin_out(&mut self.tallies, MAX_NAMES);
        self.tallies.entry(feature.id).or_default()
    }
}

impl Required {
    fn is_shared_by(&self, value: &[u8]) -> bool {
        self.shared.as_ref().is_some_and(|pieces| {
            pieces.is_empty() || {
                let value = plain_spelling(value);
                pieces.iter().all(|piece| memmem::find(&value, piece).is_some())
            }
        })
    }

    /// Keeps of each piece the stretches that this value has too.
    fn narrow(&mut self, value: &[u8]) {
        let value = plain_spelling(value).into_vec();
        let Some(pieces) = &mut self.shared else {
            self.shared = Some(vec![value]);
            return;
        };
        if value.len() > MAX_COMPARED_BYTES {
            return;
        }
        // This value has all that the values share, so it can stand for one that is too long.
        if pieces.iter().any(|piece| piece.len() > MAX_COMPARED_BYTES) {
            *pieces = vec![value];
            return;
        }
        for piece in std::mem::take(pieces) {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let is_shared = |length: &usize| memmem::find(&value, &rest[..*length]).is_some();
                let length = (MIN_SHARED_BYTES..=rest.len()).take_while(is_shared).last();
                pieces.extend(length.map(|length| rest[..length].to_vec()));
                rest = &rest[length.unwrap_or(1)..];
            }
        }
    }
}

/// Two spellings of one value must not pass for unlike values.
fn plain_spelling(value: &[u8]) -> SmallVec<[u8; 256]> {
    percent_encoding::percent_decode(value).map(|byte| byte.to_ascii_lowercase()).collect()
}

/// Saves the claims that never expire, each with whether it holds.
mod lasting {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(
        claims: &HashMap<u64, Moment>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        let lasting =
            claims.iter().filter(|(_, until)| matches!(**until, DOUBTED | Moment::FOREVER));
        out.collect_seq(lasting.map(|(claim, until)| (claim, *until != DOUBTED)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<HashMap<u64, Moment>, D::Error> {
        let claims = Vec::<(u64, bool)>::deserialize(input)?.into_iter();
        Ok(claims
            .map(|(claim, holds)| (claim, if holds { Moment::FOREVER } else { DOUBTED }))
            .collect())
    }
}
