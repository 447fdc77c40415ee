use super::Sessions;
use super::filter_weight::FilterWeight;
use crate::model::{Class, Deadline};
use crate::session::SessionKey;
use crate::shard::connections::Connections;
use crate::shard::context::{Context, Timer};
use crate::topic::TopicFilter;

impl Sessions {
    /// Panics unless sessions agree with their indexes, subscribers and connections. Returns their timers.
    pub fn check_invariants(
        &self,
        cx: &Context,
        connections: &Connections,
    ) -> Vec<(Deadline, Timer)> {
        let mut timers = Vec::new();
        let mut flows_in_use = 0;
        let mut subscriptions = 0;
        for key in self.entries.keys() {
            self.check_session(cx, connections, key);
            timers.push((self.entries[key].timer, Timer::Session(key)));
            if let Some(flows) = self.flows(key) {
                assert_eq!(flows.session, key, "the owner of its flows");
                timers.push((flows.timer, Timer::Queue(key)));
                flows_in_use += 1;
            }
            for subscription in self.subscriptions(key) {
                assert_eq!(subscription.member.session, key, "the place of its subscription");
                let filter = TopicFilter::trusted(subscription.filter);
                assert_eq!(self.find_subscription(cx, key, filter), Some(subscription.key));
                subscriptions += 1;
            }
            let filters = self.subscriptions(key).map(|it| TopicFilter::trusted(it.filter));
            assert_eq!(self.entries[key].filter_weight, filters.map(FilterWeight::of).sum());
        }
        assert_eq!(flows_in_use, self.flows.lent(), "flows in use");
        let mut members = 0;
        for (slot, subscribers) in self.subscribers.slab.iter() {
            let is_unused = || self.subscribers.unused.iter().any(|key| key.slot() == slot);
            assert!(
                !subscribers.members.is_empty() || is_unused(),
                "{:?} has no subscriber",
                subscribers.filter
            );
            let persistent =
                subscribers.members.iter().filter(|it| self[it.session].is_persistent());
            assert_eq!(persistent.count(), subscribers.persistent_members as usize);
            members += subscribers.members.len();
        }
        assert_eq!(members, subscriptions, "subscriptions by filter and by session");
        for key in self.applications.iter().chain(&self.quota.large) {
            assert!(self.get(*key).is_some(), "{key:?} is listed and has been removed");
        }
        timers
    }

    fn check_session(&self, cx: &Context, connections: &Connections, key: SessionKey) {
        let entry = &self.entries[key];
        let session = &entry.session;
        let id = session.client_id();
        assert_eq!(cx.shared.owner(id), cx.id, "the shard of {id:?}");
        assert_eq!(self.find(id), Some(key), "the index of {id:?}");
        assert_eq!(
            session.class() == Class::Application,
            self.applications.contains(&key),
            "{id:?}"
        );
        let is_large = self.flows(key).is_some_and(|flows| flows.large_entry.is_some());
        assert_eq!(is_large, self.quota.large.contains(&key), "whether {id:?} is large");
        assert!(!entry.is_sendable || self.sendable.contains(&key), "{id:?} is not listed to send");
        assert!(session.is_persistent() || !session.is_durable(), "{id:?} is durable");
        match entry.connection {
            Some(slot) => {
                assert_eq!(connections[slot].session(), Some(key), "the connection of {id:?}");
                assert_eq!(entry.timer, Deadline::NEVER, "{id:?} is connected and may expire");
            }
            None => {
                assert!(
                    session.outlives_connection() || session.will().is_some(),
                    "{id:?} is over"
                );
                let is_timed = entry.timer != Deadline::NEVER;
                assert!(
                    is_timed || session.next_deadline() == Deadline::NEVER,
                    "{id:?} has no timer"
                );
            }
        }
    }
}
