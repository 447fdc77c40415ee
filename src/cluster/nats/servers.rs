//! Whether the NATS servers sync what they acknowledge.
//!
//! A client learns the version of the server that it is connected to, and nothing of its settings.
//! Those are on each server's monitoring port.

use super::{Nats, NatsError};
use crate::access::http::agent as http;
use crate::config::ClusterSettings;
use futures_util::future::join_all;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The first release with `sync_interval: always`.
const LONE_VERSION_MIN: [u32; 3] = [2, 10, 0];
/// The first release that applies it to the Raft log, from which a cluster acknowledges.
const CLUSTERED_VERSION_MIN: [u32; 3] = [2, 10, 23];
const MONITOR_TIMEOUT: Duration = Duration::from_secs(2);
const REPORT_BYTES_MAX: u64 = 1 << 20;

/// A server that is known not to sync what it acknowledges.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UnsafeServer {
    #[error(
        "the NATS server {name:?} has version {version}, which does not sync what it \
         acknowledges; upgrade it to 2.10.23 or later"
    )]
    TooOld { name: String, version: String },
    #[error(
        "the NATS server {name:?} does not sync what it acknowledges; set `sync_interval: always` \
         in its `jetstream` block, and restart it"
    )]
    DoesNotSync { name: String },
}

/// Why a node cannot tell whether the servers sync.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SyncUnknown {
    #[error(
        "set `sync_interval: always` on every server, and then either cluster.monitor_urls, so \
         that the node can check it, or cluster.assume_sync"
    )]
    NotAsked,
    #[error("{url} in cluster.monitor_urls cannot be read: {cause}")]
    Unreadable { url: String, cause: String },
    #[error("cluster.monitor_urls has {listed} of JetStream's {size} servers")]
    TooFew { listed: usize, size: usize },
    #[error("cluster.monitor_urls lacks the server {0:?}")]
    NotListed(String),
}

/// Asks the servers' monitoring ports, and remembers the last answer of each.
pub struct SyncCheck {
    /// There is none without URLs.
    agent: Option<ureq::Agent>,
    urls: Vec<String>,
    is_assumed: bool,
    reports: BTreeMap<String, ServerReport>,
}

/// The page `/varz`.
#[derive(Deserialize)]
struct ServerReport {
    server_id: String,
    server_name: String,
    version: String,
    jetstream: JetStreamReport,
}

#[derive(Deserialize)]
struct JetStreamReport {
    /// A server without JetStream has none.
    config: Option<JetStreamConfig>,
    meta: Option<MetaGroup>,
}

#[derive(Deserialize)]
struct JetStreamConfig {
    #[serde(default)]
    sync_always: bool,
}

#[derive(Deserialize)]
struct MetaGroup {
    cluster_size: usize,
}

impl Nats {
    /// Checks the version of the server that this is connected to, or was last.
    pub fn check_server(&self) -> Result<(), UnsafeServer> {
        let Some(server) = self.storing_server() else { return Ok(()) };
        check_version(&server.server_name, &server.version, server.cluster.is_some())
    }

    /// Returns the connected server, unless it only passes requests on to JetStream elsewhere.
    fn storing_server(&self) -> Option<async_nats::ServerInfo> {
        let server = self.client.server_info();
        let is_in_domain =
            self.domain.is_none() || server.domain.as_deref() == self.domain.as_deref();
        (server.jetstream && is_in_domain).then_some(server)
    }
}

impl SyncCheck {
    pub fn new(settings: &ClusterSettings) -> Result<Self, NatsError> {
        let agent = || http::agent(MONITOR_TIMEOUT, settings.tls.ca.as_deref());
        Ok(Self {
            agent: (!settings.monitor_urls.is_empty())
                .then(agent)
                .transpose()
                .map_err(NatsError::library)?,
            urls: settings.monitor_urls.clone(),
            is_assumed: settings.assume_sync,
            reports: BTreeMap::new(),
        })
    }

    /// Returns `None` if all servers sync, or the operator says so and none denies it.
    pub async fn run(&mut self, nats: &Nats) -> Result<Option<SyncUnknown>, UnsafeServer> {
        let Some(agent) = &self.agent else {
            return Ok((!self.is_assumed).then_some(SyncUnknown::NotAsked));
        };
        let fetches = self.urls.iter().map(|url| fetch(agent.clone(), url.clone()));
        let mut unreadable = None;
        for (url, fetched) in self.urls.iter().zip(join_all(fetches).await) {
            match fetched {
                Ok(report) => drop(self.reports.insert(url.clone(), report)),
                // A server that is down acknowledges nothing, and is asked again when it is back.
                Err(_) if self.reports.get(url).is_some_and(|last| last.check().is_ok()) => {}
                Err(cause) => {
                    self.reports.remove(url);
                    let url = http::origin(url).unwrap_or_default();
                    unreadable = Some(SyncUnknown::Unreadable { url, cause: cause.to_string() });
                }
            }
        }
        self.reports.values().try_for_each(ServerReport::check)?;
        Ok(unreadable.or_else(|| self.find_unlisted(nats)).filter(|_| !self.is_assumed))
    }

    fn find_unlisted(&self, nats: &Nats) -> Option<SyncUnknown> {
        let storing = || self.reports.values().filter(|report| report.jetstream.config.is_some());
        let ids: BTreeSet<_> = storing().map(|report| &report.server_id).collect();
        let sizes =
            storing().filter_map(|report| Some(report.jetstream.meta.as_ref()?.cluster_size));
        let size = sizes.max().unwrap_or(1);
        if ids.len() < size {
            return Some(SyncUnknown::TooFew { listed: ids.len(), size });
        }
        let connected = nats.storing_server()?;
        (!ids.contains(&connected.server_id))
            .then_some(SyncUnknown::NotListed(connected.server_name))
    }
}

impl ServerReport {
    fn check(&self) -> Result<(), UnsafeServer> {
        let Some(config) = &self.jetstream.config else { return Ok(()) };
        check_version(&self.server_name, &self.version, self.jetstream.meta.is_some())?;
        if config.sync_always {
            Ok(())
        } else {
            Err(UnsafeServer::DoesNotSync { name: self.server_name.clone() })
        }
    }
}

async fn fetch(agent: ureq::Agent, url: String) -> Result<ServerReport, NatsError> {
    let get = move || {
        let page = format!("{}/varz", url.trim_end_matches('/'));
        http::body(agent.get(page).call(), REPORT_BYTES_MAX)
    };
    let body = tokio::task::spawn_blocking(get).await.map_err(NatsError::library)?;
    serde_json::from_slice(&body.map_err(NatsError::library)?).map_err(NatsError::library)
}

fn check_version(name: &str, version: &str, is_clustered: bool) -> Result<(), UnsafeServer> {
    let numbers = version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    if numbers.lt(if is_clustered { CLUSTERED_VERSION_MIN } else { LONE_VERSION_MIN }) {
        return Err(UnsafeServer::TooOld { name: name.into(), version: version.into() });
    }
    Ok(())
}
