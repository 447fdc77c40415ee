//! Turns the settings of listeners into bound sockets, transports and gates.

use crate::access::acl::{Acl, Dialect};
use crate::access::credentials::Credentials;
use crate::access::{AclSettings, AddressLimit, AuthChain, AuthSettings, BuiltinLink};
use crate::config::ListenerSettings;
use crate::model::TokenBucket;
use crate::reactor::{self, Listener};
use crate::transport::{LayerSettings, Origins, ServerTls, WebSocketRules};
use crate::{Authenticator, Authorizer, Config, Error};
use parking_lot::Mutex;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

/// The embedding program's links and authorizers.
#[derive(Default)]
pub struct Extensions {
    pub authenticators: Vec<Arc<dyn Authenticator>>,
    pub authorizers: Vec<Arc<dyn Authorizer>>,
}

#[derive(Default)]
pub struct Listening {
    pub addresses: Vec<SocketAddr>,
    pub urls: Vec<String>,
    /// The number of the listener that each of them belongs to.
    pub url_listeners: Vec<u16>,
    /// For each shard: its socket for each address, with the number of the door.
    pub sockets: Vec<Vec<(u16, TcpListener)>>,
}

/// One for each listener. Each goes on counting the connections of its predecessor in `old`.
pub fn build_listeners(
    config: &Config,
    plugins: &Extensions,
    old: &[Listener],
) -> Result<Vec<Listener>, Error> {
    let common = Common::new(config, plugins).map_err(Error::Config)?;
    let listener = |(number, settings): (usize, &ListenerSettings)| {
        let addresses = settings.url.resolve().map_err(|error| failed(settings, error))?;
        let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
        common.listener(settings, is_loopback, old.get(number)).map_err(Error::Config)
    };
    config.listeners.iter().enumerate().map(listener).collect()
}

fn failed(settings: &ListenerSettings, source: std::io::Error) -> Error {
    Error::Listen { url: settings.url.to_string(), source }
}

pub fn listen(config: &Config) -> Result<Listening, Error> {
    let (mut listening, mut wanted) = (Listening::default(), Vec::new());
    for (number, settings) in (0..).zip(&config.listeners) {
        let addresses = settings.url.resolve().map_err(|error| failed(settings, error))?;
        wanted.extend(addresses.into_iter().map(|address| (number, settings, address)));
    }
    listening.sockets.resize_with(config.threads, Vec::new);
    for (number, settings, address) in wanted {
        let sockets = reactor::bind(address, config.threads, config.mqtt.tcp_timeout.0)
            .map_err(|error| failed(settings, error))?;
        let bound = sockets[0].local_addr()?;
        listening.addresses.push(bound);
        listening.urls.push(settings.url.at(bound));
        listening.url_listeners.push(number);
        listening
            .sockets
            .iter_mut()
            .zip(sockets)
            .for_each(|(list, socket)| list.push((number, socket)));
    }
    Ok(listening)
}

/// Binds the admin port, if the settings have one.
pub fn listen_admin(config: &Config) -> Result<Option<TcpListener>, Error> {
    let Some(address) = config.admin.socket_address() else { return Ok(None) };
    if !address.ip().is_loopback() && config.admin.tls.is_none() {
        log::warn!(
            "the admin port is not on loopback and has no admin.tls, so its token travels in the clear"
        );
    }
    let url = format!("the admin address {address} (--admin changes it)");
    TcpListener::bind(address).map(Some).map_err(|source| Error::Listen { url, source })
}

/// What listeners share unless they have their own.
struct Common<'a> {
    config: &'a Config,
    plugins: &'a Extensions,
    links: Vec<BuiltinLink>,
    credentials: Option<Credentials>,
    acl: Option<Arc<Acl>>,
}

impl<'a> Common<'a> {
    fn new(config: &'a Config, plugins: &'a Extensions) -> Result<Self, String> {
        let auth = &config.auth;
        let mut own = config.listeners.iter().filter_map(|listener| listener.auth.as_ref());
        let is_listed_elsewhere = own.any(AuthSettings::lists_credentials);
        // Whoever stores a credential means it to be asked for. Until then an empty chain stays open.
        // Beside password files they are left out if the settings give them a listener of their own.
        let is_implied = match auth.links.is_empty() {
            true => Credentials::exist_in(&config.data_dir),
            false => auth.implies_credentials() && !is_listed_elsewhere,
        };
        let has_stored = auth.lists_credentials() || is_implied;
        let is_needed = has_stored || is_listed_elsewhere;
        let credentials = is_needed
            .then(|| Credentials::open(&config.data_dir))
            .transpose()
            .map_err(|error| error.to_string())?;
        let links = auth
            .build(credentials.as_ref().filter(|_| has_stored))
            .map_err(|error| error.to_string())?;
        Ok(Self { config, plugins, links, credentials, acl: load_acl(&config.acl)? })
    }

    /// Whether any listener has a link.
    fn checks_names(&self) -> bool {
        let mut own = self.config.listeners.iter().filter_map(|listener| listener.auth.as_ref());
        !self.links.is_empty()
            || !self.plugins.authenticators.is_empty()
            || own.any(|auth| !auth.links.is_empty())
    }

    fn listener(
        &self,
        settings: &ListenerSettings,
        is_loopback: bool,
        old: Option<&Listener>,
    ) -> Result<Listener, String> {
        let (config, url) = (self.config, &settings.url);
        let tls = url.is_tls.then(|| settings.tls.as_ref().unwrap_or(&config.tls));
        let own_links = settings.auth.as_ref().map(|auth| {
            auth.build(self.credentials.as_ref().filter(|_| auth.lists_credentials()))
                .map_err(|error| error.to_string())
        });
        let drops_chain = settings.auth.as_ref().is_some_and(|auth| auth.links.is_empty());
        if drops_chain && !self.links.is_empty() && settings.allow_anonymous != Some(true) {
            return Err(format!(
                "{url} has an auth table with no link, which replaces the broker's whole chain; \
                 list its links, or give this listener allow_anonymous = true if that is meant"
            ));
        }
        let revocable = own_links.unwrap_or_else(|| Ok(self.links.clone()))?;
        let built_in = revocable.iter().map(|link| link.clone() as Arc<dyn Authenticator>);
        let links: Vec<_> = built_in.chain(self.plugins.authenticators.iter().cloned()).collect();

        let is_guarded = !links.is_empty() || tls.is_some_and(|tls| tls.requires_client_cert());
        let allow_anonymous = settings.allow_anonymous.unwrap_or(config.allow_anonymous);
        if !is_guarded && settings.allow_anonymous == Some(false) {
            return Err(format!(
                "{url} allows no anonymous clients and has no authenticator, so nobody could connect"
            ));
        }
        if !(is_guarded || is_loopback || allow_anonymous) {
            return Err(format!(
                "{url} is not on loopback and no authenticator is set, so anyone could connect; \
                 pass --password-file, or --allow-anonymous if that is meant"
            ));
        }
        if settings.proxy_protocol && !(is_guarded || allow_anonymous) {
            log::warn!("{url} has no authenticator, so all who reach its proxy can connect");
        }
        let origins = match &settings.origins {
            Some(listed) => Origins::Listed(listed.clone()),
            // Any site could otherwise reach it through the browser of someone who visits that site.
            None if is_loopback && links.is_empty() => Origins::Loopback,
            None => Origins::Any,
        };
        let auth = settings.auth.as_ref().unwrap_or(&config.auth);
        let old_limit = old.and_then(|old| old.auth_chain.addresses.as_ref());
        let addresses = |most| {
            old_limit
                .map_or_else(|| AddressLimit::new(most), |old_limit| old_limit.with_limit(most))
        };
        let auth_chain = AuthChain {
            name: url.to_string(),
            links,
            revocable,
            mode: auth.mode,
            timeout: auth.timeout.0,
            allow_anonymous,
            is_loopback,
            trusts_names: !self.checks_names(),
            acl: settings.acl.as_ref().map_or_else(|| Ok(self.acl.clone()), load_acl)?,
            authorizers: self.plugins.authorizers.clone(),
            limits: settings.limits,
            other_user: auth.other_user,
            refuse_takeover: settings.refuse_takeover,
            drops_forbidden_wills: config.mqtt.drop_forbidden_wills,
            addresses: settings.connections_per_address.map(|most| Arc::new(addresses(most.get()))),
        };
        let tls =
            tls.map(ServerTls::load).transpose().map_err(|error| format!("{url}: {error}"))?;
        let rules = |path| Arc::new(WebSocketRules { path, origins });
        let websocket = url.websocket_path.clone().map(rules);
        Ok(Listener {
            stack: LayerSettings {
                proxy: settings.proxy_protocol,
                tls: tls.map(Arc::new),
                websocket,
            },
            auth_chain: Arc::new(auth_chain),
            rate: settings
                .connections_per_second
                .map(|rate| Mutex::new(TokenBucket::new(rate.get().into(), 0))),
        })
    }
}

fn load_acl(acl: &AclSettings) -> Result<Option<Arc<Acl>>, String> {
    if acl.file.is_none() && acl.dialect != Dialect::default() {
        return Err("an ACL dialect is set and no ACL file; set acl.file or --acl-file".into());
    }
    acl.file
        .as_deref()
        .map(|file| Acl::load(file, acl.dialect).map(Arc::new))
        .transpose()
        .map_err(|error| error.to_string())
}
