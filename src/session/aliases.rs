use crate::codec::DecodeError;
use crate::model::EndReason;
use crate::topic::TopicName;
use ahash::HashMap;
use std::sync::Arc;

/// One connection's topic aliases, in both directions. [MQTT-3.3.2-7]
#[derive(Default)]
pub struct Aliases {
    inbound: HashMap<u16, Arc<[u8]>>,
    outbound: HashMap<Box<[u8]>, u16>,
}

impl Aliases {
    /// Returns the topic that a client's alias stands for, after binding it to `topic` if one came with it.
    pub fn resolve(
        &mut self,
        alias: u16,
        topic: Option<TopicName>,
        maximum: u16,
    ) -> Result<Arc<[u8]>, EndReason> {
        if alias == 0 || alias > maximum {
            return Err(EndReason::TopicAliasInvalid(alias, maximum)); // [MQTT-3.3.2-8] [MQTT-3.3.2-9]
        }
        if let Some(topic) = topic {
            self.inbound.insert(alias, topic.as_bytes().into());
        }
        let unbound = DecodeError::Protocol("a topic alias that was never given a topic");
        self.inbound.get(&alias).cloned().ok_or(unbound.into())
    }

    /// Returns the alias that the client already knows for `topic`.
    pub fn known(&self, topic: TopicName) -> Option<u16> {
        self.outbound.get(topic.as_bytes()).copied()
    }

    /// Gives `topic` the next alias, if any is left. The first topics keep theirs. [MQTT-3.3.2-11]
    pub fn assign(&mut self, topic: TopicName, maximum: u16) -> Option<u16> {
        let alias = (self.outbound.len() as u16).checked_add(1).filter(|&next| next <= maximum)?;
        self.outbound.insert(topic.as_bytes().into(), alias);
        Some(alias)
    }
}
