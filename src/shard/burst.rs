//! A run of QoS 0 messages for one large audience. It is delivered subscriber by subscriber and not
//! message by message, and those that get it as it is share one encoding of it.
//!
//! A burst lasts only while one read or one batch is handled, and whatever else could reach a
//! subscriber or change an audience flushes it first.

use super::Shard;
use super::audience::Member;
use super::deliver::{DeliveryOptions, Outgoing, SHARED_PAYLOAD_BYTES};
use crate::codec::{Encoder, QoS, SubscriptionOptions, Version};
use crate::model::{MessageRef, Origin, StoredId, SyncPoint};
use crate::session::SubscribersKey;
use std::ops::Range;
use std::sync::Arc;

/// For fewer, the extra copy costs more than it saves.
const MEMBERS_MIN: usize = 4;
/// A subscriber that has room takes a whole burst.
const BURST_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Burst {
    audience: Option<SubscribersKey>,
    bytes: Vec<u8>,
    /// Each with its publisher's session.
    messages: Vec<(Range<usize>, Option<StoredId>)>,
    payload_bytes: usize,
    /// For MQTT 3.x and for MQTT 5.
    packets: [Packets; 2],
}

/// Made for the first subscriber that needs them.
#[derive(Default)]
struct Packets {
    bytes: Vec<u8>,
    shared: Option<Arc<[u8]>>,
}

impl Burst {
    fn iter(&self) -> impl Iterator<Item = Outgoing<'_>> {
        self.messages.iter().map(|(range, source)| {
            let message = MessageRef::decode(&self.bytes[range.clone()]);
            let mut out = Outgoing::new(message.expect("a burst holds what was encoded"));
            out.routing.source = *source;
            out
        })
    }
}

impl Shard {
    /// Delivers to this shard's ordinary subscribers, now or with the burst.
    #[inline(always)]
    pub(super) fn deliver_locally(&mut self, audiences: &[SubscribersKey], out: &mut Outgoing) {
        if let &[audience] = audiences
            && self.audiences[audience].members.len() >= MEMBERS_MIN
            && out.message.qos == QoS::AtMostOnce
            && !out.message.retain
            && out.message.origin == Origin::Client
            && out.message.encoded_bytes() < SHARED_PAYLOAD_BYTES
        {
            return self.add_to_burst(audience, out);
        }
        self.flush_burst();
        self.deliver_to_audiences(audiences, out, |_| true);
    }

    #[inline(never)]
    fn add_to_burst(&mut self, audience: SubscribersKey, out: &Outgoing) {
        if self.burst.audience != Some(audience) || self.burst.bytes.len() > BURST_BYTES {
            self.flush_burst();
        }
        let (start, burst) = (self.burst.bytes.len(), &mut self.burst);
        out.message.encode(|piece| burst.bytes.extend_from_slice(piece));
        burst.messages.push((start..burst.bytes.len(), out.routing.source));
        burst.payload_bytes += out.message.payload.len();
        burst.audience = Some(audience);
        self.work += self.audiences[audience].members.len() * out.work();
    }

    #[inline(always)]
    pub(super) fn flush_burst(&mut self) {
        if let Some(audience) = self.burst.audience {
            self.deliver_burst(audience);
        }
    }

    #[inline(never)]
    fn deliver_burst(&mut self, audience: SubscribersKey) {
        let mut burst = std::mem::take(&mut self.burst);
        for place in 0..self.audiences[audience].members.len() {
            let member = self.audiences[audience].members[place];
            if self.send_as_it_is(&member, &mut burst).is_some() {
                continue;
            }
            for mut out in burst.iter() {
                if self.is_for(&member, &out) {
                    let terms = DeliveryOptions::new(&out.message, &member.options);
                    self.deliver(member.session, &mut out, terms);
                }
            }
        }
        burst.bytes.clear();
        burst.messages.clear();
        for packets in &mut burst.packets {
            packets.bytes.clear();
            packets.shared = None;
        }
        self.burst = Burst { audience: None, payload_bytes: 0, ..burst };
    }

    /// `None` if this member's messages have to be looked at one by one.
    #[inline(always)]
    fn send_as_it_is(&mut self, member: &Member, burst: &mut Burst) -> Option<()> {
        let client = self.ready_client(member.session, QoS::AtMostOnce)?;
        let (connection, rights) =
            (&self.connections[client.slot], &self.sessions[member.session].rights);
        let is_plain = member.options.id.is_none()
            && !member.options.no_local
            && !member.is_suspended
            && connection.alias_maximum == 0
            && connection.encoder.accepts_body(2 * SHARED_PAYLOAD_BYTES)
            && rights.as_ref().is_none_or(|rights| rights.is_unrestricted());
        is_plain.then_some(())?;

        let (version, at) = if connection.is_v5() { (Version::V5, 1) } else { (Version::V311, 0) };
        if burst.packets[at].bytes.is_empty() {
            self.encode_burst(burst, at, Encoder::new(version));
        }
        self.counters.sent.add(burst.messages.len() as u64);
        self.counters.payload_bytes_sent.add(burst.payload_bytes as u64);
        let output = self.outbox_of(client.slot).publish(SyncPoint::default());
        match &burst.packets[at] {
            Packets { shared: Some(shared), .. } => output.share(shared.clone(), shared.len()),
            Packets { bytes, .. } => output.bytes.extend_from_slice(bytes),
        }
        Some(())
    }

    #[cold]
    fn encode_burst(&self, burst: &mut Burst, at: usize, encoder: Encoder) {
        let (mut bytes, options) =
            (std::mem::take(&mut burst.packets[at].bytes), SubscriptionOptions::default());
        for Outgoing { message, .. } in burst.iter() {
            encoder.publish(
                &mut bytes,
                &self.packet(&message, DeliveryOptions::new(&message, &options)),
            );
            bytes.extend_from_slice(message.payload);
        }
        let shared = (bytes.len() >= SHARED_PAYLOAD_BYTES).then(|| bytes.as_slice().into());
        burst.packets[at] = Packets { bytes, shared };
    }
}
