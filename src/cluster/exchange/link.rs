//! Delivers packets between two nodes whole and in order, over core NATS, which may lose any frame.

use super::wire::FrameAck;
use bytes::Bytes;
use std::collections::VecDeque;
use std::mem;

const RESEND_AFTER_MS: u64 = 600;
/// Together with the window's limit in bytes, this keeps a receiver from being a slow consumer to
/// NATS.
const WINDOW_FRAMES: u64 = 1024;

/// One frame in this many is acknowledged at once. The others wait for a confirmation, a reply or the
/// next tick, since NATS spends as much on an acknowledgement as on a frame.
const ACK_FRAMES: u64 = 8;

/// This node's end of the link to one term of another node.
pub struct PeerLink {
    /// The outgoing frames that are not yet confirmed.
    frames: VecDeque<LinkFrame>,
    /// The number of the first of them.
    first: u64,
    received: u64,
    next: u64,
    /// Frames below this have been sent at least once.
    sent: u64,
    inflight_bytes: usize,
    progress_at_ms: u64,
    /// The serials of the message packets among the frames.
    serials: VecDeque<u64>,
    pub message_bytes: usize,
    pub control_bytes: usize,

    expected: u64,
    packet: Vec<u8>,
    packet_start: u64,
    /// Where the packets start that have come and are not yet confirmed.
    unconfirmed: VecDeque<u64>,
    /// The frame that was last found missing.
    missed: Option<u64>,
    needs_resend: bool,
    pub owes_ack: bool,
    heard_at_ms: u64,
}

struct LinkFrame {
    bytes: Bytes,
    is_last: bool,
    info: Option<PacketInfo>,
}

/// Describes a packet of messages.
#[derive(Clone, Copy)]
pub struct PacketInfo {
    /// The serial of its batch, which never falls from packet to packet.
    pub serial: u64,
    pub messages: u64,
    /// How many of them are a client's at QoS 0.
    pub droppable: u64,
}

pub enum FrameOutcome {
    Nothing,
    /// The first sign that frames were lost.
    Gap,
    Packet(Vec<u8>),
}

impl PeerLink {
    pub fn new(now_ms: u64) -> Self {
        Self {
            frames: VecDeque::new(),
            first: 0,
            received: 0,
            next: 0,
            sent: 0,
            inflight_bytes: 0,
            progress_at_ms: now_ms,
            serials: VecDeque::new(),
            message_bytes: 0,
            control_bytes: 0,
            expected: 0,
            packet: Vec::new(),
            packet_start: 0,
            unconfirmed: VecDeque::new(),
            missed: None,
            // The other end may have begun before this one knew of it.
            needs_resend: true,
            owes_ack: true,
            heard_at_ms: now_ms,
        }
    }

    pub fn push(&mut self, packet: Vec<u8>, info: Option<PacketInfo>, frame_bytes: usize) {
        let mut rest = Bytes::from(packet);
        while !rest.is_empty() {
            let bytes = rest.split_to(frame_bytes.min(rest.len()));
            self.push_frame(LinkFrame { bytes, is_last: rest.is_empty(), info });
        }
    }

    fn push_frame(&mut self, frame: LinkFrame) {
        if let Some(info) = frame.info {
            self.message_bytes += frame.bytes.len();
            self.serials.extend(frame.is_last.then_some(info.serial));
        } else {
            self.control_bytes += frame.bytes.len();
        }
        self.frames.push_back(frame);
    }

    /// Takes over the messages that the other node's previous term has not confirmed.
    pub fn inherit(&mut self, old: Self) {
        for frame in old.frames.into_iter().filter(|frame| frame.info.is_some()) {
            self.push_frame(frame);
        }
    }

    /// Drops the unsent packets that have only droppable messages, and counts their messages.
    pub fn drop_qos_0(&mut self) -> u64 {
        let sent = (self.sent - self.first) as usize;
        let is_begun = |at: usize| at > 0 && !self.frames[at - 1].is_last;
        let start =
            (sent..self.frames.len()).find(|&at| !is_begun(at)).unwrap_or(self.frames.len());
        let unsent = self.frames.split_off(start);
        let mut dropped = 0;
        for frame in &unsent {
            if frame.info.is_none() {
                self.control_bytes -= frame.bytes.len();
                continue;
            }
            self.message_bytes -= frame.bytes.len();
            self.serials.truncate(self.serials.len() - usize::from(frame.is_last));
        }
        for frame in unsent {
            match frame.info.filter(|info| info.droppable == info.messages) {
                Some(info) => dropped += if frame.is_last { info.droppable } else { 0 },
                None => self.push_frame(frame),
            }
        }
        dropped
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = PacketInfo> {
        self.frames.iter().filter(|frame| frame.is_last).filter_map(|frame| frame.info)
    }

    /// Returns the serial of the oldest unconfirmed packet of messages.
    pub fn oldest_serial(&self) -> Option<u64> {
        self.serials.front().copied()
    }

    /// Returns the next frame that the window allows: its number, whether it ends a packet, its
    /// bytes, and whether it has been sent before.
    pub fn poll_transmit(
        &mut self,
        window_bytes: usize,
        now_ms: u64,
    ) -> Option<((u64, bool), Bytes, bool)> {
        let frame = self.frames.get((self.next - self.first) as usize)?;
        if self.inflight_bytes >= window_bytes || self.next - self.received >= WINDOW_FRAMES {
            return None;
        }
        if self.next == self.received {
            self.progress_at_ms = now_ms;
        }
        let number = self.next;
        let is_repeat = self.next < self.sent;
        self.inflight_bytes += frame.bytes.len();
        self.next = number + 1;
        self.sent = self.sent.max(number + 1);
        Some(((number, frame.is_last), frame.bytes.clone(), is_repeat))
    }

    /// Rewinds to resend if frames are unacknowledged although the other node is alive. Returns
    /// whether it has.
    pub fn handle_timeout(&mut self, now_ms: u64) -> bool {
        let is_lost = self.next > self.received
            && self.progress_at_ms + RESEND_AFTER_MS < now_ms.min(self.heard_at_ms);
        if is_lost {
            self.next = self.received;
            self.inflight_bytes = 0;
        }
        is_lost
    }

    pub fn handle_ack(&mut self, ack: FrameAck, now_ms: u64) {
        self.heard_at_ms = now_ms;
        while self.received < ack.received.min(self.sent) {
            if self.received < self.next {
                self.inflight_bytes -=
                    self.frames[(self.received - self.first) as usize].bytes.len();
            }
            self.received += 1;
            self.progress_at_ms = now_ms;
            self.next = self.next.max(self.received);
        }
        if ack.resend && ack.received == self.received {
            self.next = self.received;
            self.inflight_bytes = 0;
        }
        while self.first < ack.confirmed.min(self.received) {
            let Some(frame) = self.frames.pop_front() else { break };
            self.first += 1;
            if frame.info.is_some() {
                self.message_bytes -= frame.bytes.len();
                self.serials.drain(..usize::from(frame.is_last));
            } else {
                self.control_bytes -= frame.bytes.len();
            }
        }
    }

    pub fn handle_part(&mut self, (number, is_last): (u64, bool), bytes: &[u8]) -> FrameOutcome {
        self.owes_ack |= number != self.expected || number.is_multiple_of(ACK_FRAMES);
        if number > self.expected && self.missed.replace(self.expected) != Some(self.expected) {
            self.needs_resend = true;
            return FrameOutcome::Gap;
        } else if number != self.expected {
            return FrameOutcome::Nothing;
        }
        self.expected += 1;
        self.packet.extend_from_slice(bytes);
        if !is_last {
            return FrameOutcome::Nothing;
        }
        self.unconfirmed.push_back(mem::replace(&mut self.packet_start, self.expected));
        FrameOutcome::Packet(mem::take(&mut self.packet))
    }

    /// Confirms the packet that has just arrived, which needs no logging.
    pub fn confirm_newest(&mut self) {
        self.unconfirmed.pop_back();
    }

    pub fn confirm_oldest(&mut self) {
        self.unconfirmed.pop_front();
        self.owes_ack = true;
    }

    pub fn take_ack(&mut self) -> FrameAck {
        self.owes_ack = false;
        let confirmed = self.unconfirmed.front().copied().unwrap_or(self.packet_start);
        FrameAck { received: self.expected, confirmed, resend: mem::take(&mut self.needs_resend) }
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
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut now_ms = 0;
            let mut sender = PeerLink::new(now_ms);
            let mut receiver = PeerLink::new(now_ms);
            for serial in 0..200 {
                sender.push(
                    packet(serial),
                    Some(PacketInfo { serial, messages: 1, droppable: 0 }),
                    16,
                );
            }
            let mut wire = Vec::new();
            let mut got = Vec::new();
            for _ in 0..100_000 {
                now_ms += 50;
                sender.handle_timeout(now_ms);
                while let Some((part, bytes, _)) = sender.poll_transmit(100, now_ms) {
                    wire.extend(vec![(part, bytes); [1, 1, 1, 1, 0, 2][rng.usize(..6)]]);
                }
                if wire.len() > 1 && rng.bool() {
                    wire.swap(0, 1);
                }
                for (part, bytes) in wire.drain(..rng.usize(..=wire.len())) {
                    if let FrameOutcome::Packet(packet) = receiver.handle_part(part, &bytes) {
                        got.push(packet);
                        receiver.confirm_oldest();
                    }
                }
                let ack = receiver.take_ack();
                if rng.u8(..4) > 0 {
                    sender.handle_ack(ack, now_ms);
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
        let now_ms = 0;
        let mut old = PeerLink::new(now_ms);
        let mut new = PeerLink::new(now_ms);
        let mut receiver = PeerLink::new(now_ms);
        for (serial, droppable) in [(3, 1), (4, 7), (5, 20), (8, 2)] {
            old.push(
                packet(serial),
                Some(PacketInfo {
                    serial,
                    messages: droppable + u64::from(serial == 5),
                    droppable,
                }),
                16,
            );
        }
        old.poll_transmit(100, now_ms).unwrap();
        assert_eq!(old.drop_qos_0(), 9);
        new.inherit(old);
        assert_eq!(new.unconfirmed().map(|info| info.droppable).sum::<u64>(), 21);
        let mut got = Vec::new();
        while let Some((part, bytes, _)) = new.poll_transmit(1000, now_ms) {
            if let FrameOutcome::Packet(packet) = receiver.handle_part(part, &bytes) {
                got.push(packet);
            }
        }
        assert_eq!(got, [packet(3), packet(5)]);
    }
}
