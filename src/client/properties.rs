//! A message's MQTT 5 properties. MQTT 3.x does not carry them.

use super::Error;
use crate::Message;
use crate::codec::ForwardedProperty;
use crate::model::{MessageRef, wall_ms};
use std::time::Duration;

/// MQTT 5 properties. Setting one fails if it is longer than 65,535 bytes, or is text with U+0000.
impl Message {
    /// Returns the names and values of the user properties, in order.
    pub fn user_properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.forwarded_properties().filter_map(|label| match label {
            ForwardedProperty::User(name, value) => Some((name, value)),
            _ => None,
        })
    }

    pub fn content_type(&self) -> Option<&str> {
        self.forwarded_properties().find_map(|l| {
            if let ForwardedProperty::ContentType(text) = l { Some(text) } else { None }
        })
    }

    pub fn response_topic(&self) -> Option<&str> {
        self.forwarded_properties().find_map(|l| {
            if let ForwardedProperty::ResponseTopic(to) = l { Some(to) } else { None }
        })
    }

    pub fn correlation_data(&self) -> Option<&[u8]> {
        self.forwarded_properties().find_map(|l| {
            if let ForwardedProperty::CorrelationData(d) = l { Some(d) } else { None }
        })
    }

    /// Returns what is left of its lifetime, to the nearest second.
    pub fn expiry(&self) -> Option<Duration> {
        seconds_left(&self.0.view()).map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// Adds a user property, even if there is already one of that name.
    pub fn with_user_property(&self, name: &str, value: &str) -> Result<Self, Error> {
        self.with_forwarded_property(ForwardedProperty::User(name, value))
    }

    pub fn with_content_type(&self, content_type: &str) -> Result<Self, Error> {
        self.with_forwarded_property(ForwardedProperty::ContentType(content_type))
    }

    pub fn with_response_topic(&self, topic: &str) -> Result<Self, Error> {
        self.with_forwarded_property(ForwardedProperty::ResponseTopic(topic))
    }

    pub fn with_correlation_data(&self, data: impl AsRef<[u8]>) -> Result<Self, Error> {
        self.with_forwarded_property(ForwardedProperty::CorrelationData(data.as_ref()))
    }

    /// Sets its lifetime, which counts from now.
    #[must_use]
    pub fn with_expiry(&self, lifetime: Duration) -> Self {
        let expires_at_ms = Some(deadline_ms(lifetime));
        Self(MessageRef { expires_at_ms, ..self.0.view() }.to_message())
    }

    pub(crate) fn forwarded_properties(&self) -> impl Iterator<Item = ForwardedProperty<'_>> {
        ForwardedProperty::all(self.0.view().properties)
    }

    pub(crate) fn with_forwarded_property(&self, label: ForwardedProperty) -> Result<Self, Error> {
        let view = self.0.view();
        let properties =
            &label.added_to(view.properties).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self(MessageRef { properties, ..view }.to_message()))
    }
}

pub(super) fn deadline_ms(lifetime: Duration) -> u64 {
    wall_ms() + lifetime.min(Duration::from_secs(u32::MAX.into())).as_millis() as u64
}

/// Returns what is left of a message's lifetime, to the nearest second.
pub(super) fn seconds_left(message: &MessageRef) -> Option<u32> {
    let left_ms = message.expires_at_ms?.saturating_sub(wall_ms());
    Some(((left_ms + 500) / 1000).try_into().unwrap_or(u32::MAX))
}
