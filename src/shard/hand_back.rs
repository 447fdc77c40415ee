//! What a member that leaves returns to its shared groups.

use super::Shard;
use super::registry::Flows;
use crate::codec::QoS;
use crate::model::DropReason;
use crate::routing::Group;
use crate::session::{Awaiting, Inflight, QueuedMessage};
use crate::wal::Record;
use std::collections::BTreeMap;

impl Shard {
    /// Returns to their groups the messages that wait in a member's queue. If its
    /// session is `ending`, unacknowledged QoS 1 goes back too; QoS 2 never does. [MQTT-4.8.2-5]
    pub(super) fn hand_back(&mut self, session: u32, ending: bool) {
        let state = &self.sessions[session];
        let (owner, durable, Some(flows)) = (state.id, state.is_durable(), state.flows) else {
            return;
        };
        let group_of = |flight: &Inflight| {
            let share = flight.kept.as_ref()?.0.share()?;
            (flight.awaiting == Awaiting::Ack).then_some(share.group)
        };
        let mut groups = BTreeMap::new();
        let mut is_alive =
            |id| groups.entry(id).or_insert_with(|| self.shared.interest.group(id)).is_some();
        let Flows { queue, flights, .. } = &mut self.flows[flows];
        let mut queued = queue.withdraw(&mut is_alive, &mut self.accounting);
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        if ending {
            for flight in flights.extract(|flight| group_of(flight).is_some_and(&mut is_alive)) {
                sent.entry(group_of(&flight)).or_default().push(flight);
            }
        }
        for (id, group) in groups {
            let Some(group) = group else { continue };
            let (wal, mut queued_messages) = (&mut self.accounting.wal, Vec::new());
            for flight in sent.remove(&Some(id)).unwrap_or_default() {
                if durable {
                    wal.record(Record::InflightDone { session: owner, id: flight.id });
                }
                queued_messages.extend(
                    flight.kept.map(|(entry, body)| QueuedMessage { entry, body: Some(body) }),
                );
            }
            let queued = queued.remove(&id).unwrap_or_default();
            if queued.iter().any(|queued| queued.entry.stored.is_some()) {
                wal.record(Record::Withdraw { session: owner, group: id });
            }
            queued_messages.extend(queued);
            let count = queued_messages.len() as u64;
            let mut queued_messages = Some(queued_messages);
            let is_open = self.add_to_backlog(&group, |shard, backlog| {
                let mut queued_messages = queued_messages.take().unwrap_or_default();
                queued_messages.iter_mut().for_each(|queued| shard.make_impersonal(queued, &group));
                backlog.queue.push_front(id, queued_messages, &mut shard.accounting);
            });
            if let Some(queued_messages) = queued_messages.filter(|_| !is_open) {
                queued_messages.iter().for_each(|queued| self.accounting.end_hold(&queued.entry));
                self.counters.count_drops(DropReason::SessionEnded, count);
            }
        }
    }

    /// Strips a member's terms from an entry.
    fn make_impersonal(
        &mut self,
        QueuedMessage { entry, body }: &mut QueuedMessage,
        group: &Group,
    ) {
        self.accounting.end_hold(entry);
        let Some(share) = entry.extras.take().and_then(|extras| extras.share) else { return };
        entry.stored = entry.stored.or(share.held);
        (entry.qos, entry.retain) = (share.qos, share.retain);
        let unlogged = group.is_durable() && entry.stored.is_none() && entry.qos > QoS::AtMostOnce;
        if let Some(body) = body.as_ref().filter(|_| unlogged) {
            entry.stored = self.accounting.wal.record_message(body.view(), None, false);
        }
    }
}
