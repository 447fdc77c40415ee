use crate::codec::DecodeError;
use crate::model::EndReason;
use crate::topic::TopicName;
use ahash::HashMap;
use std::sync::Arc;

/// What an alias takes beside its topic.
const ALIAS_BYTES: usize = 64;
/// A longer topic is sent in full, since a publisher could otherwise make a subscriber heavy.
const OUTBOUND_TOPIC_BYTES_MAX: usize = 1024;

/// One connection's topic aliases, in both directions. [MQTT-3.3.2-7]
#[derive(Default)]
pub struct Aliases {
    inbound: HashMap<u16, Arc<[u8]>>,
    outbound: HashMap<Box<[u8]>, u16>,
    bytes: usize,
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
            let old = self.inbound.insert(alias, topic.as_bytes().into());
            self.bytes += ALIAS_BYTES + topic.as_bytes().len();
            self.bytes -= old.map_or(0, |old| ALIAS_BYTES + old.len());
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
        if topic.as_bytes().len() > OUTBOUND_TOPIC_BYTES_MAX {
            return None;
        }
        self.outbound.insert(topic.as_bytes().into(), alias);
        self.bytes += ALIAS_BYTES + topic.as_bytes().len();
        Some(alias)
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }
}
