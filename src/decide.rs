//! The decision: facts in, a verdict and its reason out. No I/O, no clock.

use crate::absent::{Standing, Template};
use crate::keyset::{Lookup, Proof};
use crate::route::{Mode, Oddity};

/// What is known about one request.
#[derive(Clone, Copy, Debug)]
pub enum Facts<'a> {
    Paused,
    NoSet,
    /// A confirmed miss, but the request asks for a 304.
    Conditional,
    Odd(Oddity<'a>),
    /// A plain request. Its standing is only looked up for a confirmed miss.
    Plain {
        lookup: Lookup,
        standing: Option<Standing<'a>>,
        mode: Mode,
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
    /// The key is listed, reserved, or once surprised an audit.
    Excepted = "excepted",
    /// A header might change the answer.
    UnknownHeader = "unknown_header",
    /// A query parameter might change the answer.
    UnknownParam = "unknown_param",
    /// The first scan has not finished.
    NoFilter = "no_filter",
    /// The filter may be behind its source.
    Stale = "stale",
    /// A write through the proxy may create the key.
    OpenWrite = "open_write",
    /// The service's answer to such a request is not confirmed yet.
    Learning = "learning",
    /// The service recently refused this client.
    RefusedClient = "refused_client",
    /// An audit found a key that the filter lacked.
    Suspended = "suspended",
    /// The request checks our answer against the service's.
    Audit = "audit",
    /// The request would have been answered, but the route only observes.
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
        Facts::Conditional => Reason::UnknownHeader,
        Facts::Odd(Oddity::Method) => Reason::Method,
        Facts::Odd(Oddity::Key) => Reason::OddKey,
        Facts::Odd(Oddity::Excepted) => Reason::Excepted,
        Facts::Odd(Oddity::Header(_)) => Reason::UnknownHeader,
        Facts::Odd(Oddity::Param(_)) => Reason::UnknownParam,
        Facts::Plain { lookup, standing, mode } => match (lookup, standing, mode) {
            (Lookup::NoFilter, ..) => Reason::NoFilter,
            (Lookup::Ambiguous, ..) => Reason::OddKey,
            (Lookup::Maybe, ..) => Reason::Maybe,
            (Lookup::Stale, ..) => Reason::Stale,
            (Lookup::OpenWrite, ..) => Reason::OpenWrite,
            (_, None | Some(Standing::Learning), _) => Reason::Learning,
            (_, Some(Standing::Exception), _) => Reason::Excepted,
            (_, Some(Standing::Suspended), _) => Reason::Suspended,
            (_, Some(Standing::RefusedClient), _) => Reason::RefusedClient,
            (_, Some(Standing::AuditDue), _) => Reason::Audit,
            (_, Some(Standing::Ready(_)), Mode::Observe) => Reason::Observe,
            (Lookup::Missing(proof), Some(Standing::Ready(template)), Mode::Enforce) => {
                return Decision::Absent(template, proof);
            }
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_combination_of_facts_is_answered() {
        let template = Template::written(http::StatusCode::NOT_FOUND, &[], "");
        let lookups = [
            Lookup::NoFilter,
            Lookup::Ambiguous,
            Lookup::Maybe,
            Lookup::Stale,
            Lookup::OpenWrite,
            Lookup::Missing(Proof::assumed()),
        ];
        let standings = [
            Standing::Ready(&template),
            Standing::AuditDue,
            Standing::Learning,
            Standing::Exception,
            Standing::RefusedClient,
            Standing::Suspended,
        ];
        let mut answered = Vec::new();
        for lookup in lookups {
            for standing in standings.map(Some).into_iter().chain([None]) {
                for mode in [Mode::Enforce, Mode::Observe] {
                    if let Decision::Absent(..) = decide(Facts::Plain { lookup, standing, mode }) {
                        answered.push((lookup, standing, mode));
                    }
                }
            }
        }
        assert!(matches!(
            answered[..],
            [(Lookup::Missing(_), Some(Standing::Ready(_)), Mode::Enforce)]
        ));
    }
}
