//! Receives frames from the nodes, and sends frames to them.

use super::link::FrameOutcome;
use super::wire::{self, CONTROLS, ControlMessage, FrameError, LinkHeader, MESSAGES, VERSION};
use super::{ExchangeEvent, PeerExchange};
use crate::model::DropReason;
use std::time::{Duration, Instant};

/// A node sends frames several times a second. After this long without one, groups prefer other
/// nodes.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(1000);
/// With this much waiting for a silent node, its QoS 0 messages are dropped.
const SILENT_NODE_BYTES_MAX: usize = 1 << 20;
/// What all other nodes together may have in flight to one, which is well below the 64 MiB that
/// make it a slow consumer to NATS.
const WINDOWS_BYTES: usize = 8 << 20;

impl PeerExchange {
    /// Handles a frame from a node.
    pub fn handle_frame(&mut self, frame: &[u8], now: Instant) -> Result<(), FrameError> {
        let (LinkHeader { node, term, timestamp, ack, part }, bytes) = wire::open(frame)?;
        let peer = match self.peers.get_mut(&node) {
            Some(peer) if peer.term > term => {
                return Err(FrameError::Superseded { node, term });
            }
            Some(peer) if peer.term == term => peer,
            // The term is not known here yet. The frame is resent after the membership list has
            // been read.
            _ => return Ok(()),
        };
        self.hybrid_clock.observe(timestamp);
        peer.link.handle_ack(ack, now);
        peer.is_silent = false;
        peer.drops_unlogged = false;
        let packet =
            match part.map_or(FrameOutcome::Nothing, |part| peer.link.handle_part(part, bytes)) {
                FrameOutcome::Nothing => return Ok(()),
                FrameOutcome::Gap => {
                    self.counters.gaps.add(1);
                    return Ok(());
                }
                FrameOutcome::Packet(packet) => packet,
            };
        if packet.first() == Some(&MESSAGES) {
            self.events.push_back(ExchangeEvent::Messages { node, term, packet });
            return Ok(());
        }
        peer.link.confirm_newest();
        let mut rest = packet.strip_prefix(&[CONTROLS]).ok_or(FrameError::UnknownPacket)?;
        while !rest.is_empty() {
            let (control, tail) = postcard::take_from_bytes(rest)?;
            rest = tail;
            self.handle_control(node, term, control);
        }
        Ok(())
    }

    fn handle_control(&mut self, node: u32, term: u64, control: ControlMessage) {
        match control {
            ControlMessage::InterestChange(filter, connected) => {
                self.table.set(node, term, &filter, connected)
            }
            ControlMessage::FilterFlag(flag, filter, is_raised) => {
                self.handle_flag(node, flag, filter, is_raised)
            }
            ControlMessage::SnapshotEnd => {
                self.table.keep_only(node, Some(term));
                if let Some(peer) = self.peers.get_mut(&node) {
                    peer.has_snapshot = true;
                }
                self.end_holding();
            }
            ControlMessage::Request(id, request) => {
                self.events.push_back(ExchangeEvent::Request { node, term, id, request })
            }
            ControlMessage::Reply(id, reply) => {
                self.events.push_back(ExchangeEvent::Reply { id, reply })
            }
        }
    }

    /// Resends lost frames and finds silent nodes, and returns whether there is one. It must be
    /// called a few times a second.
    pub fn handle_timeout(&mut self, now: Instant) -> bool {
        for (_, peer) in self.peers.iter_mut().filter(|(node, _)| **node != self.own) {
            self.counters.gaps.add(peer.link.handle_timeout(now).into());
            peer.link.owes_ack = true;
            peer.is_silent = peer.link.heard_at + SILENCE_TIMEOUT < now;
            // Otherwise one dead node would pause every publisher until its failover.
            if peer.is_silent
                && !peer.drops_unlogged
                && peer.link.message_bytes > SILENT_NODE_BYTES_MAX
            {
                peer.drops_unlogged = true;
                *self.drops.entry(DropReason::NodeUnreachable).or_default() +=
                    peer.link.drop_unlogged();
            }
        }
        self.table.shrink();
        self.peers.values().any(|peer| peer.is_silent)
    }

    /// Hands `send` each frame that is due, with its node and term. Without `is_connected`, only
    /// those for this node.
    pub fn transmit(
        &mut self,
        now: Instant,
        is_connected: bool,
        mut send: impl FnMut(u32, u64, Vec<u8>),
    ) {
        let window_bytes = (WINDOWS_BYTES / self.peers.len().max(1)).max(self.frame_bytes);
        for (&node, peer) in
            self.peers.iter_mut().filter(|(node, _)| is_connected || **node == self.own)
        {
            loop {
                let next = peer.link.poll_transmit(window_bytes, now);
                if next.is_none() && !peer.link.owes_ack {
                    break;
                }
                let (part, bytes, is_repeat) =
                    next.map_or(Default::default(), |next| (Some(next.0), next.1, next.2));
                let timestamp = self.hybrid_clock.last();
                let ack = peer.link.take_ack();
                let mut frame = Vec::with_capacity(64 + bytes.len());
                frame.push(VERSION);
                wire::put(
                    &mut frame,
                    &LinkHeader { node: self.own, term: self.term, timestamp, ack, part },
                );
                frame.extend_from_slice(&bytes);
                self.counters.frames_resent.add(is_repeat.into());
                send(node, peer.term, frame);
            }
        }
    }
}
