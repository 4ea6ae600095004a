//! The admin listener: metrics, health, status, the status page, questions and actions.

mod access;
mod actions;
mod metrics;
mod serve;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use serde::Serialize;

use crate::clock::Moment;
use crate::gate::{Explanation, Question, Status};
use crate::keyset::{KeySet, Lookup};
use crate::proxy::{Address, Proxy, ProxyStatus};
pub use serve::serve;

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
}

fn router(proxy: Arc<Proxy>, address: &Address) -> Router {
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
    match admin.is_local {
        true => admin.refuse_other_sites(&headers)?,
        false => admin.refuse_other_origins(&headers)?,
    }
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render(&admin.report())))
}

async fn status(State(admin): State<Admin>, headers: HeaderMap) -> Result<Json<Report>, Refusal> {
    admin.refuse_other_sites(&headers)?;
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
    let lookups = futures_util::future::join_all(
        keys.iter().map(|key| set.lookup(key.as_str().into(), arrived)),
    )
    .await;
    let words = lookups.into_iter().map(|lookup| match lookup {
        Lookup::Missing(_) => "no",
        Lookup::Maybe | Lookup::MaybeOtherKey => "maybe",
        Lookup::NoFilter
        | Lookup::Ambiguous
        | Lookup::Stale
        | Lookup::SlowSource
        | Lookup::OpenWrite => "unknown",
    });
    Ok(Json(words.collect()))
}
