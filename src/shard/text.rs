//! Control characters and noncharacters. A client may close its connection on being sent one, so one
//! client's text could keep another from ever receiving. New text is refused. What was stored without
//! the check, or comes from a node without it, is held back from subscribers.

use super::context::Context;
use crate::codec::{Connect, DisallowedText, Field, without_disallowed};
use crate::model::{DropReason, MessageBuf, MessageRef};
use crate::topic::{TopicFilter, first_disallowed};

/// Finds such text in the parts of a CONNECT that other clients get to see.
pub fn disallowed_in_connect(cx: &Context, connect: &Connect) -> Option<DisallowedText> {
    if cx.settings.mqtt.allow_control_characters {
        return None;
    }
    DisallowedText::find(Field::ClientId, connect.client_id.as_bytes())
        .or_else(|| DisallowedText::find(Field::UserName, connect.username?.as_bytes()))
        .or_else(|| connect.will?.disallowed_text())
}

/// Finds the text that keeps a message from being passed on as it is.
#[inline]
pub fn disallowed_in_message(cx: &Context, message: &MessageRef) -> Option<DisallowedText> {
    let found = DisallowedText::in_message(message.topic, message.properties);
    found.filter(|_| !cx.settings.mqtt.allow_control_characters)
}

pub fn is_disallowed_filter(cx: &Context, filter: TopicFilter) -> bool {
    !cx.settings.mqtt.allow_control_characters
        && first_disallowed(filter.as_str().as_bytes()).is_some()
}

/// Returns the message without the properties that hold such text. If its topic does, this counts a
/// drop and returns `None`.
#[cold]
pub fn salvage(cx: &mut Context, message: &MessageRef) -> Option<MessageBuf> {
    if first_disallowed(message.topic.as_bytes()).is_some() {
        cx.monitor.report_topic_drop(message.topic.as_str(), DropReason::DisallowedText);
        return None;
    }
    let properties = without_disallowed(message.properties);
    Some(MessageRef { properties: &properties, ..*message }.to_message())
}
