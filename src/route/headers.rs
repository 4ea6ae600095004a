//! The request headers that we know, and what each means for an absent answer.

use foldhash::HashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Does not change the answer, unless the service names it in `Vary`.
    Inert,
    /// Inert, and tells who the client behind another proxy is.
    ClientAddress,
    /// Inert, but the service may repeat it.
    RequestId,
    /// Does not change the answer, on the operator's word, whatever `Vary` says.
    Ignored,
    /// Each value has an answer of its own.
    Variant,
    /// Asks for a 304 if the client has the response.
    Condition,
    Connection,
    BodyLength,
}

const BUILT_IN: [(Role, &str); 7] = [
    (Role::Condition, "if-none-match if-modified-since"),
    (Role::Connection, "connection"),
    (Role::BodyLength, "content-length"),
    (
        Role::Variant,
        "host accept accept-charset accept-encoding accept-language origin content-type \
         x-requested-with x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-prefix \
         x-forwarded-scheme x-forwarded-ssl x-scheme cf-visitor cloudfront-forwarded-proto",
    ),
    (
        Role::ClientAddress,
        "forwarded x-forwarded-for x-original-forwarded-for x-real-ip x-client-ip true-client-ip \
         cf-connecting-ip cf-connecting-ipv6 fastly-client-ip fly-client-ip x-azure-clientip \
         x-envoy-external-address",
    ),
    (
        Role::RequestId,
        "x-request-id request-id x-correlation-id correlation-id x-trace-id traceparent \
         x-amzn-trace-id x-amz-cf-id x-cloud-trace-context x-b3-traceid b3 uber-trace-id cf-ray \
         fly-request-id x-azure-ref x-vercel-id",
    ),
    (
        Role::Inert,
        "user-agent referer from dnt sec-gpc priority pragma cache-control te keep-alive \
         upgrade-insecure-requests save-data purpose sec-purpose sec-fetch-dest sec-fetch-mode \
         sec-fetch-site sec-fetch-user sec-fetch-storage-access sec-ch-ua sec-ch-ua-mobile \
         sec-ch-ua-platform sec-ch-ua-platform-version sec-ch-ua-arch sec-ch-ua-bitness \
         sec-ch-ua-model sec-ch-ua-full-version sec-ch-ua-full-version-list via cdn-loop \
         cf-ipcountry x-forwarded-server x-request-start x-queue-start x-varnish x-timer \
         fastly-ff fly-region x-envoy-expected-rq-timeout-ms x-envoy-attempt-count tracestate \
         baggage sentry-trace newrelic x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags \
         x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-origin \
         x-datadog-tags postman-token",
    ),
];

/// Headers that say where a request ends or what the connection becomes.
const FRAMING: [&str; 6] =
    ["host", "connection", "content-length", "transfer-encoding", "upgrade", "expect"];

/// Roles by lower-case header name.
#[derive(Clone, Debug)]
pub struct HeaderRules(HashMap<Box<[u8]>, Role>);

impl Default for HeaderRules {
    fn default() -> Self {
        let roles = BUILT_IN.iter().flat_map(|(role, names)| {
            names.split_whitespace().map(|name| (name.as_bytes().into(), *role))
        });
        Self(roles.collect())
    }
}

impl HeaderRules {
    pub fn assign(&mut self, name: &str, role: Role) -> Result<(), String> {
        let name = http::HeaderName::try_from(name)
            .map_err(|_| format!("{name:?} is not a header name"))?;
        if FRAMING.contains(&name.as_str()) {
            return Err(format!("{name} is part of HTTP's framing; remove it from the list"));
        }
        self.0.insert(name.as_str().as_bytes().into(), role);
        Ok(())
    }

    pub fn role(&self, name: &str) -> Option<Role> {
        let mut lower = SmallVec::<[u8; 64]>::from_slice(name.as_bytes());
        lower.make_ascii_lowercase();
        self.0.get(lower.as_slice()).copied()
    }

    pub(super) fn may_start_to_vary(&self, name: &str) -> bool {
        const MAX_KNOWN_HEADERS: usize = 512;
        match self.role(name) {
            Some(role) => matches!(role, Role::Inert | Role::ClientAddress | Role::RequestId),
            None => {
                let name = name.to_ascii_lowercase();
                self.0.len() < MAX_KNOWN_HEADERS
                    && !is_credential(&name)
                    && !FRAMING.contains(&name.as_str())
            }
        }
    }

    pub(super) fn varying_on(&self, names: &[&str]) -> Self {
        let mut rules = self.clone();
        let lower = names.iter().map(|name| name.to_ascii_lowercase().into_bytes().into());
        rules.0.extend(lower.map(|name| (name, Role::Variant)));
        rules
    }
}

/// Whether a lower-case header name looks as if its value identified a user.
///
/// A credential can be revoked at any moment, so no answer learned for it stays good.
fn is_credential(name: &str) -> bool {
    ["auth", "cookie", "token", "key", "secret", "session", "signature", "user", "password"]
        .iter()
        .any(|word| name.contains(word))
}
