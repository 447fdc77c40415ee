//! What a bridge does on the local broker beside forwarding: it subscribes, saves its state, and
//! publishes whether it is up.

use super::BridgeStatus;
use super::config::{BridgeConfig, state_message};
use super::state::BridgeState;
use crate::client::connection::{ConnectionError, Poller};
use crate::codec::{Connect, PacketId, QoS, ReasonCode, RetainHandling, ServerPacket};
use crate::codec::{SubscriptionOptions, Version};
use crate::connector::running::Control;
use crate::connector::{LocalError, LocalNode};
use crate::model::{BRIDGE_ID_PREFIX, ClientId, MessageRef, wall_ms};
use crate::topic::{TopicFilter, TopicName};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct LocalSide {
    pub node: LocalNode,
    pub poller: Poller,
    pub control: Arc<Control>,
    pub state: BridgeState,
    pub status: Arc<Mutex<BridgeStatus>>,
    /// The local session has its subscriptions.
    pub is_prepared: bool,
}

impl LocalSide {
    /// Brings the local session's subscriptions in line with the configuration. Returns a filter
    /// that the broker refuses, if there is one.
    pub fn prepare(
        &mut self,
        config: &BridgeConfig,
    ) -> Result<Option<(String, ReasonCode)>, LocalError> {
        // In a cluster, this fetches the session from the node that had it.
        let mut session = self.node.resume(&config.local_id, 1, &mut self.poller)?;
        if config.is_leftover {
            return Ok(None);
        }
        self.state = self.load(&config.local_id)?;
        let report =
            self.node.ask(&ClientId::new(&config.local_id), crate::shard::Command::Report)?;
        let had: BTreeSet<_> =
            report.subscriptions.iter().map(|(filter, _)| filter.to_string()).collect();
        // Saved first: once subscribed, a filter no longer shows that it has missed retained messages.
        let current = config.outbound.iter().filter(|rule| had.contains(&rule.filter));
        let keys: Vec<_> = current.chain(config.inbound.iter()).map(|rule| &rule.key).collect();
        self.state.settled.retain(|key| keys.contains(&key));
        self.save(config)?;

        let wanted = config.outbound.filters();
        let stale: Vec<_> = had.difference(&wanted).map(String::as_str).collect();
        session.unsubscribe(&stale, &mut self.poller)?;
        let filters: Vec<_> = config
            .outbound
            .iter()
            .map(|rule| (rule.filter.as_str(), rule.options(), RetainHandling::Never))
            .collect();
        let refused = session.subscribe(&filters, &mut self.poller)?;
        drop(session);
        self.announce(config, false)?;
        Ok(refused.map(|(filter, code)| (filter.into(), code)))
    }

    /// Reads the saved state from the retained message of `topic`.
    fn load(&mut self, topic: &str) -> Result<BridgeState, ConnectionError> {
        let mut local = self.node.connect(&Connect::new(Version::V5, ""), &mut self.poller)?;
        let filters = [topic, BRIDGE_ID_PREFIX]
            .map(|filter| (filter, SubscriptionOptions::default(), RetainHandling::Always));
        let out = &mut local.stream.output;
        local.negotiated.encoder.subscribe(out, PacketId::MAX, &filters);
        // This marker comes back behind the retained message, if there is one.
        let end = TopicName::trusted(BRIDGE_ID_PREFIX.as_bytes());
        let marker = MessageRef::new(end, &[], QoS::AtMostOnce);
        local.negotiated.encode_downgraded(out, marker, PacketId::MAX);
        let mut state = BridgeState::default();
        local.await_reply(&mut self.poller, |packet| {
            let ServerPacket::Publish(publish) = packet else { return None };
            if publish.topic != Some(end) {
                state = serde_json::from_slice(publish.payload).unwrap_or_default();
            }
            (publish.topic == Some(end) && !publish.retain).then_some(())
        })?;
        state.remote.retain(|filter| TopicFilter::new(filter).is_ok());
        Ok(state)
    }

    /// Writes the state to its retained message, and waits for the sync.
    pub fn save(&mut self, config: &BridgeConfig) -> Result<(), LocalError> {
        if config.is_leftover || self.control.is_aborted() {
            return Ok(());
        }
        let payload = serde_json::to_vec(&self.state).expect("the state is plain data");
        let topic = TopicName::trusted(config.local_id.as_bytes());
        let plain = MessageRef::new(topic, &payload, QoS::AtLeastOnce);
        self.node.publish(MessageRef { retain: true, ..plain }, &ClientId::new(&config.local_id))
    }

    /// Records in the status whether the bridge is up, and publishes that to the state topic.
    pub fn announce(&mut self, config: &BridgeConfig, is_up: bool) -> Result<(), LocalError> {
        let mut status = self.status.lock();
        status.connected = is_up;
        status.since = wall_ms();
        status.connects += u64::from(is_up);
        drop(status);
        let topic = config.state_topic.as_ref().filter(|_| !self.control.is_aborted());
        let Some(topic) = topic else { return Ok(()) };
        self.node.publish(state_message(topic, is_up), &ClientId::new(&config.local_id))
    }
}
