//! A connection's state while interceptors have one of its messages.

use super::Connections;
use crate::access::hooks;
use crate::codec::{PacketId, QoS};
use crate::model::ClientId;
use crate::shard::keys::ConnectionSlot;

/// The PUBLISH that a connection is paused for.
#[derive(Clone, Copy)]
pub struct Intercepted {
    pub qos: QoS,
    pub id: Option<PacketId>,
    pub due_ms: u64,
}

impl Connections {
    /// Returns the connection as interceptors see it.
    pub fn hook_view(&mut self, slot: ConnectionSlot, client_id: &ClientId) -> hooks::Connection {
        let connection = self.get_mut(slot);
        if let Some(view) = connection.extra.as_ref().and_then(|extra| extra.hook_view.clone()) {
            return view;
        }
        let view = hooks::Connection(connection.presence(client_id).into());
        connection.extra.get_or_insert_default().hook_view.insert(view).clone()
    }

    /// Notes that interceptors have this PUBLISH. Returns false if they have an earlier one.
    pub fn begin_interception(&mut self, slot: ConnectionSlot, publish: Intercepted) -> bool {
        let intercepted = &mut self.get_mut(slot).extra.get_or_insert_default().intercepted;
        let is_free = intercepted.is_none();
        intercepted.get_or_insert(publish);
        is_free
    }

    pub fn end_interception(&mut self, slot: ConnectionSlot) -> Option<Intercepted> {
        self.get_mut(slot).extra.as_mut()?.intercepted.take()
    }
}
