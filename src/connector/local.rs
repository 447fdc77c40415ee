//! Connections to the broker that a connector is part of: MQTT 5 over a socket pair, past all rules.

use crate::client::link::{Granted, Loss, Poller, Wire};
use crate::codec::{Connect, Version};
use crate::model::{ClientId, MessageRef};
use crate::reactor::{ReactorInput, ShardHandle};
use crate::shard::{Command, Reply, SharedState};
use mio::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Only a store that cannot write makes the broker take this long.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The shards that have a connector's session.
#[derive(Clone)]
pub struct LocalNode {
    pub shared: Arc<SharedState>,
    pub mailboxes: Arc<[ShardHandle]>,
}

pub struct Local {
    pub wire: Wire<UnixStream>,
    pub granted: Granted,
}

impl LocalNode {
    /// Sends the session's shard a command, and waits for the answer.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        id: &ClientId,
        with_reply: impl FnOnce(ClientId, Reply<T>) -> Command,
    ) -> Result<T, Loss> {
        let mailbox = &self.mailboxes[usize::from(self.shared.owner(id))];
        let answer = mailbox.ask(|reply| with_reply(id.clone(), reply));
        answer.recv_timeout(ANSWER_TIMEOUT).map_err(|_| Loss::Failed("it did not answer".into()))
    }

    /// Publishes what a connector says of itself, and waits for the sync. Like a presence event, it
    /// is never refused: a bridge has to start on a full store, in order to drain it.
    pub(super) fn publish(&self, message: MessageRef, id: &ClientId) -> Result<(), Loss> {
        let mailbox = &self.mailboxes[usize::from(self.shared.owner(id))];
        let synced = mailbox.ask(|reply| Command::PublishForConnector(message.to_message(), reply));
        synced.recv_timeout(ANSWER_TIMEOUT).map_err(|_| Loss::Failed("it cannot store".into()))
    }
}

impl Local {
    /// Resumes a connector's session, which never expires.
    pub fn resume(
        to: &LocalNode,
        id: &str,
        window: u16,
        poller: &mut Poller,
    ) -> Result<Self, Loss> {
        let connect = Connect {
            clean_start: false,
            session_expiry_s: u32::MAX,
            receive_maximum: window,
            ..Connect::new(Version::V5, id)
        };
        Self::open(to, &connect, poller)
    }

    /// A connection that leaves nothing behind.
    pub fn visit(to: &LocalNode, poller: &mut Poller) -> Result<Self, Loss> {
        Self::open(to, &Connect::new(Version::V5, ""), poller)
    }

    fn open(to: &LocalNode, connect: &Connect, poller: &mut Poller) -> Result<Self, Loss> {
        let (ours, theirs) = UnixStream::pair()?;
        to.mailboxes[0].send(ReactorInput::Embedded(theirs.into()));
        let mut wire = Wire::new(ours, None, poller)?;
        let granted = wire.greet(connect, Instant::now() + ANSWER_TIMEOUT, poller)?;
        Ok(Self { wire, granted })
    }
}
