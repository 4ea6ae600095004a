//! The admin listener: metrics, health, status and actions.

mod actions;

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use crate::metrics;
use crate::proxy::Proxy;

#[derive(Clone)]
struct Admin {
    proxy: Arc<Proxy>,
}

impl Admin {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let site = self.proxy.site();
        let token = site
            .admin_token
            .as_ref()
            .ok_or((StatusCode::FORBIDDEN, "set admin_token in the config to allow this\n"))?;
        let sent =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let is_right = sent.is_some_and(|sent| sent.ct_eq(token.as_bytes()).into());
        is_right.then_some(()).ok_or((
            StatusCode::UNAUTHORIZED,
            "send the admin token as Authorization: Bearer TOKEN\n",
        ))
    }
}

pub fn router(proxy: Arc<Proxy>) -> Router {
    Router::new()
        .route("/metrics", get(serve_metrics))
        .route(
            "/status",
            get(async |State(admin): State<Admin>| Json(admin.proxy.site().gate.status())),
        )
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/sets/{name}/{action}", post(actions::on_set))
        .with_state(Admin { proxy })
}

async fn serve_metrics(State(admin): State<Admin>) -> impl IntoResponse {
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&admin.proxy.site().gate.status()))
}

/// Forwarding needs no filter, so the proxy is ready for as long as it accepts connections.
async fn readiness(State(admin): State<Admin>) -> impl IntoResponse {
    match admin.proxy.is_draining() {
        false => (StatusCode::OK, "ok\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
