//! The admin listener: metrics, health, status, the status page, questions and actions.

mod actions;
mod metrics;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use subtle::ConstantTimeEq;

use crate::clock::Moment;
use crate::gate::{Explanation, Question, Status};
use crate::keyset::{KeySet, Lookup};
use crate::proxy::{Address, Proxy, ProxyStatus};

const MAX_KEYS_PER_QUERY: usize = 10_000;

type Refusal = (StatusCode, &'static str);

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    gate: Status,
    #[serde(flatten)]
    proxy: ProxyStatus,
}

#[derive(Clone)]
struct Admin {
    proxy: Arc<Proxy>,
    /// Whether only this machine can connect.
    is_local: bool,
}

impl Admin {
    fn report(&self) -> Report {
        Report { gate: self.proxy.site().gate.status(), proxy: self.proxy.status() }
    }

    fn set(&self, name: &str) -> Result<Arc<KeySet>, Refusal> {
        self.proxy
            .site()
            .gate
            .set(name)
            .cloned()
            .ok_or((StatusCode::NOT_FOUND, "there is no such set"))
    }

    fn require_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let site = self.proxy.site();
        let token = site
            .admin_token
            .as_ref()
            .ok_or((StatusCode::FORBIDDEN, "set admin_token in the config to allow this"))?;
        let sent =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let is_right = sent.is_some_and(|sent| sent.ct_eq(token.as_bytes()).into());
        is_right.then_some(()).ok_or((
            StatusCode::UNAUTHORIZED,
            "send the admin token as Authorization: Bearer TOKEN",
        ))
    }

    fn require_local_or_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if self.is_local {
            self.refuse_other_sites(headers, true)
        } else {
            self.require_token(headers)
        }
    }

    /// Another site's page can make a browser call us, and read the answer if its name resolves to
    /// our address. So without the token, only an address or `localhost`, and our own origin will do.
    fn refuse_other_sites(&self, headers: &HeaderMap, checks_name: bool) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(HOST.as_str()).unwrap_or_default();
        let name = host
            .parse::<http::uri::Authority>()
            .map(|authority| authority.host().trim_matches(['[', ']']).to_owned())
            .unwrap_or_default();
        let is_local_name = name == "localhost" || name.parse::<std::net::IpAddr>().is_ok();
        let is_own_page = text("sec-fetch-site")
            .is_none_or(|site| matches!(site, "same-origin" | "none"))
            && text(ORIGIN.as_str())
                .is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        if (is_local_name || !checks_name) && is_own_page {
            Ok(())
        } else {
            self.require_token(headers)
        }
    }
}

pub fn router(proxy: Arc<Proxy>, address: &Address) -> Router {
    let file = |content_type, text: &'static str| {
        get((
            [
                (CONTENT_TYPE, content_type),
                (CONTENT_SECURITY_POLICY, "default-src 'self'; frame-ancestors 'none'"),
            ],
            text,
        ))
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../../web/status.html")))
        .route(
            "/status.js",
            file("text/javascript; charset=utf-8", include_str!("../../web/status.js")),
        )
        .route("/status.css", file("text/css; charset=utf-8", include_str!("../../web/status.css")))
        .route("/metrics", get(serve_metrics))
        .route("/status", get(status))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/explain", get(explain))
        .route("/sets/{name}/query", post(query))
        .route("/sets/{name}/{action}", post(actions::on_set))
        .route("/routes/{name}/{action}", post(actions::on_route))
        .with_state(Admin {
            proxy,
            is_local: !matches!(address, Address::Tcp(address) if !address.ip().is_loopback()),
        })
}

/// Scrapers may use any name for a listener that is not local. The metrics hold nothing of clients'.
async fn serve_metrics(
    State(admin): State<Admin>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    admin.refuse_other_sites(&headers, admin.is_local)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render(&admin.report())))
}

async fn status(State(admin): State<Admin>, headers: HeaderMap) -> Result<Json<Report>, Refusal> {
    admin.refuse_other_sites(&headers, true)?;
    let mut report = admin.report();
    if admin.require_local_or_token(&headers).is_err() {
        report.gate.hide_keys();
    }
    Ok(Json(report))
}

/// Forwarding needs no filter, so the proxy is ready for as long as it accepts connections.
async fn readiness(State(admin): State<Admin>) -> impl IntoResponse {
    match admin.proxy.is_draining() {
        false => (StatusCode::OK, "ok\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}

async fn explain(
    State(admin): State<Admin>,
    Query(question): Query<Question>,
    headers: HeaderMap,
) -> Result<Json<Explanation>, Refusal> {
    admin.require_local_or_token(&headers)?;
    admin
        .proxy
        .site()
        .gate
        .explain(&question)
        .await
        .map(Json)
        .map_err(|fault| (StatusCode::BAD_REQUEST, fault))
}

/// Takes a JSON array of keys, and gives one of `no`, `maybe` and `unknown` for each.
async fn query(
    State(admin): State<Admin>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: bytes::Bytes,
) -> Result<Json<Vec<&'static str>>, Refusal> {
    admin.require_local_or_token(&headers)?;
    let keys: Vec<String> = serde_json::from_slice(&body)
        .map_err(|_| (StatusCode::BAD_REQUEST, "send a JSON array of strings"))?;
    if keys.len() > MAX_KEYS_PER_QUERY {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, "send at most 10,000 keys at once"));
    }
    let (set, arrived) = (admin.set(&name)?, Moment::now());
    let lookups =
        futures_util::future::join_all(keys.iter().map(|key| set.lookup(key, arrived))).await;
    let words = lookups.into_iter().map(|lookup| match lookup {
        Lookup::Missing(_) => "no",
        Lookup::Maybe => "maybe",
        Lookup::NoFilter | Lookup::Ambiguous | Lookup::Stale | Lookup::OpenWrite => "unknown",
    });
    Ok(Json(words.collect()))
}
