//! A list at a URL.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderMap, Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::{Position, Url};

pub struct Download {
    url: Url,
    headers: HeaderMap,
    agent: ureq::Agent,
}

impl Download {
    pub fn new(
        url: &str,
        headers: HeaderMap,
        authorities: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("write a URL like https://example.com/keys.txt")?;
        let roots: Vec<_> = crate::tls::authorities(authorities)?
            .iter()
            .map(|root| Certificate::from_der(root).to_owned())
            .collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(crate::tls::provider());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .https_only(url.scheme() == "https")
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            // A redirect would carry our headers to another host. Only `Authorization` is dropped.
            .max_redirects(if headers.keys().all(|name| name == "authorization") { 5 } else { 0 })
            .max_redirects_will_error(false);
        Ok(Self { url, headers, agent: config.build().new_agent() })
    }

    /// Without credentials or a query, which may be a signature.
    pub fn describe(&self) -> String {
        format!("{}://{}", self.url.scheme(), &self.url[Position::BeforeHost..Position::AfterPath])
    }

    pub fn has_news(&self, conditions: &HeaderMap) -> Result<bool> {
        if conditions.is_empty() {
            return Ok(true);
        }
        // The same keys with a later time are a new export, which can settle writes.
        let response = self.get(conditions)?;
        let modified = response.headers().get(LAST_MODIFIED);
        let is_newer = modified.is_some() && modified != conditions.get(IF_MODIFIED_SINCE);
        Ok(is_newer || response.status() != StatusCode::NOT_MODIFIED)
    }

    /// Returns when the list was last modified, if the server says, and the headers that ask
    /// whether it has changed since.
    pub fn read(
        &self,
        read: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<(Option<SystemTime>, HeaderMap)> {
        let mut response = self.get(&HeaderMap::new())?;
        ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
        read(&mut response.body_mut().as_reader())?;
        let headers = response.headers();
        let conditions = [(IF_NONE_MATCH, ETAG), (IF_MODIFIED_SINCE, LAST_MODIFIED)].into_iter();
        let conditions = conditions
            .filter_map(|(condition, validator)| Some((condition, headers.get(validator)?.clone())))
            .collect();
        let modified = headers
            .get(LAST_MODIFIED)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        Ok((modified, conditions))
    }

    fn get(&self, conditions: &HeaderMap) -> Result<Response<ureq::Body>> {
        let headers = self.headers.iter().chain(conditions);
        Ok(headers
            .fold(self.agent.get(self.url.as_str()), |request, (name, value)| {
                request.header(name, value)
            })
            .call()?)
    }
}
