//! What a member that leaves returns to its shared groups.

use super::Shard;
use super::registry::Flows;
use crate::codec::QoS;
use crate::model::{DropReason, Record};
use crate::routing::Group;
use crate::session::{Awaiting, Entry, Flight};
use std::collections::BTreeMap;

impl Shard {
    /// Returns to their groups the messages that wait in a member's queue. If its
    /// session is `ending`, unacknowledged QoS 1 goes back too; QoS 2 never does. [MQTT-4.8.2-5]
    pub(super) fn hand_back(&mut self, session: u32, ending: bool) {
        let state = &self.sessions[session];
        let (owner, durable, Some(flows)) = (state.id, state.is_durable(), state.flows) else {
            return;
        };
        let group_of = |flight: &Flight| {
            let share = flight.kept.as_ref()?.0.share()?;
            (flight.awaiting == Awaiting::Ack).then_some(share.group)
        };
        let mut groups = BTreeMap::new();
        let mut is_alive =
            |id| groups.entry(id).or_insert_with(|| self.commons.interest.group(id)).is_some();
        let Flows { queue, flights, .. } = &mut self.flows[flows];
        let mut queued = queue.withdraw(&mut is_alive, &mut self.ledger);
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        if ending {
            for flight in flights.extract(|flight| group_of(flight).is_some_and(&mut is_alive)) {
                sent.entry(group_of(&flight)).or_default().push(flight);
            }
        }
        for (id, group) in groups {
            let Some(group) = group else { continue };
            let (journal, mut entries) = (&mut self.ledger.journal, Vec::new());
            for flight in sent.remove(&Some(id)).unwrap_or_default() {
                if durable {
                    journal.record(Record::Landed { session: owner, id: flight.id });
                }
                entries.extend(flight.kept.map(|(slip, body)| Entry { slip, body: Some(body) }));
            }
            let queued = queued.remove(&id).unwrap_or_default();
            if queued.iter().any(|entry| entry.slip.stored.is_some()) {
                journal.record(Record::Withdraw { session: owner, group: id });
            }
            entries.extend(queued);
            let count = entries.len() as u64;
            let mut entries = Some(entries);
            let is_open = self.add_to_backlog(&group, |shard, backlog| {
                let mut entries = entries.take().unwrap_or_default();
                entries.iter_mut().for_each(|entry| shard.make_impersonal(entry, &group));
                backlog.queue.push_front(id, entries, &mut shard.ledger);
            });
            if let Some(entries) = entries.filter(|_| !is_open) {
                entries.iter().for_each(|entry| self.ledger.end_hold(&entry.slip));
                self.counters.count_drops(DropReason::SessionEnded, count);
            }
        }
    }

    /// Strips a member's terms from an entry.
    fn make_impersonal(&mut self, Entry { slip, body }: &mut Entry, group: &Group) {
        self.ledger.end_hold(slip);
        let Some(share) = slip.extras.take().and_then(|extras| extras.share) else { return };
        slip.stored = slip.stored.or(share.held);
        (slip.qos, slip.retain) = (share.qos, share.retain);
        let unlogged = group.is_durable() && slip.stored.is_none() && slip.qos > QoS::AtMostOnce;
        if let Some(body) = body.as_ref().filter(|_| unlogged) {
            slip.stored = self.ledger.journal.record_message(body.view(), None, false);
        }
    }
}
