//! The frames that come from the nodes, and those that go to them.

use super::link::Arrival;
use super::wire::{self, CONTROLS, Control, Header, MESSAGES, VERSION};
use super::{Event, Exchange};
use crate::model::DropReason;
use std::time::{Duration, Instant};

/// A node answers several times a second. Past this, groups prefer others.
const SILENCE: Duration = Duration::from_millis(1000);
/// With this much waiting for a silent node, its QoS 0 messages are dropped.
const SHUN_BYTES: usize = 1 << 20;
/// What all other nodes together may have in flight to one, which is well below the 64 MiB that
/// make it a slow consumer to NATS.
const WINDOWS_BYTES: usize = 8 << 20;

impl Exchange {
    /// An error says why the frame was refused.
    pub fn handle_frame(&mut self, frame: &[u8], now: Instant) -> Result<(), String> {
        let (Header { node, term, stamp, receipt, part }, bytes) = wire::open(frame)?;
        let peer = match self.peers.get_mut(&node) {
            Some(peer) if peer.term > term => {
                return Err(format!("node number {node} has been replaced since term {term}"));
            }
            Some(peer) if peer.term == term => peer,
            // It is sent again when the roster has been read.
            _ => return Ok(()),
        };
        self.stamps.hear(stamp);
        peer.link.handle_receipt(receipt, now);
        (peer.is_silent, peer.is_shunned) = (false, false);
        let packet = match part.map_or(Arrival::Nothing, |part| peer.link.handle_part(part, bytes))
        {
            Arrival::Nothing => return Ok(()),
            Arrival::Gap => {
                self.counters.gaps.add(1);
                return Ok(());
            }
            Arrival::Packet(packet) => packet,
        };
        if packet.first() == Some(&MESSAGES) {
            self.events.push_back(Event::Messages { node, term, packet });
            return Ok(());
        }
        peer.link.confirm_newest();
        let mut rest =
            packet.strip_prefix(&[CONTROLS]).ok_or("it ends a packet of an unknown kind")?;
        while !rest.is_empty() {
            let control;
            (control, rest) = postcard::take_from_bytes(rest).map_err(|error| error.to_string())?;
            self.handle_control(node, term, control);
        }
        Ok(())
    }

    fn handle_control(&mut self, node: u32, term: u64, control: Control) {
        match control {
            Control::InterestChange(filter, connected) => {
                self.table.set(node, term, &filter, connected)
            }
            Control::FilterFlag(flag, filter, is_raised) => {
                self.handle_flag(node, flag, filter, is_raised)
            }
            Control::Greeted => {
                self.table.keep_only(node, Some(term));
                self.peers.get_mut(&node).into_iter().for_each(|peer| peer.has_greeted = true);
                self.end_holding();
            }
            Control::Request(id, request) => {
                self.events.push_back(Event::Request { node, term, id, request })
            }
            Control::Reply(id, reply) => self.events.push_back(Event::Reply { id, reply }),
        }
    }

    /// To be called a few times a second. Returns whether any node is silent.
    pub fn handle_timeout(&mut self, now: Instant) -> bool {
        for (_, peer) in self.peers.iter_mut().filter(|(node, _)| **node != self.own) {
            self.counters.gaps.add(peer.link.handle_timeout(now).into());
            peer.link.owes_receipt = true;
            peer.is_silent = peer.link.heard_at + SILENCE < now;
            // Else one dead node would pause every publisher until another stands in for it.
            if peer.is_silent && !peer.is_shunned && peer.link.message_bytes > SHUN_BYTES {
                peer.is_shunned = true;
                *self.drops.entry(DropReason::NodeUnreachable).or_default() += peer.link.shed();
            }
        }
        self.table.tidy();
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
                if next.is_none() && !peer.link.owes_receipt {
                    break;
                }
                let (part, bytes, is_repeat) =
                    next.map_or(Default::default(), |next| (Some(next.0), next.1, next.2));
                let (stamp, receipt) = (self.stamps.last(), peer.link.take_receipt());
                let mut frame = Vec::with_capacity(64 + bytes.len());
                frame.push(VERSION);
                wire::put(
                    &mut frame,
                    &Header { node: self.own, term: self.term, stamp, receipt, part },
                );
                frame.extend_from_slice(&bytes);
                self.counters.frames_resent.add(is_repeat.into());
                send(node, peer.term, frame);
            }
        }
    }
}
