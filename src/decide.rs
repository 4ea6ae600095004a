//! The decision: facts in, a verdict and its reason out. No I/O, no clock.

use crate::absent::{Standing, Template};
use crate::clock::Moment;
use crate::keyset::{Lookup, Proof};
use crate::route::{Kind, Oddity};

/// What is known about one request.
#[derive(Clone, Copy, Debug)]
pub enum Facts<'a> {
    Paused,
    NoSet,
    Odd(Oddity<'a>),
    /// A plain request. Its standing is only looked up for a confirmed miss.
    Plain {
        key: &'a str,
        arrived: Moment,
        lookup: Lookup,
        standing: Option<Standing<'a>>,
        is_observing: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    Absent(&'a Template, Proof),
    Forward(Reason),
}

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $variant:ident = $label:literal,)+) => {
        /// Why a request was answered or forwarded.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub enum Reason {
            $($(#[doc = $doc])+ #[serde(rename = $label)] $variant,)+
        }

        impl Reason {
            /// In the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($($doc),+).trim_start(),)+
                }
            }

            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)+
                }
            }
        }
    };
}

reasons! {
    /// The key does not exist.
    Missing = "missing",
    /// The cache has the response.
    CacheHit = "cache_hit",
    /// The request is for a published filter or its script.
    Published = "published",
    /// The route only caches, and has no response for this request.
    NoSet = "no_set",
    /// An operator has paused the route.
    Paused = "paused",
    /// The filter may contain the key.
    Maybe = "maybe",
    /// No route matches.
    NoRoute = "no_route",
    /// The method is not that of the route's lookups.
    Method = "method",
    /// The service might read the key's spelling differently.
    OddKey = "odd_key",
    /// The key is listed, or the service has found it although the set lacks it.
    Excepted = "excepted",
    /// A header might change the answer.
    UnknownHeader = "unknown_header",
    /// A query parameter might change the answer.
    UnknownParam = "unknown_param",
    /// The request has a credential without a lease.
    Credential = "credential",
    /// The first scan has not finished.
    NoFilter = "no_filter",
    /// The filter may be behind its source.
    Stale = "stale",
    /// The source takes longer to confirm a miss than the service takes to answer it.
    SlowSource = "slow_source",
    /// A write through the proxy may create the key.
    OpenWrite = "open_write",
    /// The service's answer to such a request is not confirmed yet.
    Learning = "learning",
    /// The service recently refused this client.
    RefusedClient = "refused_client",
    /// An audit found a key that the filter lacked.
    Suspended = "suspended",
    /// The key is made of common words, so the service is asked first.
    AskFirst = "ask_first",
    /// The key was denied before, so the service is asked this time.
    Retry = "retry",
    /// The request checks our answer against the service's.
    Audit = "audit",
    /// The request would have been answered, but the route only observes, or is on trial.
    Observe = "observe",
    /// A write was refused, because it could not be recorded.
    Unrecorded = "unrecorded",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Absent,
    Cached,
    Forwarded,
    Refused,
}

impl Outcome {
    /// In the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Absent, Self::Cached, Self::Forwarded, Self::Refused];

    pub fn label(self) -> &'static str {
        ["absent", "cached", "forwarded", "refused"][self as usize]
    }
}

impl Reason {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Missing => Outcome::Absent,
            Self::CacheHit | Self::Published => Outcome::Cached,
            Self::Unrecorded => Outcome::Refused,
            _ => Outcome::Forwarded,
        }
    }

    /// What would let a miss be answered that is forwarded for this reason.
    pub fn fix(self) -> &'static str {
        match self {
            Self::Paused => "resume the route",
            Self::Maybe => {
                "resize the filter if it is overfull, or leave hidden keys out of the set"
            }
            Self::OddKey => {
                "set key_pattern to what the keys look like, or a tighter match if the service reads no ids"
            }
            Self::UnknownHeader | Self::UnknownParam => {
                "none is safe, as it may turn the request into another one"
            }
            Self::NoFilter | Self::Stale | Self::OpenWrite => {
                "follow the advice in the set's status"
            }
            Self::SlowSource => "run bloomgate nearer to the database, or set max_staleness",
            Self::Suspended => "add the place where the found keys are stored to the set's source",
            Self::AskFirst => {
                "set ask_first: false if the set holds every key that the service finds"
            }
            Self::Observe => "set mode: enforce, or wait for the trial to end",
            _ => "none is needed",
        }
    }

    /// Whether the cache may answer a request that is otherwise forwarded for this reason.
    pub fn allows_cache(self, is_observing: bool) -> bool {
        matches!(self, Self::Maybe | Self::NoSet | Self::NoFilter) && !is_observing
    }

    /// Whether a lookup is forwarded although its key may well be missing.
    pub fn is_obstacle(self) -> bool {
        self.outcome() == Outcome::Forwarded
            && !matches!(self, Self::Maybe | Self::Method | Self::NoSet)
    }

    /// Whether requests are counted under a route for this reason.
    pub fn is_routed(self) -> bool {
        !matches!(self, Self::NoRoute | Self::Unrecorded | Self::Published)
    }
}

impl Decision<'_> {
    pub fn reason(self) -> Reason {
        match self {
            Self::Absent(..) => Reason::Missing,
            Self::Forward(reason) => reason,
        }
    }
}

pub fn decide(facts: Facts) -> Decision {
    Decision::Forward(match facts {
        Facts::Paused => Reason::Paused,
        Facts::NoSet => Reason::NoSet,
        Facts::Odd(Oddity::Method) => Reason::Method,
        Facts::Odd(Oddity::Key) => Reason::OddKey,
        Facts::Odd(Oddity::Excepted) => Reason::Excepted,
        Facts::Odd(Oddity::Feature(feature)) => reason_for_unlisted(feature.kind),
        Facts::Plain { key, arrived, lookup, standing, is_observing } => {
            match (lookup, standing, is_observing) {
                (Lookup::NoFilter, ..) => Reason::NoFilter,
                (Lookup::Ambiguous, ..) => Reason::OddKey,
                (Lookup::Maybe | Lookup::MaybeOtherKey, ..) => Reason::Maybe,
                (Lookup::Stale, ..) => Reason::Stale,
                (Lookup::SlowSource, ..) => Reason::SlowSource,
                (Lookup::OpenWrite, ..) => Reason::OpenWrite,
                (Lookup::Missing(proof), ..) if !proof.is_about(key, arrived) => Reason::Stale,
                (_, None | Some(Standing::Learning), _) => Reason::Learning,
                (_, Some(Standing::Exception), _) => Reason::Excepted,
                (_, Some(Standing::Suspended), _) => Reason::Suspended,
                (_, Some(Standing::RefusedClient), _) => Reason::RefusedClient,
                (_, Some(Standing::Unlisted(kind)), _) => reason_for_unlisted(kind),
                (_, Some(Standing::Credential), _) => Reason::Credential,
                (_, Some(Standing::Word), _) => Reason::AskFirst,
                (_, Some(Standing::Retry), _) => Reason::Retry,
                (_, Some(Standing::AuditDue), _) => Reason::Audit,
                (_, Some(Standing::Ready(_)), true) => Reason::Observe,
                (Lookup::Missing(proof), Some(Standing::Ready(template)), false) => {
                    return Decision::Absent(template, proof);
                }
            }
        }
    })
}

fn reason_for_unlisted(kind: Kind) -> Reason {
    if kind == Kind::Param { Reason::UnknownParam } else { Reason::UnknownHeader }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_combination_of_facts_is_answered() {
        let template = Template::written(http::StatusCode::NOT_FOUND, &[], b"");
        let arrived = Moment::now();
        let lookups = [
            Lookup::NoFilter,
            Lookup::Ambiguous,
            Lookup::Maybe,
            Lookup::MaybeOtherKey,
            Lookup::Stale,
            Lookup::SlowSource,
            Lookup::OpenWrite,
            Lookup::Missing(Proof::assumed("ann", arrived)),
            Lookup::Missing(Proof::assumed("bob", arrived)),
            Lookup::Missing(Proof::assumed("ann", Moment::NEVER)),
        ];
        let standings = [
            Standing::Ready(&template),
            Standing::AuditDue,
            Standing::Word,
            Standing::Retry,
            Standing::Learning,
            Standing::Unlisted(Kind::Header),
            Standing::Credential,
            Standing::Exception,
            Standing::RefusedClient,
            Standing::Suspended,
        ];
        let mut answered = Vec::new();
        for lookup in lookups {
            for standing in standings.map(Some).into_iter().chain([None]) {
                for is_observing in [false, true] {
                    if let Decision::Absent(..) =
                        decide(Facts::Plain { key: "ann", arrived, lookup, standing, is_observing })
                    {
                        answered.push((lookup, standing, is_observing));
                    }
                }
            }
        }
        assert!(matches!(answered[..], [(Lookup::Missing(_), Some(Standing::Ready(_)), false)]));
    }
}
