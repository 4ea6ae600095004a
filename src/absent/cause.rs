//! Why a miss could not be answered from what has been learned, and what would change that.

use super::Case;
use super::evidence::Gap;
use crate::route::{Feature, Kind, Role};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The service has yet to give an answer for such a key or such a value.
    Learning,
    /// A listed feature whose values are confirmed one by one.
    Values(Kind, String),
    /// An unlisted header or parameter.
    Unlisted(Kind, String),
    /// A credential that has no lease at the moment.
    NoLease(Kind, String),
    /// A credential whose answer no anonymous request has had.
    Private(Kind, String),
    /// The service answered a miss with a status that does not mean absent.
    Status(u16),
    /// The service's answer cannot be repeated, for this reason.
    Unrepeatable(&'static str),
}

impl Cause {
    pub(super) fn of_gaps(case: &Case, gaps: &[Gap]) -> Vec<Self> {
        let named = |cause: fn(Kind, String) -> Self, feature: &Feature| {
            cause(feature.kind, feature.shown_name())
        };
        let credentials =
            || case.plain.features.iter().filter(|feature| feature.role == Role::Credential);
        let mut causes = Vec::new();
        for gap in gaps {
            match gap {
                Gap::Value(feature, _)
                    if matches!(feature.role, Role::Unknown | Role::Selector) =>
                {
                    causes.push(named(Self::Unlisted, feature))
                }
                Gap::Value(feature, _) => causes.push(named(Self::Values, feature)),
                Gap::Lease => {
                    causes.extend(credentials().map(|feature| named(Self::NoLease, feature)))
                }
                Gap::Anonymous if case.credentials.is_some() => {
                    causes.extend(credentials().map(|feature| named(Self::Private, feature)))
                }
                _ if causes.contains(&Self::Learning) => {}
                _ => causes.push(Self::Learning),
            }
        }
        causes
    }

    /// The header, cookie or parameter, as a client named it.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Values(_, name)
            | Self::Unlisted(_, name)
            | Self::NoLease(_, name)
            | Self::Private(_, name) => Some(name),
            _ => None,
        }
    }

    pub fn description(&self) -> String {
        let noun = |kind: &Kind| ["header", "cookie", "parameter"][*kind as usize];
        match self {
            Self::Learning => "the answer to such a request is not confirmed yet".into(),
            Self::Values(kind, _) => {
                format!("a {} has values that the answer was not seen with", noun(kind))
            }
            Self::Unlisted(kind, _) => {
                format!("an unlisted {} might change the answer", noun(kind))
            }
            Self::NoLease(kind, _) => format!(
                "a {} counts as a credential, and its value is new or its lease has ended",
                noun(kind)
            ),
            Self::Private(kind, _) => format!(
                "a {} counts as a credential, and no anonymous request has had the same answer",
                noun(kind)
            ),
            Self::Status(status) => {
                format!("the service answered a miss with {status}, which is not in absent_status")
            }
            Self::Unrepeatable(reason) => (*reason).into(),
        }
    }

    pub fn fix(&self) -> String {
        let setting =
            |kind: &Kind| ["ignore_headers", "ignore_cookies", "ignore_params"][*kind as usize];
        match self {
            Self::Learning => "wait for more misses".into(),
            Self::Values(_, name) if name.starts_with('(') => "wait for more misses".into(),
            Self::Values(kind, _) => format!("wait, or list it under {} if the service only names it in Vary or negotiates nothing by it", setting(kind)),
            Self::Unlisted(kind, _) => format!("if it never changes the absent answer, list it under {}", setting(kind)),
            Self::NoLease(kind, _) => format!("raise trust_credentials_for, or list it under {} if it identifies nobody", setting(kind)),
            Self::Private(kind, _) => format!("on a public route, send one miss without it; on a private one, set trust_credentials_for to how long a revoked credential may go on testing names, or list it under {} if it identifies nobody", setting(kind)),
            Self::Status(401 | 403) => "none is needed: the service must refuse these requests itself".into(),
            Self::Status(status) => format!("if {status} means absent, add it to absent_status"),
            Self::Unrepeatable(_) => "save a page for missing keys, and name it with absent: { status: 404, body_file: FILE }".into(),
        }
    }
}
