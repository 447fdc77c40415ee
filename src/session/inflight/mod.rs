mod memory;

use super::QueuedMessage;
use crate::codec::{PacketId, QoS};
use crate::model::{MemoryTally, StoredId};
use crate::wal::{LogWriter, QueueEntry, Record};
use std::borrow::Cow;
use std::collections::VecDeque;

/// With this much unacknowledged, a session's window is shut whatever its count.
const WINDOW_BYTES: usize = 16 << 20;

/// A QoS 1 or 2 message that has been sent and is not fully acknowledged.
pub struct Inflight {
    pub id: PacketId,
    pub awaiting: Awaiting,
    pub sent_at_ms: u64,
    /// Kept only if it may have to be sent again, here or to another member of a group. A logged one
    /// needs no body until then.
    pub message: Option<QueuedMessage>,
}

/// PUBACK, PUBREC or PUBCOMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    Ack,
    Rec,
    Comp,
}

/// A session's messages in flight, in the order sent. [MQTT-4.6.0-1]
#[derive(Default)]
pub struct InflightWindow {
    list: VecDeque<Inflight>,
    /// How many at the back the present connection has not had.
    unsent: usize,
    message_bytes: usize,
    /// How much of that the log has been told is live.
    noted_bytes: usize,
    /// How many ids after the last one given out are known to be free.
    free_ids: usize,
    /// The bodies that are in memory, and those of them that the log has too.
    body_bytes: usize,
    logged_body_bytes: usize,
    is_loading: bool,
}

impl InflightWindow {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Returns whether the connection has had all earlier messages in flight.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.unsent == 0
    }

    #[inline]
    pub fn has_room(&self, window: u16) -> bool {
        self.list.len() < window.into() && self.message_bytes < WINDOW_BYTES // [MQTT-3.3.4-9]
    }

    /// Returns the first id after `last` that no message has. There must be room.
    #[inline]
    pub fn next_id(&mut self, last: &mut PacketId) -> PacketId {
        if self.free_ids == 0 {
            self.skip_taken_ids(last);
        }
        self.free_ids -= 1;
        *last = last.next();
        *last
    }

    #[cold]
    fn skip_taken_ids(&mut self, last: &mut PacketId) {
        let first = last.next();
        let mut taken: Vec<_> = self.list.iter().map(|f| f.id.steps_from(first)).collect();
        taken.sort_unstable();
        let run = taken.iter().enumerate().take_while(|&(at, &steps)| at == steps).count();
        for _ in 0..run {
            *last = last.next();
        }
        self.free_ids = taken.get(run).copied().unwrap_or(u16::MAX.into()) - run;
    }

    #[inline(always)]
    pub fn push(&mut self, inflight: Inflight, memory: &mut MemoryTally) {
        if let Some(message) = &inflight.message {
            self.count_body(message, 1, memory);
        }
        self.message_bytes += inflight.bytes();
        self.list.push_back(inflight);
    }

    /// Returns where the message with this id is.
    #[inline]
    pub fn position(&self, id: PacketId) -> Option<usize> {
        id.position_in(&self.list, |inflight| inflight.id)
    }

    #[inline]
    pub fn awaiting(&self, at: usize) -> Awaiting {
        self.list[at].awaiting
    }

    /// Notes that PUBREC has come, and returns the message, which is never sent again. [MQTT-4.3.3-6]
    #[inline(always)]
    pub fn release(
        &mut self,
        at: usize,
        now_ms: u64,
        memory: &mut MemoryTally,
    ) -> Option<QueuedMessage> {
        let inflight = &mut self.list[at];
        inflight.awaiting = Awaiting::Comp;
        inflight.sent_at_ms = now_ms;
        self.take_message(at, memory)
    }

    /// Ends a flow, and returns its message if that was kept.
    #[inline(always)]
    pub fn remove(&mut self, at: usize, memory: &mut MemoryTally) -> Option<QueuedMessage> {
        let message = self.take_message(at, memory);
        self.unsent -= usize::from(at >= self.list.len() - self.unsent);
        if at == 0 {
            self.list.pop_front();
        } else {
            self.list.remove(at);
        }
        message
    }

    #[inline(always)]
    fn take_message(&mut self, at: usize, memory: &mut MemoryTally) -> Option<QueuedMessage> {
        let message = self.list[at].message.take()?;
        self.message_bytes -= message.entry.bytes as usize;
        self.count_body(&message, -1, memory);
        Some(message)
    }

    /// From here on, every message has to be sent again. [MQTT-4.4.0-1]
    pub fn rewind(&mut self) {
        self.unsent = self.list.len();
    }

    /// Returns the next message to send again, if the window lets it out.
    pub fn next_unsent(&self, window: u16) -> Option<usize> {
        let at = self.list.len() - self.unsent;
        (self.unsent > 0 && at < window.into()).then_some(at)
    }

    /// Returns those that the present connection has had.
    pub fn sent(&self) -> impl Iterator<Item = &Inflight> {
        self.list.range(..self.list.len() - self.unsent)
    }

    /// Returns `None` past those that the present connection has had.
    pub fn sent_at_ms(&self, at: usize) -> Option<u64> {
        self.sent().nth(at).map(|inflight| inflight.sent_at_ms)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Inflight> {
        self.list.iter()
    }

    /// Removes and returns those that `leaves` picks. For a session without a connection.
    pub fn extract(
        &mut self,
        leaves: impl FnMut(&Inflight) -> bool,
        memory: &mut MemoryTally,
    ) -> VecDeque<Inflight> {
        let (left, stayed): (_, VecDeque<_>) = self.take(memory).into_iter().partition(leaves);
        for inflight in stayed {
            self.push(inflight, memory);
        }
        self.rewind();
        left
    }

    #[inline]
    pub fn get(&self, at: usize) -> &Inflight {
        &self.list[at]
    }

    pub fn note_resent(&mut self, at: usize, now_ms: u64) {
        self.unsent = self.unsent.min(self.list.len() - at - 1);
        self.list[at].sent_at_ms = now_ms;
    }

    /// Removes them all.
    pub fn take(&mut self, memory: &mut MemoryTally) -> VecDeque<Inflight> {
        let list = std::mem::take(&mut self.list);
        for message in list.iter().filter_map(|inflight| inflight.message.as_ref()) {
            self.count_body(message, -1, memory);
        }
        self.unsent = 0;
        self.message_bytes = 0;
        self.free_ids = 0;
        list
    }

    /// For a durable session: tells the log how its messages in flight have grown or shrunk.
    #[inline]
    pub fn note_live(&mut self, wal: &mut LogWriter) {
        let before = std::mem::replace(&mut self.noted_bytes, self.message_bytes);
        wal.note_live(self.message_bytes as isize - before as isize);
    }

    /// Readies an empty list for another session.
    pub fn recycle(&mut self, large_bytes: usize) {
        self.list.shrink_to((large_bytes / size_of::<Inflight>()).max(128));
        self.free_ids = u16::MAX.into();
        self.is_loading = false;
    }

    /// Puts back a message from the log, whose id was not given out here.
    pub fn restore(&mut self, inflight: Inflight, memory: &mut MemoryTally) {
        self.push(inflight, memory);
        self.free_ids = 0;
    }
}

impl Inflight {
    /// Returns one that was sent in an earlier run, or by another node. The log has its body.
    pub fn restored(id: PacketId, entry: Option<QueueEntry>) -> Self {
        let awaiting = match &entry {
            None => Awaiting::Comp,
            Some(entry) if entry.qos == QoS::ExactlyOnce => Awaiting::Rec,
            Some(_) => Awaiting::Ack,
        };
        let message = entry.map(|entry| QueuedMessage { entry, body: None });
        Self { id, awaiting, sent_at_ms: 0, message }
    }

    /// Logs it for a durable session. The log must have its body.
    pub fn log(&self, session: StoredId, wal: &mut LogWriter) {
        let id = self.id;
        wal.record(match &self.message {
            Some(QueuedMessage { entry, .. }) => {
                Record::Inflight { session, id, routed: false, entry: Cow::Borrowed(entry) }
            }
            None => Record::Received { session, id },
        });
    }

    /// Returns the shared group that another member could be sent it through. A QoS 2 message
    /// stays with the member that has had it. [MQTT-4.8.2-5]
    pub fn returnable_to(&self) -> Option<StoredId> {
        let share = self.message.as_ref()?.entry.share()?;
        (self.awaiting == Awaiting::Ack).then_some(share.group)
    }
    #[inline]
    fn bytes(&self) -> usize {
        self.message.as_ref().map_or(0, |message| message.entry.bytes as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(inflight: &mut InflightWindow, last: &mut PacketId) -> PacketId {
        let id = inflight.next_id(last);
        let sent = Inflight { id, awaiting: Awaiting::Ack, sent_at_ms: 0, message: None };
        inflight.push(sent, &mut MemoryTally::default());
        id
    }

    #[test]
    fn ids_of_unacknowledged_messages_are_skipped_when_the_counter_wraps() {
        let mut inflight = InflightWindow::default();
        let mut last = PacketId::MAX;
        let mut stuck = Vec::new();
        for round in 0..200_000 {
            let id = send(&mut inflight, &mut last);
            assert!(!stuck.contains(&id), "{id:?} is still in flight");
            if [0, 1, 2, 700, 65_534].contains(&round) {
                stuck.push(id);
            } else {
                inflight.remove(inflight.position(id).unwrap(), &mut MemoryTally::default());
            }
        }
        assert_eq!(inflight.sent().map(|inflight| inflight.id).collect::<Vec<_>>(), stuck);
    }
}
