//! A link that leaves the decision to an HTTP service.

pub mod agent;
mod cache;
mod filters;
#[cfg(test)]
pub mod mock;
mod outage;
#[cfg(test)]
mod tests;
mod wire;

use super::api::{Authenticator, Denial, Grant, Login, Verdict};
use super::review::{Basis, Revocable};
use crate::model::Span;
use cache::Cache;
use outage::Outage;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use ureq::http::header::{self, HeaderMap, HeaderName, HeaderValue};

const ANSWER_BYTES_MAX: u64 = 64 << 10;

/// A link with `type = "http"`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    pub url: String,
    #[serde(deserialize_with = "headers")]
    pub headers: BTreeMap<String, String>,
    pub timeout: Span,
    pub ca_file: Option<PathBuf>,
    pub cache_ttl: Span,
    pub cache_entries: usize,
}

struct Callout {
    agent: ureq::Agent,
    url: String,
    origin: String,
    headers: HeaderMap,
    cache: Cache,
    outage: Outage,
}

impl HttpSettings {
    pub fn build(&self) -> Result<Arc<dyn Revocable>, String> {
        Ok(Arc::new(self.callout().map_err(|problem| format!("http link: {problem}"))?))
    }

    fn callout(&self) -> Result<Callout, String> {
        if self.url.is_empty() {
            return Err("set url".into());
        }
        Ok(Callout {
            origin: agent::origin(&self.url).map_err(|problem| format!("url {problem}"))?,
            url: self.url.clone(),
            headers: self.header_map()?,
            agent: agent::agent(self.timeout.0, self.ca_file.as_deref())?,
            cache: Cache::new(self.cache_ttl.0, self.cache_entries)?,
            outage: Outage::default(),
        })
    }

    fn header_map(&self) -> Result<HeaderMap, String> {
        let mut map = HeaderMap::new();
        map.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in &self.headers {
            // Not quoted: a bad name is most likely a whole header line, secret and all.
            let name = HeaderName::try_from(name).map_err(
                |_| "a header's name is not valid; write headers = { Name = \"value\" }",
            )?;
            if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
                return Err(format!("the header {name} cannot be set"));
            }
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| format!("the value of the header {name} holds a control character"))?;
            value.set_sensitive(true);
            map.try_insert(name, value).map_err(|_| "there are too many headers")?;
        }
        Ok(map)
    }
}

/// serde's own message would quote the value, which is often a token.
fn headers<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    BTreeMap::deserialize(from)
        .map_err(|_| D::Error::custom("write headers = { Name = \"value\" }"))
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            url: String::new(),
            headers: BTreeMap::new(),
            timeout: Span::seconds(3),
            ca_file: None,
            cache_ttl: Span::seconds(60),
            cache_entries: 10_000,
        }
    }
}

impl fmt::Debug for HttpSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSettings")
            .field("origin", &agent::origin(&self.url).ok())
            .field("headers", &self.headers.keys())
            .field("timeout", &self.timeout)
            .field("ca_file", &self.ca_file)
            .field("cache_ttl", &self.cache_ttl)
            .field("cache_entries", &self.cache_entries)
            .finish_non_exhaustive()
    }
}

impl Authenticator for Callout {
    fn authenticate(&self, login: &Login<'_>) -> Verdict {
        self.decide(login).unwrap_or_else(|problem| {
            if let Some(count) = self.outage.note(Instant::now()) {
                log::warn!(
                    "the login service at {} failed: {problem}; \
                     logins refused since the last such line: {count}",
                    self.origin
                );
            }
            Verdict::Deny(Denial::ServerUnavailable)
        })
    }
}

impl Revocable for Callout {
    fn upholds(&self, _client_id: &str, grant: &Grant) -> bool {
        grant.basis == Some(Basis::Http)
    }
}

impl Callout {
    /// Only grants are cached, so that guessed passwords cannot push real clients out.
    fn decide(&self, login: &Login) -> Result<Verdict, String> {
        let request = wire::request(login);
        let digest = self.cache.digest(&request);
        if let Some(grant) = self.cache.find(&digest, Instant::now()) {
            return Ok(Verdict::Allow(grant));
        }
        let post = self.agent.post(&self.url);
        let post = self.headers.iter().fold(post, |post, (name, value)| post.header(name, value));
        let answer = agent::body(post.send(&request[..]), ANSWER_BYTES_MAX)?;
        let verdict = wire::verdict(&answer, login)?;
        if let Verdict::Allow(grant) = &verdict {
            let bytes = answer.len() + grant.user.as_ref().map_or(0, String::len);
            self.cache.insert(digest, grant.clone(), bytes, Instant::now());
        }
        Ok(verdict)
    }
}
