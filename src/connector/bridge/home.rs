//! What a bridge does at its own broker beside forwarding: its subscriptions, its memo, its state.

use super::BridgeStatus;
use super::memo::Memo;
use super::plan::{Plan, state};
use crate::client::link::{Loss, Poller};
use crate::codec::{QoS, ReasonCode};
use crate::connector::local::{Local, LocalNode};
use crate::model::{ClientId, MessageRef, wall_us};
use crate::topic::TopicName;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Home {
    pub node: LocalNode,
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
        let mut visit = Local::visit(&self.node, &mut self.poller)?;
        self.memo = visit.read_memo(&plan.local_id, &mut self.poller)?;
        drop(visit);
        let report =
            self.node.ask(&ClientId::new(&plan.local_id), crate::shard::Command::Report)?;
        let had: BTreeSet<_> =
            report.subscriptions.iter().map(|(filter, _)| filter.to_string()).collect();
        // Saved first: once subscribed, a filter no longer shows that it has missed retained messages.
        let current = plan.outbound.iter().filter(|rule| had.contains(&rule.filter));
        let keys: Vec<_> = current.chain(plan.inbound.iter()).map(|rule| &rule.key).collect();
        self.memo.settled.retain(|key| keys.contains(&key));
        self.save(plan)?;

        let mut session = Local::resume(&self.node, &plan.local_id, 1, &mut self.poller)?;
        session.unsubscribe(had.difference(&plan.outbound.filters()), &mut self.poller)?;
        let filters = plan.outbound.iter().map(|rule| (rule.filter.as_str(), rule.options()));
        let refused = session.subscribe(filters, &mut self.poller)?;
        drop(session);
        self.announce(plan, false)?;
        Ok(refused.map(|(filter, code)| (filter.into(), code)))
    }

    pub fn save(&mut self, plan: &Plan) -> Result<(), Loss> {
        let payload = serde_json::to_vec(&self.memo).expect("a memo is plain data");
        let topic = TopicName::trusted(plan.local_id.as_bytes());
        let plain = MessageRef::new(topic, &payload, QoS::AtLeastOnce);
        self.node.publish(MessageRef { retain: true, ..plain }, &ClientId::new(&plan.local_id))
    }

    pub fn announce(&mut self, plan: &Plan, is_up: bool) -> Result<(), Loss> {
        let mut status = self.status.lock();
        (status.connected, status.since) = (is_up, wall_us() / 1000);
        status.connects += u64::from(is_up);
        drop(status);
        let Some(topic) = &plan.state_topic else { return Ok(()) };
        self.node.publish(state(topic, is_up), &ClientId::new(&plan.local_id))
    }
}
