//! What an operator can tell a running gate to do. Each action needs the admin token.

use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use tracing::info;

use super::{Admin, Refusal};

type Target = Path<(String, String)>;

pub(super) async fn on_set(
    State(admin): State<Admin>,
    Path((name, action)): Target,
    headers: HeaderMap,
) -> Result<&'static str, Refusal> {
    admin.require_token(&headers)?;
    let set = admin.set(&name)?;
    match &*action {
        "rebuild" => set.rebuild_now(),
        "accept-export" => set.accept_export(),
        "dismiss-writes" => set.dismiss_all_doubts(),
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "the actions on a set are rebuild, accept-export and dismiss-writes",
            ));
        }
    }
    info!(set = name, action, "admin action");
    Ok("ok\n")
}

pub(super) async fn on_route(
    State(admin): State<Admin>,
    Path((name, action)): Target,
    headers: HeaderMap,
) -> Result<&'static str, Refusal> {
    admin.require_token(&headers)?;
    let site = admin.proxy.site();
    let route = site.gate.route(&name).ok_or((StatusCode::NOT_FOUND, "there is no such route"))?;
    match &*action {
        "pause" => route.set_paused(true),
        "resume" => route.set_paused(false),
        "purge" => route.purge(),
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "the actions on a route are pause, resume and purge",
            ));
        }
    }
    route.save_findings().await;
    info!(route = name, action, "admin action");
    Ok("ok\n")
}
