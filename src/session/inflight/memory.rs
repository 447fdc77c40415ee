//! Which bodies of the messages in flight are in memory. A logged one is read back to be sent again.

use super::{Inflight, InflightWindow};
use crate::codec::PacketId;
use crate::model::{Bodies, HeldBy, MemoryTally, SharedBytes, StoredId};
use crate::session::queue::{QueuedMessage, plan_load};
use ahash::HashMap;

impl InflightWindow {
    /// Returns the memory that it takes beside the bodies.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        self.list.capacity() * size_of::<Inflight>()
    }

    /// Returns the part of its list that it is not about to grow into.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        self.list.capacity().saturating_sub(2 * self.list.len()) * size_of::<Inflight>()
    }

    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    /// Returns how much of its memory is on disk too.
    #[inline]
    pub fn logged_bytes(&self) -> usize {
        self.logged_body_bytes
    }

    pub fn bodies(&self) -> impl Iterator<Item = &SharedBytes> {
        self.list.iter().filter_map(|it| Some(it.message.as_ref()?.body.as_ref()?.bytes()))
    }

    pub fn shrink(&mut self) {
        self.list.shrink_to(2 * self.list.len());
    }

    /// Returns whether the message at `at` has to be read from the disk before it is sent again.
    pub fn is_on_disk(&self, at: usize) -> bool {
        self.list[at].message.as_ref().is_some_and(|message| message.body.is_none())
    }

    /// Returns the bodies from `at` on to ask the store for, of about `most_bytes`, and the memory that
    /// they will take. Returns `None` if it has been asked already.
    pub fn start_load(&mut self, at: usize, most_bytes: usize) -> Option<(Vec<StoredId>, usize)> {
        if std::mem::replace(&mut self.is_loading, true) {
            return None;
        }
        let messages = self.list.range(at..).filter_map(|inflight| inflight.message.as_ref());
        let on_disk = messages.filter(|message| message.body.is_none());
        Some(plan_load(on_disk.map(|message| message.entry.clone()), most_bytes))
    }

    /// Takes in what `start_load` asked for. Returns the messages that the store does not have.
    pub fn finish_load(&mut self, bodies: Bodies, memory: &mut MemoryTally) -> Vec<PacketId> {
        self.is_loading = false;
        let bodies: HashMap<_, _> = bodies.into_iter().collect();
        let mut lost = Vec::new();
        let mut list = std::mem::take(&mut self.list);
        for Inflight { id, message, .. } in &mut list {
            let Some(message) = message.as_mut().filter(|it| it.body.is_none()) else { continue };
            let Some(body) = message.entry.stored.and_then(|id| bodies.get(&id)) else { continue };
            message.body.clone_from(body);
            self.count_body(message, 1, memory);
            lost.extend(body.is_none().then_some(*id));
        }
        self.list = list;
        lost
    }

    /// Lets go of every body that the log has.
    pub fn evict_bodies(&mut self, memory: &mut MemoryTally) {
        if self.logged_body_bytes == 0 {
            return;
        }
        let mut list = std::mem::take(&mut self.list);
        let messages = list.iter_mut().filter_map(|inflight| inflight.message.as_mut());
        for message in messages.filter(|message| message.entry.stored.is_some()) {
            self.count_body(message, -1, memory);
            message.body = None;
        }
        self.list = list;
    }

    /// Accounts for a body that comes (`sign` 1) or goes (-1), if the message has one.
    #[inline(always)]
    pub(super) fn count_body(
        &mut self,
        message: &QueuedMessage,
        sign: i32,
        memory: &mut MemoryTally,
    ) {
        let Some(body) = &message.body else { return };
        memory.count_body(body.bytes(), HeldBy::Queue, sign);
        let bytes = sign as isize * body.bytes().len() as isize;
        self.body_bytes = self.body_bytes.wrapping_add_signed(bytes);
        if message.entry.stored.is_some() {
            self.logged_body_bytes = self.logged_body_bytes.wrapping_add_signed(bytes);
        }
    }
}
