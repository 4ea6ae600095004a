//! Serves published filters, and the script that reads them, to browsers.

use http::StatusCode;

use super::Gate;
use crate::cache::has_tag;
use crate::keyset::Publication;
use crate::message::{Request, Wire};

const FOLDER: &str = "/.well-known/bloomgate/";

impl Gate {
    /// Says whether the request was for such a file. Unless a set is published, none is.
    pub(super) fn serve_published(&self, request: &Request, wire: &mut Wire) -> bool {
        let Some(name) = request
            .target
            .strip_prefix(FOLDER)
            .filter(|_| matches!(request.method, "GET" | "HEAD"))
        else {
            return false;
        };
        let mut sets = self.sets.iter().filter(|set| set.is_published()).peekable();
        let script = |text: &str| Some(Publication::new(text.into()).into());
        let (content_type, file) = match name.split('?').next().unwrap_or_default() {
            _ if sets.peek().is_none() => return false,
            "bloomgate.js" => {
                ("text/javascript; charset=utf-8", script(include_str!("../../web/bloomgate.js")))
            }
            "bloomgate.d.ts" => {
                ("text/plain; charset=utf-8", script(include_str!("../../web/bloomgate.d.ts")))
            }
            name => match sets.find(|set| name.strip_suffix(".filter") == Some(set.name())) {
                Some(set) => ("application/octet-stream", set.publication()),
                None => return false,
            },
        };
        let Some(Publication { bytes, tag }) = file.as_deref() else {
            wire.error(StatusCode::SERVICE_UNAVAILABLE, request.is_head());
            return true;
        };
        let is_known = has_tag(request, tag.as_bytes());
        let status = if is_known { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
        wire.status_line(status.as_u16(), status.canonical_reason().unwrap_or_default());
        let length = bytes.len().to_string();
        for (name, value) in [
            ("Content-Type", content_type),
            ("Content-Length", &length),
            ("ETag", tag),
            ("Cache-Control", "max-age=60"),
            ("Access-Control-Allow-Origin", "*"),
        ] {
            wire.header(name, value.as_bytes());
        }
        wire.end_head(false);
        if !is_known && !request.is_head() {
            wire.shared_body(bytes);
        }
        true
    }
}
