//! Receives frames from the nodes, and sends frames to them.

use super::link::FrameOutcome;
use super::wire::{self, CONTROLS, ControlMessage, FrameError, LinkHeader, MESSAGES, VERSION};
use super::{ExchangeEvent, PeerExchange};
use crate::model::DropReason;
use crate::shard::RoutingTable;
use std::sync::atomic::Ordering::SeqCst;

/// With this much waiting for a silent node, its QoS 0 messages are dropped.
const SILENT_NODE_BYTES_MAX: usize = 1 << 20;
/// What all other nodes together may have in flight to one, which is well below the 64 MiB that
/// make it a slow consumer to NATS.
const WINDOWS_BYTES: usize = 8 << 20;

impl PeerExchange {
    /// Handles a frame from a node.
    pub fn handle_frame(&mut self, frame: &[u8], now_ms: u64) -> Result<(), FrameError> {
        let (mut header, bytes) = wire::open::<LinkHeader>(frame)?;
        let LinkHeader { node, term, timestamp, ack, part, .. } = header;
        let peer = match self.peers.get_mut(&node) {
            Some(peer) if peer.term > term => {
                return Err(FrameError::Superseded { node, term });
            }
            Some(peer) if peer.term == term => peer,
            // The term is not known here yet. The frame is resent after the membership list has
            // been read.
            _ => return Ok(()),
        };
        self.uplink.hybrid_clock.observe(timestamp);
        peer.contact.hear(&mut header, now_ms);
        peer.link.handle_ack(ack, now_ms);
        if std::mem::take(&mut peer.is_silent) {
            peer.destination.drops_qos_0.store(false, SeqCst);
        }
        match part.map_or(FrameOutcome::Nothing, |part| peer.link.handle_part(part, bytes)) {
            FrameOutcome::Nothing => {}
            FrameOutcome::Gap => self.counters.gaps.add(1),
            FrameOutcome::Packet(packet) if packet.first() == Some(&MESSAGES) => {
                self.events.push_back(ExchangeEvent::Messages { node, term, packet })
            }
            FrameOutcome::Packet(packet) => {
                peer.link.confirm_newest();
                self.handle_controls(node, term, &packet)?;
            }
        }
        Ok(())
    }

    fn handle_controls(&mut self, node: u32, term: u64, packet: &[u8]) -> Result<(), FrameError> {
        let mut rest = packet.strip_prefix(&[CONTROLS]).ok_or(FrameError::UnknownPacket)?;
        let mut announced = Vec::new();
        while !rest.is_empty() {
            let (control, tail) = postcard::take_from_bytes(rest)?;
            rest = tail;
            self.events.push_back(match control {
                ControlMessage::Interest(interest) => {
                    announced.push(interest);
                    continue;
                }
                ControlMessage::Request(id, request) => {
                    ExchangeEvent::Request { node, term, id, request }
                }
                ControlMessage::Reply(id, reply) => ExchangeEvent::Reply { id, reply },
                ControlMessage::Directory { generation, update } => {
                    ExchangeEvent::Directory { node, generation, update }
                }
            });
        }
        self.handle_interest(node, announced);
        Ok(())
    }

    /// Resends lost frames and finds silent nodes. It must be called a few times a second.
    pub fn handle_timeout(&mut self, now_ms: u64) {
        for (_, peer) in self.peers.iter_mut().filter(|(node, _)| **node != self.own) {
            self.counters.gaps.add(peer.link.handle_timeout(now_ms).into());
            peer.link.owes_ack = true;
            peer.is_silent = peer.contact.is_silent(now_ms);
            // Otherwise a dead node would pause their publishers until its failover.
            if peer.is_silent
                && peer.link.message_bytes > SILENT_NODE_BYTES_MAX
                && !peer.destination.drops_qos_0.swap(true, SeqCst)
            {
                *self.drops.entry(DropReason::NodeUnreachable).or_default() +=
                    peer.link.drop_qos_0();
            }
        }
        self.interest.shrink();
        if self.uplink.routes().can_shrink() {
            self.uplink.change_routes(RoutingTable::shrink);
        }
    }

    /// Hands `send` each frame that is due, with its node and term. Without `is_connected`, only
    /// those for this node.
    pub fn transmit(
        &mut self,
        now_ms: u64,
        is_connected: bool,
        mut send: impl FnMut(u32, u64, Vec<u8>),
    ) {
        let window_bytes = (WINDOWS_BYTES / self.peers.len().max(1)).max(self.frame_bytes);
        let unheard = self.unheard_nodes(now_ms);
        for (&node, peer) in
            self.peers.iter_mut().filter(|(node, _)| is_connected || **node == self.own)
        {
            loop {
                let next = peer.link.poll_transmit(window_bytes, now_ms);
                if next.is_none() && !peer.link.owes_ack {
                    break;
                }
                let (part, bytes, is_repeat) =
                    next.map_or(Default::default(), |next| (Some(next.0), next.1, next.2));
                let header = LinkHeader {
                    node: self.own,
                    term: self.term,
                    timestamp: self.uplink.hybrid_clock.last(),
                    contact: peer.contact.report(&unheard, now_ms),
                    ack: peer.link.take_ack(),
                    part,
                };
                let mut frame = Vec::with_capacity(80 + bytes.len());
                frame.push(VERSION);
                wire::put(&mut frame, &header);
                frame.extend_from_slice(&bytes);
                self.counters.frames_resent.add(is_repeat.into());
                send(node, peer.term, frame);
            }
        }
    }
}
