//! What an operator can tell a running gate to do. Each action needs the admin token.

use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};
use tracing::info;

use super::{Admin, Refusal};
use crate::source::export::Export;

type Target = Path<(String, String)>;

pub(super) async fn on_set(
    State(admin): State<Admin>,
    Path((name, action)): Target,
    headers: HeaderMap,
) -> Result<&'static str, Refusal> {
    admin.require_token(&headers)?;
    let set = admin.set(&name)?;
    let export = set.source().as_export();
    match &*action {
        "rebuild" => set.rebuild_now(),
        "accept-export" => {
            export.ok_or((StatusCode::CONFLICT, "the set's source is no export or list"))?.accept();
            set.rebuild_now();
        }
        "dismiss-writes" => {
            let writes = export.and_then(Export::writes).cloned();
            let writes = writes.ok_or((StatusCode::CONFLICT, "the set is no snapshot"))?;
            tokio::task::spawn_blocking(move || writes.dismiss_all_doubts()).await.ok();
        }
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
