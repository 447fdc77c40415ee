//! What an open connection has sent: its unhandled bytes, its topic aliases and its Receive Maximum.

use super::{Connections, FilterProgress, Pause};
use crate::model::EndReason;
use crate::shard::cluster::Announcement;
use crate::shard::context::Context;
use crate::shard::keys::ConnectionSlot;
use crate::shard::monitor::TapStart;
use crate::topic::TopicName;
use std::mem;
use std::sync::Arc;

impl Connections {
    /// Restarts a connection's keep-alive.
    #[inline]
    pub fn note_heard(&mut self, cx: &Context, slot: ConnectionSlot) {
        self.get_mut(slot).heard_at_ms = cx.now.ms;
    }

    /// Pauses a connection whose client sends without reading the answers.
    #[inline]
    pub fn pause_if_clogged(&mut self, slot: ConnectionSlot) {
        let connection = &self[slot];
        let is_clogged = connection.outbox.is_some_and(|outbox| self.outboxes[outbox].is_clogged());
        if is_clogged && connection.pause.is_none() && !connection.has_hung_up {
            self.pause(slot, Pause::Output);
        }
    }

    /// Returns the topic that an alias stands for, after binding it to `topic` if there is one.
    pub fn resolve_alias(
        &mut self,
        cx: &mut Context,
        slot: ConnectionSlot,
        alias: u16,
        topic: Option<TopicName>,
    ) -> Result<Arc<[u8]>, EndReason> {
        let maximum = cx.settings.mqtt.topic_aliases;
        self.change_buffers(cx, slot, |buffers| {
            buffers.aliases.get_or_insert_default().resolve(alias, topic, maximum)
        })
    }

    /// Counts a retained message from the client, and returns how much it had published before.
    pub fn count_retained(&mut self, slot: ConnectionSlot, bytes: usize) -> u16 {
        let count = &mut self.get_mut(slot).retained_bytes;
        mem::replace(count, count.saturating_add(bytes.try_into().unwrap_or(u16::MAX)))
    }

    /// Takes how far the SUBSCRIBE or UNSUBSCRIBE that is next in its input has been handled.
    pub fn take_progress(&mut self, slot: ConnectionSlot) -> Option<FilterProgress> {
        self.get_mut(slot).extra.as_mut()?.filters.take().map(|progress| *progress)
    }

    pub fn keep_progress(&mut self, slot: ConnectionSlot, progress: FilterProgress) {
        self.get_mut(slot).extra.get_or_insert_default().filters = Some(progress.into());
    }

    #[inline]
    pub fn has_progress(&self, slot: ConnectionSlot) -> bool {
        self[slot].extra.as_ref().is_some_and(|extra| extra.filters.is_some())
    }

    /// Fails if one more QoS 1 or 2 message from the client is over the broker's Receive Maximum.
    #[inline(always)]
    pub fn check_receive_maximum(
        &self,
        cx: &Context,
        slot: ConnectionSlot,
    ) -> Result<(), EndReason> {
        let connection = &self[slot];
        if connection.is_v5() {
            let held = connection.outbox.map_or(0, |outbox| self.outboxes[outbox].held_quota());
            let maximum = cx.settings.mqtt.receive_maximum.get();
            if held + usize::from(connection.unreleased) >= maximum.into()
                && !connection.has_open_window
            {
                return Err(EndReason::ReceiveMaximumExceeded(maximum)); // [MQTT-3.3.4-7]
            }
        }
        Ok(())
    }

    /// Counts a QoS 2 message from the client that has begun (1) or ceased (-1) to await PUBREL.
    #[inline(always)]
    pub fn count_unreleased(&mut self, slot: ConnectionSlot, change: i16) {
        let unreleased = &mut self.get_mut(slot).unreleased;
        *unreleased = unreleased.saturating_add_signed(change);
    }

    /// Returns the announcement of the SUBSCRIBE that is next in its input, once all nodes know its
    /// filters.
    pub fn announcement(&self, slot: ConnectionSlot) -> Option<&Announcement> {
        self[slot].extra.as_ref()?.announcement.as_deref()
    }

    /// Lets a SUBSCRIBE that has waited for the cluster go on.
    pub fn handle_announced(&mut self, slot: ConnectionSlot, announcement: Announcement) {
        if self[slot].pause == Some(Pause::Cluster) {
            self.get_mut(slot).extra.get_or_insert_default().announcement =
                Some(Box::new(announcement));
            self.pause(slot, Pause::Turn);
        }
    }

    pub fn take_announcement(&mut self, slot: ConnectionSlot) -> Option<Announcement> {
        self.get_mut(slot).extra.as_mut()?.announcement.take().map(|boxed| *boxed)
    }

    /// Returns where a trace of the connection would begin.
    pub fn tap_start(&self, slot: ConnectionSlot) -> TapStart<'_> {
        let connection = &self[slot];
        TapStart {
            connection: self.key(slot),
            version: connection.encoder.version,
            input: connection.input(),
            unwritten_bytes: connection
                .outbox
                .map_or(0, |outbox| self.outboxes[outbox].ready.len()),
        }
    }
}
