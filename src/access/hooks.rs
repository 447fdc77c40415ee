//! The traits that an embedding program implements to change messages and to observe events.

use crate::codec::{QoS, Version};
use crate::model::{self, DropReason, EndReason, Message, Presence};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// Sees each PUBLISH from a client after it is authorized, and before anything else does.
///
/// If it panics or runs out of time, the message is not acknowledged and that one client is
/// disconnected.
pub trait Interceptor: Send + Sync + 'static {
    /// Decides what happens to a message. A client's messages come one at a time and in order. Wills
    /// are not intercepted.
    fn intercept(&self, client: &Connection, message: &Message) -> Action;

    /// Returns whether it may block. If so, it runs on the hook pool, and only its client waits.
    /// Otherwise it runs on a reactor, and must take microseconds.
    fn may_block(&self) -> bool {
        true
    }
}

/// What an [`Interceptor`] does with a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Publishes the message unchanged.
    Pass,
    /// Publishes this instead, without authorizing it again.
    Change(Message),
    /// Acknowledges and counts the message, and does not deliver it.
    Drop,
}

/// Receives the broker's events on a thread of its own: calls never overlap, and those for one
/// client id come in the order in which things happened. A call that panics is logged and skipped.
///
/// Calls of the first five methods are never skipped. An observer whose backlog reaches half of
/// `hooks.observer_bytes` misses the calls about messages. At the full limit, new connections and
/// subscriptions wait for it.
#[allow(unused_variables)]
pub trait Observer: Send + 'static {
    /// A client was admitted. The end of its id's previous connection has already been reported.
    fn connected(&mut self, client: &Connection) {}

    /// The client sent DISCONNECT.
    fn disconnected(&mut self, client: &Connection, ending: &Ending) {}

    /// The connection ended in any other way, a takeover and a crash of the broker included.
    fn connection_lost(&mut self, client: &Connection, ending: &Ending) {}

    /// A filter was granted, at `qos`.
    fn subscribed(&mut self, client_id: &str, filter: &str, qos: QoS) {}

    /// The client unsubscribed. The end of a session removes its subscriptions without this call.
    fn unsubscribed(&mut self, client_id: &str, filter: &str) {}

    /// A client's message or its will was accepted.
    fn published(&mut self, client_id: &str, message: &Message) {}

    /// A subscriber answered with PUBACK or PUBREC.
    fn acknowledged(&mut self, client_id: &str, message: &Message) {}

    /// Messages to or from this client were dropped. For a shared group's backlog, `client_id` is
    /// its filter.
    fn dropped(&mut self, client_id: &str, reason: DropReason, count: u64) {}

    /// Returns whether the observer wants the last three calls. It is called once. Returning false
    /// saves the broker a copy of each message.
    fn wants_messages(&self) -> bool {
        true
    }
}

/// One connection of a client.
#[derive(Clone, Debug)]
pub struct Connection(pub(crate) Arc<Presence>);

/// How a connection ended. It displays as a sentence.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub(crate) reason: EndReason,
}

impl Connection {
    /// Returns the client id, which the broker assigned if the client gave none.
    pub fn client_id(&self) -> &str {
        self.0.client_id.as_str()
    }

    /// Returns the user that the client authenticated as, or else the name that it gave.
    pub fn username(&self) -> Option<&str> {
        self.0.username.as_deref()
    }

    /// Returns the client's address. Behind a PROXY header, it is the one that the header names.
    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Returns a number that identifies the connection. For one client id it only grows, also across
    /// restarts.
    pub fn epoch(&self) -> u64 {
        self.0.epoch.0
    }
}

impl Ending {
    /// Returns the reason as the `disconnected` event names it, such as `takenover` or
    /// `keepalive_timeout`.
    pub fn reason(&self) -> &'static str {
        self.reason.name()
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

/// Runs the interceptors in order, each on the result of the one before. Returns `None` if one panics.
pub(crate) fn intercept(
    chain: &[Arc<dyn Interceptor>],
    client: &Connection,
    message: Message,
) -> Option<Action> {
    model::guarded(|| {
        let step = |message, link: &Arc<dyn Interceptor>| match link.intercept(client, &message) {
            Action::Pass => Some(message),
            Action::Change(changed) => Some(changed),
            Action::Drop => None,
        };
        chain.iter().try_fold(message, step).map_or(Action::Drop, Action::Change)
    })
}
