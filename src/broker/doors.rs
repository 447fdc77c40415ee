//! Turns the settings of listeners into bound sockets, transports and gates.

use super::builder::Plugins;
use crate::access::acl::{Acl, Dialect};
use crate::access::credentials::Credentials;
use crate::access::{AclSettings, Addresses, AuthSettings, Gate, LinkSettings};
use crate::config::ListenerSettings;
use crate::model::Bucket;
use crate::reactor::{self, Door};
use crate::transport::{ServerTls, Stack, WebSocketRules};
use crate::{Authenticator, Authorizer, Config, Error};
use parking_lot::Mutex;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

#[derive(Default)]
pub struct Listening {
    pub doors: Vec<Door>,
    pub addresses: Vec<SocketAddr>,
    pub urls: Vec<String>,
    /// For each shard: its socket for each address, with the number of the door.
    pub sockets: Vec<Vec<(u16, TcpListener)>>,
}

/// Nothing is bound until every listener's settings and files have been found good.
pub fn listen(config: &Config, plugins: &Plugins) -> Result<Listening, Error> {
    let common = Common::new(config, plugins).map_err(Error::Config)?;
    let failed = |settings: &ListenerSettings, source| Error::Listen {
        url: settings.url.to_string(),
        source,
    };
    let (mut listening, mut wanted) = (Listening::default(), Vec::new());
    for (number, settings) in (0..).zip(&config.listeners) {
        let addresses = settings.url.resolve().map_err(|error| failed(settings, error))?;
        let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
        listening.doors.push(common.door(settings, is_loopback).map_err(Error::Config)?);
        wanted.extend(addresses.into_iter().map(|address| (number, settings, address)));
    }
    listening.sockets.resize_with(config.threads, Vec::new);
    for (number, settings, address) in wanted {
        let sockets =
            reactor::bind(address, config.threads).map_err(|error| failed(settings, error))?;
        let bound = sockets[0].local_addr()?;
        listening.addresses.push(bound);
        listening.urls.push(settings.url.at(bound));
        listening
            .sockets
            .iter_mut()
            .zip(sockets)
            .for_each(|(list, socket)| list.push((number, socket)));
    }
    Ok(listening)
}

/// What listeners share unless they have their own.
struct Common<'a> {
    config: &'a Config,
    plugins: &'a Plugins,
    links: Vec<Arc<dyn Authenticator>>,
    authorizers: Vec<Arc<dyn Authorizer>>,
}

impl<'a> Common<'a> {
    fn new(config: &'a Config, plugins: &'a Plugins) -> Result<Self, String> {
        let mut links = build_links(&config.auth, config)?;
        // Whoever stores a credential means it to be asked for.
        if links.is_empty() && Credentials::exist_in(&config.data_dir) {
            links.push(LinkSettings::Credentials {}.build(&config.data_dir)?);
        }
        let authorizers = build_authorizers(&config.acl, plugins)?;
        Ok(Self { config, plugins, links, authorizers })
    }

    /// Whether any listener has a link.
    fn checks_names(&self) -> bool {
        let mut own = self.config.listeners.iter().filter_map(|listener| listener.auth.as_ref());
        !self.links.is_empty()
            || !self.plugins.authenticators.is_empty()
            || own.any(|auth| !auth.links.is_empty())
    }

    fn door(&self, settings: &ListenerSettings, is_loopback: bool) -> Result<Door, String> {
        let (config, url) = (self.config, &settings.url);
        let tls = url.is_tls.then(|| settings.tls.as_ref().unwrap_or(&config.tls));
        let own_links = settings.auth.as_ref().map(|auth| build_links(auth, config));
        let drops_chain = settings.auth.as_ref().is_some_and(|auth| auth.links.is_empty());
        if drops_chain && !self.links.is_empty() && settings.allow_anonymous != Some(true) {
            return Err(format!(
                "{url} has an auth table with no link, which replaces the broker's whole chain; \
                 list its links, or give this listener allow_anonymous = true if that is meant"
            ));
        }
        let mut links = own_links.unwrap_or_else(|| Ok(self.links.clone()))?;
        links.extend(self.plugins.authenticators.iter().cloned());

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
        let auth = settings.auth.as_ref().unwrap_or(&config.auth);
        let own_rules = settings.acl.as_ref().map(|acl| build_authorizers(acl, self.plugins));
        let gate = Gate {
            name: url.to_string(),
            links,
            mode: auth.mode,
            timeout: auth.timeout.0,
            allow_anonymous,
            trusts_names: !self.checks_names(),
            authorizers: own_rules.unwrap_or_else(|| Ok(self.authorizers.clone()))?,
            limits: settings.limits,
            other_user: auth.other_user,
            refuse_takeover: settings.refuse_takeover,
            addresses: settings
                .connections_per_address
                .map(|most| Arc::new(Addresses::new(most.get()))),
        };
        let tls =
            tls.map(ServerTls::load).transpose().map_err(|error| format!("{url}: {error}"))?;
        let rules = |path| Arc::new(WebSocketRules { path, origins: settings.origins.clone() });
        let websocket = url.websocket_path.clone().map(rules);
        Ok(Door {
            stack: Stack { proxy: settings.proxy_protocol, tls: tls.map(Arc::new), websocket },
            gate: Arc::new(gate),
            rate: settings
                .connections_per_second
                .map(|rate| Mutex::new(Bucket::new(rate.get().into(), 0))),
        })
    }
}

fn build_links(
    auth: &AuthSettings,
    config: &Config,
) -> Result<Vec<Arc<dyn Authenticator>>, String> {
    auth.links.iter().map(|link| link.build(&config.data_dir)).collect()
}

fn build_authorizers(
    acl: &AclSettings,
    plugins: &Plugins,
) -> Result<Vec<Arc<dyn Authorizer>>, String> {
    if acl.file.is_none() && acl.dialect != Dialect::default() {
        return Err("an ACL dialect is set and no ACL file; set acl.file or --acl-file".into());
    }
    let acl = acl.file.as_deref().map(|file| Acl::load(file, acl.dialect)).transpose()?;
    let acl = acl.map(|acl| Arc::new(acl) as Arc<dyn Authorizer>);
    Ok(acl.into_iter().chain(plugins.authorizers.iter().cloned()).collect())
}
