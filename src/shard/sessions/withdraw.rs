//! Takes out of a member's session what can go back to its shared groups.

use super::{Flows, Sessions};
use crate::model::StoredId;
use crate::routing::Group;
use crate::session::{Inflight, QueuedMessage, SessionKey};
use crate::shard::context::Context;
use crate::wal::{LogWriter, Record};
use std::collections::BTreeMap;
use std::sync::Arc;

/// One group's messages, of which the log still has that the member holds them.
#[must_use]
pub struct Withdrawn {
    pub group: Arc<Group>,
    member: StoredId,
    is_durable: bool,
    sent: Vec<Inflight>,
    queued: Vec<QueuedMessage>,
}

/// Which of a member's messages go back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returning {
    Queued,
    /// Its session ends, so those that it has been sent at QoS 1 go back too.
    QueuedAndUnacknowledged,
}

impl Sessions {
    /// Takes out messages that came through groups which still exist.
    pub fn withdraw_shared(
        &mut self,
        cx: &mut Context,
        key: SessionKey,
        returning: Returning,
    ) -> Vec<Withdrawn> {
        let entry = &self.entries[key];
        let Some(handle) = entry.flows else { return Vec::new() };
        let Flows { queue, inflight, .. } = &mut self.flows[handle];
        let mut groups = BTreeMap::new();
        let interest = &cx.shared.interest;
        let mut exists = |id| groups.entry(id).or_insert_with(|| interest.group(id)).is_some();
        let mut queued = queue.withdraw(&mut exists, &mut cx.accounting);
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        if returning == Returning::QueuedAndUnacknowledged {
            for message in inflight.extract(
                |message| message.returnable_to().is_some_and(&mut exists),
                &mut cx.accounting.memory,
            ) {
                sent.entry(message.returnable_to()).or_default().push(message);
            }
        }
        let withdrawn = groups.into_values().flatten().map(|group| Withdrawn {
            member: entry.session.id(),
            is_durable: entry.session.is_durable(),
            sent: sent.remove(&Some(group.id)).unwrap_or_default(),
            queued: queued.remove(&group.id).unwrap_or_default(),
            group,
        });
        withdrawn.collect()
    }
}

impl Withdrawn {
    /// Logs that the member no longer has the messages, and returns them in order. They have to be
    /// logged for the group in the same frame.
    pub fn log(self, wal: &mut LogWriter) -> Vec<QueuedMessage> {
        let session = self.member;
        let mut messages = Vec::new();
        for Inflight { id, message, .. } in self.sent {
            if self.is_durable {
                wal.record(Record::InflightDone { session, id });
            }
            messages.extend(message);
        }
        if self.queued.iter().any(|queued| queued.entry.stored.is_some()) {
            wal.record(Record::Withdraw { session, group: self.group.id });
        }
        messages.extend(self.queued);
        messages
    }
}
