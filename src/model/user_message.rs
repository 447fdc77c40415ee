//! A message as the library's users see it.

use super::{MessageBuf, MessageRef};
use crate::codec::QoS;
use crate::topic::{TopicError, TopicName};
use std::fmt;

/// An application message. Clones share their bytes, and MQTT 5 properties stay with it.
#[derive(Clone, PartialEq, Eq)]
pub struct Message(pub(crate) MessageBuf);

/// Why some text is no topic that can be published to, or no filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the topic {0}")]
pub struct InvalidTopic(pub(crate) TopicError);

impl Message {
    /// At QoS 0, and not retained.
    pub fn new(topic: &str, payload: impl AsRef<[u8]>) -> Result<Self, InvalidTopic> {
        Ok(Self(MessageRef::new(writable(topic)?, payload.as_ref(), QoS::AtMostOnce).to_message()))
    }

    pub fn topic(&self) -> &str {
        self.0.topic().as_str()
    }

    pub fn payload(&self) -> &[u8] {
        self.0.view().payload
    }

    pub fn qos(&self) -> QoS {
        self.0.view().qos
    }

    pub fn retain(&self) -> bool {
        self.0.view().retain
    }

    pub fn with_topic(&self, topic: &str) -> Result<Self, InvalidTopic> {
        Ok(Self(MessageRef { topic: writable(topic)?, ..self.0.view() }.to_message()))
    }

    #[must_use]
    pub fn with_payload(&self, payload: impl AsRef<[u8]>) -> Self {
        Self(MessageRef { payload: payload.as_ref(), ..self.0.view() }.to_message())
    }

    #[must_use]
    pub fn with_qos(&self, qos: QoS) -> Self {
        Self(MessageRef { qos, ..self.0.view() }.to_message())
    }

    #[must_use]
    pub fn with_retain(&self, retain: bool) -> Self {
        Self(MessageRef { retain, ..self.0.view() }.to_message())
    }
}

fn writable(topic: &str) -> Result<TopicName<'_>, InvalidTopic> {
    let name = TopicName::new(topic.as_bytes()).map_err(InvalidTopic)?;
    if name.is_system() { Err(InvalidTopic(TopicError::System)) } else { Ok(name) }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = self.topic();
        let bytes = self.payload().len();
        write!(f, "Message({topic:?}, {bytes} bytes, {:?}, retain: {})", self.qos(), self.retain())
    }
}
