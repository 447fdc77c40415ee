//! Control characters and noncharacters. A client may close its connection on being sent one, so one
//! client's text could keep another from ever receiving. New text is refused. What was stored without
//! the check, or comes from a node without it, is held back from subscribers.

use super::Shard;
use super::deliver::{DeliveryOptions, Outgoing};
use super::input::{Client, Handled};
use crate::codec::{Connect, DisallowedText, Field, PacketId, QoS, ReasonCode, without_disallowed};
use crate::model::{DropReason, EndReason, MessageBuf, MessageRef, Origin};
use crate::topic::{TopicFilter, first_disallowed};

/// For the parts of a CONNECT that other clients get to see.
pub(super) fn check_connect_text(connect: &Connect) -> Result<(), EndReason> {
    let found = DisallowedText::find(Field::ClientId, connect.client_id.as_bytes())
        .or_else(|| DisallowedText::find(Field::UserName, connect.username?.as_bytes()))
        .or_else(|| connect.will?.disallowed_text());
    found.map_or(Ok(()), |text| Err(EndReason::DisallowedText(text)))
}

impl Shard {
    /// What keeps a message from being passed on as it is.
    #[inline]
    pub(super) fn disallowed_text(&self, message: &MessageRef) -> Option<DisallowedText> {
        let found = DisallowedText::in_message(message.topic, message.properties);
        found.filter(|_| !self.settings.mqtt.allow_control_characters)
    }

    pub(super) fn refuses_filter(&self, filter: TopicFilter) -> bool {
        !self.settings.mqtt.allow_control_characters
            && first_disallowed(filter.as_str().as_bytes()).is_some()
    }

    /// For a PUBLISH that may hold such text. `None` if it is to be handled as any other.
    #[cold]
    pub(super) fn refuse_text(
        &mut self,
        client: Client,
        message: &MessageRef,
        id: Option<PacketId>,
    ) -> Option<Handled> {
        let text = self.disallowed_text(message)?;
        if !self.sessions[client.session].embedded {
            return Some(Err(EndReason::DisallowedText(text)));
        }
        let is_removal = message.retain && message.payload.is_empty();
        if is_removal && message.qos < QoS::ExactlyOnce && text.field() == Field::Topic {
            self.remove_retained_unannounced(*message);
            if let Some(id) = id {
                self.acknowledge(client, message.qos, id, ReasonCode::SUCCESS, true);
            }
            return Some(Ok(None));
        }
        // A bridge stays connected, and takes both codes as final.
        let code = match text.field() {
            Field::Topic => ReasonCode::TOPIC_NAME_INVALID,
            _ => ReasonCode::PAYLOAD_FORMAT_INVALID,
        };
        match id {
            // The bridge logs a refusal, and adds it to its own count.
            Some(_) => self.counters.count_drops(DropReason::DisallowedText, 1),
            None => self.note_drops(client.session, DropReason::DisallowedText, 1, Origin::Client),
        }
        self.nack(client, message.qos, id, code, &text.to_string());
        Some(Ok(None))
    }

    /// This is how an operator deletes a retained message that was stored without the check.
    fn remove_retained_unannounced(&mut self, empty: MessageRef) {
        // Only a message with a publisher's session can be refused.
        if self.outlet.is_some() {
            let _ = self.send_out(empty, None);
        } else {
            let mut out = Outgoing::new(MessageRef { properties: &[], ..empty });
            let _ = self.retain(&mut out, None, &[]);
        }
    }

    /// What can be passed on of a message that was accepted with such text: all but the properties
    /// that hold it. If the topic does, this counts a drop.
    #[cold]
    pub(super) fn salvage(&mut self, message: &MessageRef) -> Option<MessageBuf> {
        if first_disallowed(message.topic.as_bytes()).is_some() {
            self.note_topic_drop(message.topic.as_str(), DropReason::DisallowedText);
            return None;
        }
        Some(
            MessageRef { properties: &without_disallowed(message.properties), ..*message }
                .to_message(),
        )
    }

    #[cold]
    pub(super) fn send_salvaged(
        &mut self,
        client: Client,
        message: &MessageRef,
        terms: DeliveryOptions,
    ) {
        match self.salvage(message) {
            Some(rest) => self.send(client, &mut Outgoing::from_body(&rest, None), terms),
            None => self.remember_drops(client.session, DropReason::DisallowedText, 1),
        }
    }
}
