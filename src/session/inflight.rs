use crate::codec::PacketId;
use crate::model::MessageBuf;
use crate::wal::{LogWriter, QueueEntry};
use std::collections::VecDeque;

/// With this much unacknowledged, a session's window is shut whatever its count.
const WINDOW_BYTES: usize = 16 << 20;

/// A QoS 1 or 2 message that has been sent and is not fully acknowledged.
pub struct Inflight {
    pub id: PacketId,
    pub awaiting: Awaiting,
    pub sent_at_ms: u64,
    /// Kept only if it may have to be sent again, here or to another member of a group.
    pub kept: Option<(QueueEntry, MessageBuf)>,
}

/// PUBACK, PUBREC or PUBCOMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    Ack,
    Rec,
    Comp,
}

/// A session's flights in the order sent. [MQTT-4.6.0-1]
#[derive(Default)]
pub struct InflightWindow {
    list: VecDeque<Inflight>,
    /// How many at the back the present connection has not had.
    unsent: usize,
    kept_bytes: usize,
    /// How much of that the log has been told is live.
    noted_bytes: usize,
    /// How many ids after the last one given out are known to be free.
    free_ids: usize,
}

impl InflightWindow {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Whether the connection has had all earlier flights.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.unsent == 0
    }

    #[inline]
    pub fn has_room(&self, window: u16) -> bool {
        self.list.len() < window.into() && self.kept_bytes < WINDOW_BYTES // [MQTT-3.3.4-9]
    }

    /// The first id after `last` that no flight has. There must be room.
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
        (0..run).for_each(|_| *last = last.next());
        self.free_ids = taken.get(run).copied().unwrap_or(u16::MAX.into()) - run;
    }

    #[inline]
    pub fn push(&mut self, flight: Inflight) {
        self.kept_bytes += flight.bytes();
        self.list.push_back(flight);
    }

    /// Where the flight with this id is.
    #[inline]
    pub fn position(&self, id: PacketId) -> Option<usize> {
        id.position_in(&self.list, |flight| flight.id)
    }

    #[inline]
    pub fn awaiting(&self, at: usize) -> Awaiting {
        self.list[at].awaiting
    }

    /// PUBREC has come, so the message is never sent again. [MQTT-4.3.3-6]
    #[inline]
    pub fn release(&mut self, at: usize, now_ms: u64) {
        let flight = &mut self.list[at];
        self.kept_bytes -= flight.bytes();
        (flight.awaiting, flight.kept, flight.sent_at_ms) = (Awaiting::Comp, None, now_ms);
    }

    #[inline]
    pub fn remove(&mut self, at: usize) -> Option<Inflight> {
        self.unsent -= usize::from(at >= self.list.len() - self.unsent);
        let flight = if at == 0 { self.list.pop_front() } else { self.list.remove(at) }?;
        self.kept_bytes -= flight.bytes();
        Some(flight)
    }

    /// `release`, if that flight awaits PUBREC and keeps nothing.
    #[inline(always)]
    pub fn release_unkept(&mut self, id: PacketId, now_ms: u64) -> bool {
        let flight = self.position(id).map(|at| &mut self.list[at]);
        let flight =
            flight.filter(|flight| flight.awaiting == Awaiting::Rec && flight.kept.is_none());
        flight
            .map(|flight| (flight.awaiting, flight.sent_at_ms) = (Awaiting::Comp, now_ms))
            .is_some()
    }

    /// Ends the first flight if it is that one, has been sent, and keeps nothing.
    #[inline(always)]
    pub fn land_first(&mut self, id: PacketId, awaiting: Awaiting) -> bool {
        let is_it = |first: &mut Inflight| {
            first.id == id && first.awaiting == awaiting && first.kept.is_none()
        };
        self.unsent == 0
            && self.list.front_mut().is_some_and(is_it)
            && self.list.pop_front().is_some()
    }

    /// From here on, every flight has to be sent again. [MQTT-4.4.0-1]
    pub fn rewind(&mut self) {
        self.unsent = self.list.len();
    }

    /// The next flight to send again, if the window lets it out. It then counts as sent.
    pub fn take_unsent(&mut self, window: u16) -> Option<usize> {
        let at = self.list.len() - self.unsent;
        let due = self.unsent > 0 && at < window.into();
        self.unsent -= usize::from(due);
        due.then_some(at)
    }

    /// Those that the present connection has had.
    pub fn sent(&self) -> impl Iterator<Item = &Inflight> {
        self.list.range(..self.list.len() - self.unsent)
    }

    /// `None` past those that the present connection has had.
    pub fn sent_at_ms(&self, at: usize) -> Option<u64> {
        self.sent().nth(at).map(|flight| flight.sent_at_ms)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Inflight> {
        self.list.iter()
    }

    /// Removes and returns those that `leaves` picks. For a session without a connection.
    pub fn extract(&mut self, leaves: impl FnMut(&Inflight) -> bool) -> VecDeque<Inflight> {
        let (left, stayed): (_, VecDeque<_>) = self.take().into_iter().partition(leaves);
        stayed.into_iter().for_each(|flight| self.push(flight));
        self.rewind();
        left
    }

    pub fn get_mut(&mut self, at: usize) -> &mut Inflight {
        &mut self.list[at]
    }

    /// Removes them all.
    pub fn take(&mut self) -> VecDeque<Inflight> {
        (self.unsent, self.kept_bytes, self.free_ids) = (0, 0, 0);
        std::mem::take(&mut self.list)
    }

    /// For a durable session: tells the log how its flights have grown or shrunk.
    #[inline]
    pub fn note_live(&mut self, wal: &mut LogWriter) {
        let before = std::mem::replace(&mut self.noted_bytes, self.kept_bytes);
        wal.note_live(self.kept_bytes as isize - before as isize);
    }

    /// Readies an empty list for another session.
    pub fn recycle(&mut self, large_bytes: usize) {
        self.list.shrink_to((large_bytes / size_of::<Inflight>()).max(128));
        self.free_ids = u16::MAX.into();
    }

    /// Puts back a flight from the log, whose id was not given out here.
    pub fn restore(&mut self, flight: Inflight) {
        self.push(flight);
        self.free_ids = 0;
    }
}

impl Inflight {
    #[inline]
    fn bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, |(entry, _)| entry.bytes as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(flights: &mut InflightWindow, last: &mut PacketId) -> PacketId {
        let id = flights.next_id(last);
        flights.push(Inflight { id, awaiting: Awaiting::Ack, sent_at_ms: 0, kept: None });
        id
    }

    #[test]
    fn ids_of_unacknowledged_flights_are_skipped_when_the_counter_wraps() {
        let (mut flights, mut last) = (InflightWindow::default(), PacketId::MAX);
        let mut stuck = Vec::new();
        for round in 0..200_000 {
            let id = launch(&mut flights, &mut last);
            assert!(!stuck.contains(&id), "{id:?} is still in flight");
            if [0, 1, 2, 700, 65_534].contains(&round) {
                stuck.push(id);
            } else {
                flights.remove(flights.position(id).unwrap());
            }
        }
        assert_eq!(flights.sent().map(|flight| flight.id).collect::<Vec<_>>(), stuck);
    }
}
