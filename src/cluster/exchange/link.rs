//! Packets between two nodes, whole and in order over core NATS, which may lose any frame.

use super::wire::Receipt;
use bytes::Bytes;
use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

const RESEND_AFTER: Duration = Duration::from_millis(600);
/// With its window's bytes, this keeps a receiver from being a slow consumer to NATS.
const WINDOW_FRAMES: u64 = 1024;

/// One node's end, for one term of the other.
pub struct Link {
    /// Not yet confirmed.
    frames: VecDeque<Frame>,
    /// The number of the first of them.
    first: u64,
    received: u64,
    next: u64,
    /// Frames below this have been sent at least once.
    sent: u64,
    flying_bytes: usize,
    progress_at: Instant,
    /// Of the packets of messages among them.
    serials: VecDeque<u64>,
    pub message_bytes: usize,

    expected: u64,
    packet: Vec<u8>,
    packet_start: u64,
    /// Where the packets start that have come and are not yet confirmed.
    unconfirmed: VecDeque<u64>,
    /// The frame that was last found missing.
    missed: Option<u64>,
    wants_resend: bool,
    pub owes_receipt: bool,
    pub heard_at: Instant,
}

struct Frame {
    bytes: Bytes,
    is_last: bool,
    cargo: Option<Cargo>,
}

/// Marks a packet of messages.
#[derive(Clone, Copy)]
pub struct Cargo {
    /// Rises from one to the next.
    pub serial: u64,
    pub messages: u64,
    /// How many of them are not logged.
    pub loose: u64,
}

pub enum Arrival {
    Nothing,
    /// The first sign that frames were lost.
    Gap,
    Packet(Vec<u8>),
}

impl Link {
    pub fn new(now: Instant) -> Self {
        Self {
            frames: VecDeque::new(),
            first: 0,
            received: 0,
            next: 0,
            sent: 0,
            flying_bytes: 0,
            progress_at: now,
            serials: VecDeque::new(),
            message_bytes: 0,
            expected: 0,
            packet: Vec::new(),
            packet_start: 0,
            unconfirmed: VecDeque::new(),
            missed: None,
            // The other end may have begun before this one knew of it.
            wants_resend: true,
            owes_receipt: true,
            heard_at: now,
        }
    }

    pub fn push(&mut self, packet: Vec<u8>, cargo: Option<Cargo>, frame_bytes: usize) {
        let mut rest = Bytes::from(packet);
        while !rest.is_empty() {
            let bytes = rest.split_to(frame_bytes.min(rest.len()));
            self.push_frame(Frame { bytes, is_last: rest.is_empty(), cargo });
        }
    }

    fn push_frame(&mut self, frame: Frame) {
        if let Some(cargo) = frame.cargo {
            self.message_bytes += frame.bytes.len();
            self.serials.extend(frame.is_last.then_some(cargo.serial));
        }
        self.frames.push_back(frame);
    }

    /// Takes on the messages that the other node's last term has not confirmed.
    pub fn inherit(&mut self, old: Self) {
        old.frames
            .into_iter()
            .filter(|frame| frame.cargo.is_some())
            .for_each(|frame| self.push_frame(frame));
    }

    /// Drops the unsent packets that have no logged message, and counts their messages.
    pub fn shed(&mut self) -> u64 {
        let sent = (self.sent - self.first) as usize;
        let is_begun = |at: usize| at > 0 && !self.frames[at - 1].is_last;
        let start =
            (sent..self.frames.len()).find(|&at| !is_begun(at)).unwrap_or(self.frames.len());
        let (unsent, mut dropped) = (self.frames.split_off(start), 0);
        for frame in unsent.iter().filter(|frame| frame.cargo.is_some()) {
            self.message_bytes -= frame.bytes.len();
            self.serials.truncate(self.serials.len() - usize::from(frame.is_last));
        }
        for frame in unsent {
            match frame.cargo.filter(|cargo| cargo.loose == cargo.messages) {
                Some(cargo) => dropped += if frame.is_last { cargo.loose } else { 0 },
                None => self.push_frame(frame),
            }
        }
        dropped
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = Cargo> {
        self.frames.iter().filter(|frame| frame.is_last).filter_map(|frame| frame.cargo)
    }

    /// That of the oldest packet of messages that is not confirmed.
    pub fn oldest_serial(&self) -> Option<u64> {
        self.serials.front().copied()
    }

    /// The next frame that the window lets out: its number, whether it ends a packet, its bytes, and
    /// whether it has been sent before.
    pub fn poll_transmit(
        &mut self,
        window_bytes: usize,
        now: Instant,
    ) -> Option<((u64, bool), Bytes, bool)> {
        let frame = self.frames.get((self.next - self.first) as usize)?;
        (self.flying_bytes < window_bytes && self.next - self.received < WINDOW_FRAMES)
            .then_some(())?;
        if self.next == self.received {
            self.progress_at = now;
        }
        let (number, is_repeat) = (self.next, self.next < self.sent);
        self.flying_bytes += frame.bytes.len();
        (self.next, self.sent) = (number + 1, self.sent.max(number + 1));
        Some(((number, frame.is_last), frame.bytes.clone(), is_repeat))
    }

    /// Goes back if frames have gone unanswered although the other end is heard, and says whether it has.
    pub fn handle_timeout(&mut self, now: Instant) -> bool {
        let is_lost =
            self.next > self.received && self.progress_at + RESEND_AFTER < now.min(self.heard_at);
        if is_lost {
            (self.next, self.flying_bytes) = (self.received, 0);
        }
        is_lost
    }

    pub fn handle_receipt(&mut self, receipt: Receipt, now: Instant) {
        self.heard_at = now;
        while self.received < receipt.received.min(self.sent) {
            if self.received < self.next {
                self.flying_bytes -= self.frames[(self.received - self.first) as usize].bytes.len();
            }
            (self.received, self.progress_at) = (self.received + 1, now);
            self.next = self.next.max(self.received);
        }
        if receipt.resend && receipt.received == self.received {
            (self.next, self.flying_bytes) = (self.received, 0);
        }
        while self.first < receipt.confirmed.min(self.received) {
            let Some(frame) = self.frames.pop_front() else { break };
            self.first += 1;
            if frame.cargo.is_some() {
                self.message_bytes -= frame.bytes.len();
                self.serials.drain(..usize::from(frame.is_last));
            }
        }
    }

    pub fn handle_part(&mut self, (number, is_last): (u64, bool), bytes: &[u8]) -> Arrival {
        self.owes_receipt = true;
        if number > self.expected && self.missed.replace(self.expected) != Some(self.expected) {
            self.wants_resend = true;
            return Arrival::Gap;
        } else if number != self.expected {
            return Arrival::Nothing;
        }
        self.expected += 1;
        self.packet.extend_from_slice(bytes);
        if !is_last {
            return Arrival::Nothing;
        }
        self.unconfirmed.push_back(mem::replace(&mut self.packet_start, self.expected));
        Arrival::Packet(mem::take(&mut self.packet))
    }

    /// For the packet that has just come, if it needs no more.
    pub fn confirm_newest(&mut self) {
        self.unconfirmed.pop_back();
    }

    pub fn confirm_oldest(&mut self) {
        self.unconfirmed.pop_front();
        self.owes_receipt = true;
    }

    pub fn take_receipt(&mut self) -> Receipt {
        self.owes_receipt = false;
        let confirmed = self.unconfirmed.front().copied().unwrap_or(self.packet_start);
        Receipt { received: self.expected, confirmed, resend: mem::take(&mut self.wants_resend) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(serial: u64) -> Vec<u8> {
        serial.to_le_bytes().repeat(1 + serial as usize % 5)
    }

    #[test]
    fn packets_come_once_and_in_order_although_frames_are_lost_repeated_and_swapped() {
        for seed in 0..50 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let (mut sender, mut receiver) = (Link::new(now), Link::new(now));
            (0..200).for_each(|serial| {
                sender.push(packet(serial), Some(Cargo { serial, messages: 1, loose: 0 }), 16)
            });
            let (mut wire, mut got) = (Vec::new(), Vec::new());
            for _ in 0..100_000 {
                now += Duration::from_millis(50);
                sender.handle_timeout(now);
                while let Some((part, bytes, _)) = sender.poll_transmit(100, now) {
                    wire.extend(vec![(part, bytes); [1, 1, 1, 1, 0, 2][rng.usize(..6)]]);
                }
                if wire.len() > 1 && rng.bool() {
                    wire.swap(0, 1);
                }
                for (part, bytes) in wire.drain(..rng.usize(..=wire.len())) {
                    if let Arrival::Packet(packet) = receiver.handle_part(part, &bytes) {
                        got.push(packet);
                        receiver.confirm_oldest();
                    }
                }
                let receipt = receiver.take_receipt();
                if rng.u8(..4) > 0 {
                    sender.handle_receipt(receipt, now);
                }
                if sender.oldest_serial().is_none() {
                    break;
                }
            }
            assert_eq!(got, (0..200).map(packet).collect::<Vec<_>>(), "seed {seed}");
            assert_eq!(sender.message_bytes, 0);
        }
    }

    #[test]
    fn a_new_term_gets_what_is_unconfirmed_except_what_was_shed() {
        let now = Instant::now();
        let (mut old, mut new, mut receiver) = (Link::new(now), Link::new(now), Link::new(now));
        for (serial, loose) in [(3, 1), (4, 7), (5, 20), (8, 2)] {
            old.push(
                packet(serial),
                Some(Cargo { serial, messages: loose + u64::from(serial == 5), loose }),
                16,
            );
        }
        old.poll_transmit(100, now).unwrap();
        assert_eq!(old.shed(), 9);
        new.inherit(old);
        assert_eq!(new.unconfirmed().map(|cargo| cargo.loose).sum::<u64>(), 21);
        let mut got = Vec::new();
        while let Some((part, bytes, _)) = new.poll_transmit(1000, now) {
            if let Arrival::Packet(packet) = receiver.handle_part(part, &bytes) {
                got.push(packet);
            }
        }
        assert_eq!(got, [packet(3), packet(5)]);
    }
}
