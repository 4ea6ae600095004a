//! The admin listener: metrics, health and status.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};

use crate::metrics;
use crate::proxy::Proxy;

pub fn router(proxy: Arc<Proxy>) -> Router {
    Router::new()
        .route("/metrics", get(serve_metrics))
        .route(
            "/status",
            get(async |State(proxy): State<Arc<Proxy>>| Json(proxy.site().gate.status())),
        )
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(proxy)
}

async fn serve_metrics(State(proxy): State<Arc<Proxy>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&proxy.site().gate.status()))
}

/// Forwarding needs no filter, so the proxy is ready for as long as it accepts connections.
async fn readiness(State(proxy): State<Arc<Proxy>>) -> impl IntoResponse {
    match proxy.is_draining() {
        false => (http::StatusCode::OK, "ok\n"),
        true => (http::StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
