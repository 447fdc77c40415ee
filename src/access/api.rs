//! What an embedding program implements to decide who enters and what they may do.

use super::ClientLimits;
use super::review::{Basis, Proof};
use crate::codec::{ReasonCode, Version};
use crate::model::Class;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

/// One link of a listener's authentication chain. If it panics, the client is refused.
pub trait Authenticator: Send + Sync + 'static {
    fn authenticate(&self, login: &Login<'_>) -> Verdict;

    /// Whether it hashes a password, reads a file or asks a service. A chain with such a link runs
    /// on the login pool, under a timeout. Any other runs on a reactor, and must take microseconds.
    fn may_block(&self) -> bool {
        true
    }

    /// Starts an MQTT 5 enhanced authentication, if this link knows `method`. The exchange then
    /// speaks for the link in place of `authenticate`, at CONNECT and at each re-authentication.
    fn begin_exchange(&self, method: &str) -> Option<Box<dyn Exchange>> {
        let _ = method;
        None
    }
}

/// A challenge and response over AUTH packets. Its steps run on the login pool.
pub trait Exchange: Send {
    /// `data` is the client's Authentication Data, from CONNECT at first and then from each AUTH.
    fn step(&mut self, login: &Login<'_>, data: &[u8]) -> Step;
}

#[non_exhaustive]
pub enum Step {
    /// Send this to the client, and wait for its answer.
    Challenge(Vec<u8>),
    /// The data, unless empty, goes to the client if it is admitted.
    Done(Verdict, Vec<u8>),
}

/// What a client presents. It is not `Debug`, because it holds a password.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Login<'a> {
    /// The assigned one, if the client gave none.
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// The client's own, also behind a PROXY header.
    pub address: SocketAddr,
    /// The listener's URL.
    pub listener: &'a str,
    pub version: Version,
    /// Verified against the listener's certificate authorities.
    pub certificate: Option<&'a Certificate>,
}

/// A client's TLS certificate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Certificate {
    pub der: Vec<u8>,
    /// Of its subject.
    pub common_name: Option<String>,
}

#[non_exhaustive]
pub enum Verdict {
    Allow(Grant),
    /// Ends the chain at once.
    Deny(Denial),
    /// Leaves it to the other links.
    Abstain,
}

/// The reason code that a refused client gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Denial {
    BadCredentials,
    NotAuthorized,
    Banned,
    ClientIdNotValid,
    ServerUnavailable,
    ServerBusy,
    QuotaExceeded,
}

/// What a link that allows a client says about it. Start from the default, and set fields.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Grant {
    /// Who the client has proved to be. Its session belongs to this user, and rules and events go
    /// by this name, whatever name its CONNECT gave. `None` is anonymous.
    pub user: Option<String>,
    /// These hold on top of the broker's authorizers: every one of them has to agree.
    pub permissions: Option<Arc<dyn Permissions>>,
    /// Each that is set replaces the listener's.
    pub limits: ClientLimits,
    /// Replaces the class that its client id would give it.
    pub class: Option<Class>,
    /// The connection ends then, unless it has authenticated again.
    pub expires_at: Option<SystemTime>,
    /// Its permissions say nothing about reading, and so do not open `$SYS`.
    pub(crate) only_limits_writes: bool,
    /// Set by a link that can make the grant again without the client.
    pub(crate) proof: Option<Proof>,
    /// Set by the other built-in links.
    pub(crate) basis: Option<Basis>,
    /// The login is for this client id alone, and so gets it from any other user.
    pub(crate) is_bound: bool,
}

/// Gives each admitted client its permissions. It is called as the last step of a login.
pub trait Authorizer: Send + Sync + 'static {
    fn permissions(&self, client: &Identity<'_>) -> Arc<dyn Permissions>;

    /// As for [`Authenticator::may_block`].
    fn may_block(&self) -> bool {
        true
    }
}

/// A client that has authenticated.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Identity<'a> {
    pub client_id: &'a str,
    /// [`Grant::user`].
    pub user: Option<&'a str>,
    pub address: SocketAddr,
}

/// What one client may do. These run on a reactor and must not block. The broker may remember an
/// answer for as long as the connection lasts. A panic counts as no.
pub trait Permissions: Send + Sync + 'static {
    /// Also asked of the will, at CONNECT.
    fn may_publish(&self, topic: &str) -> bool;

    /// `filter` comes without `$share/NAME/`.
    fn may_subscribe(&self, filter: &str) -> bool;

    /// Asked in place of `may_subscribe` for `$share/{name}/{filter}`.
    fn may_share(&self, name: &str, filter: &str) -> bool {
        let _ = name;
        self.may_subscribe(filter)
    }

    /// Asked before each delivery: of live, queued and retained messages, and through shared
    /// subscriptions.
    fn may_receive(&self, topic: &str) -> bool;
}

impl Grant {
    pub fn for_user(user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..Self::default() }
    }
}

impl Denial {
    pub(crate) fn code(self) -> ReasonCode {
        match self {
            Self::BadCredentials => ReasonCode::BAD_USER_NAME_OR_PASSWORD,
            Self::NotAuthorized => ReasonCode::NOT_AUTHORIZED,
            Self::Banned => ReasonCode::BANNED,
            Self::ClientIdNotValid => ReasonCode::CLIENT_ID_NOT_VALID,
            Self::ServerUnavailable => ReasonCode::SERVER_UNAVAILABLE,
            Self::ServerBusy => ReasonCode::SERVER_BUSY,
            Self::QuotaExceeded => ReasonCode::QUOTA_EXCEEDED,
        }
    }
}
