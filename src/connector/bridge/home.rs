//! What a bridge does at its own broker beside forwarding: its subscriptions, its memo, its state.

use super::local::Local;
use super::memo::Memo;
use super::plan::{Plan, state};
use super::{BridgeSettings, BridgeStatus};
use crate::client::link::{Loss, Poller};
use crate::codec::{QoS, ReasonCode, SubscriptionOptions};
use crate::model::{BRIDGE_ID_PREFIX, MessageRef, wall_us};
use crate::reactor::Address;
use crate::topic::TopicName;
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Home {
    pub address: Address,
    pub poller: Poller,
    pub memo: Memo,
    pub status: Arc<Mutex<BridgeStatus>>,
    /// The local session has its subscriptions.
    pub is_prepared: bool,
}

impl Home {
    /// Brings the local session's subscriptions in line with the plan. Returns a filter that the
    /// broker refuses, if there is one.
    pub fn prepare(&mut self, plan: &Plan) -> Result<Option<(String, ReasonCode)>, Loss> {
        self.memo =
            self.visit()?.read_memos(&mut self.poller)?.remove(&plan.local_id).unwrap_or_default();
        let wanted = plan.outbound.filters();
        // The memo names a filter for as long as the session may have it. Saved before the session
        // is attached, it also leaves the queue in the state that `save` explains.
        self.memo.local.extend(wanted.iter().cloned());
        self.save(plan)?;
        let mut session = Local::resume(&self.address, &plan.local_id, 1, &mut self.poller)?;
        if !session.granted.session_present {
            self.memo.settled.clear();
        }
        session.unsubscribe(self.memo.local.difference(&wanted), &mut self.poller)?;
        let own = SubscriptionOptions { qos: QoS::AtLeastOnce, ..SubscriptionOptions::default() };
        let filters = plan.outbound.iter().map(|rule| (rule.filter.as_str(), rule.options()));
        let filters = filters.chain([(plan.local_id.as_str(), own)]);
        let refused = session.subscribe(filters, &mut self.poller)?;
        drop(session);
        self.memo.local = wanted;
        let keys: Vec<_> =
            plan.outbound.iter().chain(plan.inbound.iter()).map(|r| &r.key).collect();
        self.memo.settled.retain(|key| keys.contains(&key));
        self.save(plan)?;
        self.announce(plan, false)?;
        Ok(refused.map(|(filter, code)| (filter.into(), code)))
    }

    /// Stops the queueing for bridges that are no longer configured. What they have queued stays
    /// until it is too old, in case they come back.
    pub fn retire_all_but(&mut self, all: &[BridgeSettings]) -> Result<(), Loss> {
        for (id, mut memo) in self.visit()?.read_memos(&mut self.poller)? {
            let name = id.strip_prefix(BRIDGE_ID_PREFIX).unwrap_or_default();
            if memo.local.is_empty() || all.iter().any(|bridge| bridge.name == name) {
                continue;
            }
            log::warn!("bridge {name:?} is no longer configured, so nothing more is queued for it");
            let mut session = Local::resume(&self.address, &id, 1, &mut self.poller)?;
            session.unsubscribe(memo.local.iter(), &mut self.poller)?;
            if !session.granted.session_present {
                Local::visit(&self.address, &id, &mut self.poller)?;
            }
            (memo.local, memo.settled) = Default::default();
            self.write(&id, &memo)?;
        }
        Ok(())
    }

    /// The session subscribes to its memo, so this also puts a message in its queue. Only while one
    /// is there does the broker queue retained QoS 0 messages for a session that is away.
    pub fn save(&mut self, plan: &Plan) -> Result<(), Loss> {
        self.write(&plan.local_id, &self.memo.clone())
    }

    pub fn announce(&mut self, plan: &Plan, is_up: bool) -> Result<(), Loss> {
        let mut status = self.status.lock();
        (status.connected, status.since) = (is_up, wall_us() / 1000);
        status.connects += u64::from(is_up);
        drop(status);
        let Some(topic) = &plan.state_topic else { return Ok(()) };
        self.visit()?.publish(state(topic, is_up), &mut self.poller)
    }

    fn write(&mut self, topic: &str, memo: &Memo) -> Result<(), Loss> {
        let payload = serde_json::to_vec(memo).map_err(|error| Loss::Failed(error.to_string()))?;
        let plain =
            MessageRef::new(TopicName::trusted(topic.as_bytes()), &payload, QoS::AtLeastOnce);
        self.visit()?.publish(MessageRef { retain: true, ..plain }, &mut self.poller)
    }

    fn visit(&mut self) -> Result<Local, Loss> {
        Local::visit(&self.address, "", &mut self.poller)
    }
}
