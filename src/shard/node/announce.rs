//! SUBSCRIBE in a cluster. The packet waits in its connection's input until every node knows its
//! filters, and until all that those nodes had acknowledged before has come.

use super::{Turn, Up, Uplink, Want};
use crate::codec::{Frame, Packet, Version};
use crate::model::EndReason;
use crate::shard::input::Client;
use crate::shard::pause::Pause;
use crate::shard::{ConnectionKey, Shard};
use std::mem;
use std::sync::Arc;

/// Filters that are wanted ahead of their subscriptions, until this is dropped.
pub struct Announcement {
    uplink: Arc<Uplink>,
    filters: Vec<Arc<str>>,
}

impl Announcement {
    pub fn new(uplink: Arc<Uplink>, filters: Vec<Arc<str>>) -> Self {
        uplink.send(Up::Turn(Turn { wants: wants(&filters, 1), ..Turn::default() }));
        Self { uplink, filters }
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if !self.filters.is_empty() {
            self.uplink.send(Up::Turn(Turn { wants: wants(&self.filters, -1), ..Turn::default() }));
        }
    }
}

fn wants(filters: &[Arc<str>], holders: i32) -> Vec<Want> {
    filters.iter().map(|filter| Want { filter: filter.clone(), holders, connected: 0 }).collect()
}

impl Shard {
    /// Returns whether this SUBSCRIBE has to wait.
    #[cold]
    pub(in crate::shard) fn announce_first(
        &mut self,
        client: Client,
        frame: Frame,
        version: Version,
    ) -> Result<bool, EndReason> {
        let is_announced = self.connections[client.slot]
            .extra
            .as_ref()
            .is_some_and(|extra| extra.announced.is_some());
        let Some(uplink) =
            self.outlet.as_ref().filter(|_| !is_announced).map(|outlet| outlet.uplink.clone())
        else {
            return Ok(false);
        };
        let Packet::Subscribe(subscribe) = Packet::decode(frame, version)? else {
            return Ok(false);
        };
        self.flush_burst();
        self.begin_change(client, subscribe.requests().count())?;
        let mut filters = Vec::new();
        for (filter, options, retain_handling) in subscribe.requests() {
            if filter.group().is_some() {
                // It joins now, or messages would be dealt to a node that has no member.
                let _ = self.subscribe(client, filter, options, retain_handling);
            } else if self
                .check_subscription(
                    client.session,
                    filter,
                    self.find_member(client.session, filter).is_none(),
                )
                .is_ok()
            {
                filters.push(filter.as_str().into());
            }
        }
        let (shard, key) = (self.id, self.connections.key(client.slot));
        let announcement = Announcement::new(uplink.clone(), filters);
        self.when_released(move || uplink.send(Up::Announce { shard, key, announcement }));
        Ok(true)
    }

    pub fn handle_announced(&mut self, key: ConnectionKey, announcement: Announcement) {
        let waits = |&slot: &u32| self.connections[slot].pause == Some(Pause::Cluster);
        if let Some(slot) = self.connections.slot(key).filter(waits) {
            self.connections[slot].extra.get_or_insert_default().announced = Some(announcement);
            self.release(key, Pause::Cluster);
        }
    }

    /// The subscriptions take the place of the announcement, with no moment in between.
    pub(in crate::shard) fn end_announcement(&mut self, slot: u32) {
        let announced =
            self.connections[slot].extra.as_mut().and_then(|extra| extra.announced.take());
        if let (Some(mut announced), Some(outlet)) = (announced, &mut self.outlet) {
            outlet.turn.wants.extend(wants(&mem::take(&mut announced.filters), -1));
        }
    }
}
