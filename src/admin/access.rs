//! Who may ask what of the admin listener.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::{Admin, Refusal};

impl Admin {
    pub(super) fn require_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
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

    pub(super) fn require_local_or_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if self.is_local { self.refuse_other_sites(headers) } else { self.require_token(headers) }
    }

    /// Another site's page can make a browser call us, and read the answer if its name resolves to
    /// our address. So without the token, only an address or `localhost`, and our own origin will do.
    pub(super) fn refuse_other_sites(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = text(headers, HOST.as_str()).and_then(|host| host.parse::<Authority>().ok());
        let name = host.as_ref().map_or("", |host| host.host().trim_matches(['[', ']']));
        match name == "localhost" || name.parse::<std::net::IpAddr>().is_ok() {
            true => self.refuse_other_origins(headers),
            false => self.require_token(headers),
        }
    }

    pub(super) fn refuse_other_origins(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = text(headers, HOST.as_str()).unwrap_or_default();
        let is_own_page = text(headers, "sec-fetch-site")
            .is_none_or(|site| matches!(site, "same-origin" | "none"))
            && text(headers, ORIGIN.as_str())
                .is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        if is_own_page { Ok(()) } else { self.require_token(headers) }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
