//! What an operator can tell a running gate to do. Each action needs the admin token.

use axum::extract::{Path, State};
use http::{HeaderMap, StatusCode};

use super::Admin;

pub(super) type Outcome = Result<&'static str, (StatusCode, &'static str)>;

pub(super) async fn on_set(
    State(admin): State<Admin>,
    Path((name, action)): Path<(String, String)>,
    headers: HeaderMap,
) -> Outcome {
    admin.authorize(&headers)?;
    let site = admin.proxy.site();
    let set = site
        .gate
        .sets()
        .iter()
        .find(|set| set.name() == name)
        .ok_or((StatusCode::NOT_FOUND, "there is no such set\n"))?;
    match &*action {
        "rebuild" => set.request_rebuild(),
        "accept-export" => set.accept_export(),
        "dismiss-writes" => set.dismiss_all_doubts(),
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "the actions on a set are rebuild, accept-export and dismiss-writes\n",
            ));
        }
    }
    tracing::info!(set = name, action, "admin action");
    Ok("ok\n")
}
