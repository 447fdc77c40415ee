//! Credentials, TLS, the choice of server, and what is logged of the connection.

use super::NatsError;
use crate::config::ClusterSettings;
use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ReconnectToServer, Server,
    ServerAddr,
};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::error::Error;
use std::future::ready;
use std::mem::{Discriminant, discriminant};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io};

/// The client leaves a server that has been silent for three of these.
const PING_INTERVAL: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Between attempts, once every server has been tried.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
/// Each kind of event is logged once in this time.
const WARN_INTERVAL: Duration = Duration::from_secs(10);

pub async fn connect(settings: &ClusterSettings, node: &str) -> Result<Client, NatsError> {
    let (urls, _) = settings.urls()?;
    let servers: io::Result<Vec<_>> = urls.iter().cloned().map(ServerAddr::from_url).collect();
    let servers = servers.map_err(NatsError::ServerUrl)?;
    let first = fastrand::usize(..servers.len().max(1));
    let mut failures = Vec::new();

    for turn in first..first + servers.len() {
        let options = with_tls(with_login(settings)?, settings)?.name(format!("batonmq {node:?}"));
        match in_turn(options, turn).connect(&servers).await {
            Ok(client) => return Ok(client),
            Err(error) => {
                let url = urls[turn % urls.len()].to_string();
                failures.push(ConnectFailure { url, error });
            }
        }
    }
    Err(NatsError::Connect(failures))
}

/// Why the connection to one server failed.
#[derive(Debug, thiserror::Error)]
#[error("{url}: {error}{}", advice(error).or(hint(error)).unwrap_or_default())]
pub struct ConnectFailure {
    url: String,
    error: ConnectError,
}

impl ConnectFailure {
    pub fn is_permanent(&self) -> bool {
        advice(&self.error).is_some()
    }
}

/// Takes the servers in turn. Left to itself, the client may go back to the one that just froze.
fn in_turn(options: ConnectOptions, turn: usize) -> ConnectOptions {
    let turn = AtomicUsize::new(turn);
    let logger = Arc::new(Mutex::new(EventLogger::default()));
    let chosen = logger.clone();
    options
        .ignore_discovered_servers()
        .ping_interval(PING_INTERVAL)
        .connection_timeout(CONNECT_TIMEOUT)
        .max_reconnects(None)
        .reconnect_to_server_callback(move |servers: Vec<Server>, _| {
            let index = turn.fetch_add(1, Relaxed).checked_rem(servers.len());
            ready(index.map(|index| {
                let Server { addr, failed_attempts, .. } = servers[index].clone();
                let all_failed =
                    failed_attempts > 0 && servers.iter().all(|s| s.failed_attempts > 0);
                chosen.lock().trying = addr.as_url_str().into();
                let delay = Some(if all_failed { RECONNECT_DELAY } else { RECONNECT_DELAY / 20 });
                ReconnectToServer { addr, delay }
            }))
        })
        .event_callback(move |event| {
            logger.lock().note(&event);
            ready(())
        })
}

fn with_login(settings: &ClusterSettings) -> Result<ConnectOptions, NatsError> {
    let options = ConnectOptions::new();
    if let Some(path) = &settings.credentials_file {
        let text = read("credentials_file", path)?.replace("\r\n", "\n") + "\n";
        return options
            .credentials(&text)
            .map_err(|error| unusable("credentials_file", path, error));
    }
    if let Some(path) = &settings.nkey_file {
        let text = read("nkey_file", path)?;
        let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
        let missing = || {
            unusable(
                "nkey_file",
                path,
                io::Error::other("no line has a user's seed, which begins with SU"),
            )
        };
        return Ok(options.nkey(seed.ok_or_else(missing)?.into()));
    }
    let password = match &settings.password_file {
        Some(path) => Some(read("password_file", path)?),
        None => settings.password.clone(),
    };
    let in_url = settings.urls()?.1;
    let named = settings.username.clone().or(settings.token.clone()).map(|name| (name, password));
    Ok(match named.or(in_url) {
        Some((user, Some(password))) => options.user_and_password(user, password),
        Some((token, None)) => options.token(token),
        None => options,
    })
}

/// The client reads the files at each connection, so it takes up renewed ones.
fn with_tls(
    mut options: ConnectOptions,
    settings: &ClusterSettings,
) -> Result<ConnectOptions, NatsError> {
    let tls = &settings.tls;
    for (key, path) in [("tls.ca", &tls.ca), ("tls.cert", &tls.cert), ("tls.key", &tls.key)] {
        // Its own errors do not say which file is wrong.
        if let Some(path) = path
            && !read(key, path)?.contains("-----BEGIN ")
        {
            return Err(unusable(key, path, io::Error::other("it is not in PEM form")));
        }
    }
    if tls.handshake_first {
        options = options.tls_first();
    }
    if let Some(ca) = &tls.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        options = options.add_client_certificate(cert.clone(), key.clone());
    }
    Ok(options)
}

fn read(key: &'static str, path: &Path) -> Result<String, NatsError> {
    let text = fs::read_to_string(path).map_err(|error| unusable(key, path, error))?;
    Ok(crate::bom::trim(&text).into())
}

fn unusable(key: &'static str, path: &Path, cause: io::Error) -> NatsError {
    NatsError::File { key, path: path.into(), cause }
}

/// Returns what to do about an error that will not pass.
fn advice(error: &ConnectError) -> Option<&'static str> {
    // A failed handshake is reported as an error of the socket.
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.get_ref());
    let is_tls = cause.is_some_and(|cause| cause.is::<rustls::Error>());
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            Some(" (check the credentials in [cluster])")
        }
        kind if kind == ConnectErrorKind::Tls || is_tls => Some(" (check cluster.tls)"),
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
            Some(" (check cluster.servers)")
        }
        _ => None,
    }
}

/// Returns a possible cause of an error that may also pass by itself.
fn hint(error: &ConnectError) -> Option<&'static str> {
    (error.kind() == ConnectErrorKind::TimedOut)
        .then_some(" (if the server has `handshake_first`, set cluster.tls.handshake_first)")
}

#[derive(Default)]
struct EventLogger {
    trying: String,
    connected: String,
    logged: HashMap<Discriminant<Event>, Instant>,
}

impl EventLogger {
    fn note(&mut self, event: &Event) {
        match event {
            Event::Connected => {
                self.connected.clone_from(&self.trying);
                log::info!("connected to NATS at {}", self.connected);
            }
            Event::Disconnected => log::warn!("lost the connection to NATS at {}", self.connected),
            Event::Draining | Event::Closed => {}
            _ if self
                .logged
                .get(&discriminant(event))
                .is_some_and(|at| at.elapsed() < WARN_INTERVAL) => {}
            _ => {
                self.logged.insert(discriminant(event), Instant::now());
                match event {
                    Event::ClientError(error) => log::warn!("cannot connect to NATS: {error}"),
                    Event::SlowConsumer(_) => {
                        log::warn!("messages from NATS came faster than they were read");
                    }
                    _ => log::warn!(
                        "NATS at {}: {}",
                        self.connected,
                        event.to_string().escape_debug()
                    ),
                }
            }
        }
    }
}
