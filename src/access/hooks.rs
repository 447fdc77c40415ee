//! What an embedding program implements to change messages and to follow what happens.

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
    /// A client's messages come one at a time and in order. Wills do not come here.
    fn intercept(&self, client: &Connection, message: &Message) -> Action;

    /// Whether it may wait for something. It then runs on the hook pool while only its client waits.
    /// Otherwise it runs on a reactor, and must take microseconds.
    fn may_block(&self) -> bool {
        true
    }
}

/// What an [`Interceptor`] makes of a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Leaves it as it is.
    Pass,
    /// Publishes this instead, without authorizing it again.
    Change(Message),
    /// The message is acknowledged, counted, and goes nowhere.
    Drop,
}

/// Is told what happens, on a thread of its own: calls never overlap, and those for one client id
/// come in the order in which things happened. A call that panics is logged and skipped.
///
/// The first five are never left out. An observer that is half of `hooks.observer_bytes` behind
/// misses the calls about messages; at all of it, new connections and subscriptions wait for it.
#[allow(unused_variables)]
pub trait Observer: Send + 'static {
    /// A client was admitted. The end of its id's previous connection has been told before.
    fn connected(&mut self, client: &Connection) {}

    /// The client sent DISCONNECT.
    fn disconnected(&mut self, client: &Connection, ending: &Ending) {}

    /// The connection ended in any other way, a takeover and a crash of the broker included.
    fn connection_lost(&mut self, client: &Connection, ending: &Ending) {}

    /// A filter was granted, at `qos`.
    fn subscribed(&mut self, client_id: &str, filter: &str, qos: QoS) {}

    /// The client gave up a filter. The end of a session ends its filters without this call.
    fn unsubscribed(&mut self, client_id: &str, filter: &str) {}

    /// A client's message or its will was taken.
    fn published(&mut self, client_id: &str, message: &Message) {}

    /// A subscriber answered with PUBACK or PUBREC.
    fn acknowledged(&mut self, client_id: &str, message: &Message) {}

    /// Messages to or from this client were dropped. For a shared group's backlog, `client_id` is
    /// its filter.
    fn dropped(&mut self, client_id: &str, reason: DropReason, count: u64) {}

    /// Asked once. False spares the broker the last three calls, and a copy of each message.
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
    /// The assigned one, if the client gave none.
    pub fn client_id(&self) -> &str {
        self.0.client_id.as_str()
    }

    /// The user that it authenticated as, or else the name that it gave.
    pub fn username(&self) -> Option<&str> {
        self.0.username.as_deref()
    }

    /// The client's own, also behind a PROXY header.
    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Names the connection. It only grows for a client id, also across restarts.
    pub fn epoch(&self) -> u64 {
        self.0.epoch.0
    }
}

impl Ending {
    /// As in the `disconnected` event, such as `takenover` or `keepalive_timeout`.
    pub fn reason(&self) -> &'static str {
        self.reason.name()
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

/// Runs interceptors in turn, each on what the one before left. `None` if one panics.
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
