//! Which nodes hear each other, and what a node may do without one that it does not hear.
//!
//! A SUBSCRIBE does not wait for a node that is *absent*: most nodes have not heard it for a while. If
//! that node is alive, it has found by then that most nodes do not echo its frames. It sends every
//! message to every node from that moment, and to each one until it has caught up with its filters.

use super::wire::{ContactReport, LinkHeader};
use super::{ExchangeEvent, PeerExchange};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::SeqCst;

/// A node sends frames several times a second. After this long without one, it is silent.
const SILENCE_MS: u64 = 1000;
/// For this long after sending a frame that is echoed, a node is not absent to the other.
const ECHO_MS: u64 = 1000;
/// The margin above `ECHO_MS` covers the age of the other nodes' reports.
const ABSENCE_MS: u64 = 1500;
const REPORT_MS: u64 = ABSENCE_MS - ECHO_MS;
/// A failover takes longer than this, from the last time that the membership list had this term.
const MEMBERSHIP_MS: u64 = 3000;

/// What is known of the contact with one node. Times are on this process's clock.
#[derive(Default)]
pub struct Contact {
    heard_at_ms: u64,
    /// The other node's clock in its last frame, which goes back to it.
    its_clock_ms: Option<u64>,
    /// When the last frame was sent that it has echoed.
    echoed_at_ms: Option<u64>,
    /// The nodes that it has not heard.
    unheard: SmallVec<[u32; 2]>,
}

impl Contact {
    /// Returns the contact with a node's new term, which stays unheard if the last one was.
    pub fn for_term(earlier: Option<&Self>, now_ms: u64) -> Self {
        Self { heard_at_ms: earlier.map_or(now_ms, |it| it.heard_at_ms), ..Self::default() }
    }

    pub fn hear(&mut self, header: &mut LinkHeader, now_ms: u64) {
        let ContactReport { clock_ms, echo_ms, unheard } = &mut header.contact;
        self.heard_at_ms = now_ms;
        self.its_clock_ms = self.its_clock_ms.max(Some(*clock_ms));
        self.echoed_at_ms = self.echoed_at_ms.max(echo_ms.filter(|&at_ms| at_ms <= now_ms));
        self.unheard = unheard.drain(..).collect();
    }

    pub fn report(&self, unheard: &[u32], now_ms: u64) -> ContactReport {
        ContactReport { clock_ms: now_ms, echo_ms: self.its_clock_ms, unheard: unheard.into() }
    }

    pub fn is_silent(&self, now_ms: u64) -> bool {
        self.heard_at_ms + SILENCE_MS < now_ms
    }

    fn is_unheard(&self, now_ms: u64) -> bool {
        self.heard_at_ms + ABSENCE_MS < now_ms
    }

    fn echoed_until_ms(&self) -> u64 {
        self.echoed_at_ms.map_or(0, |at_ms| at_ms + ECHO_MS)
    }
}

impl PeerExchange {
    fn contacts(&self) -> impl Iterator<Item = (u32, &Contact)> + Clone {
        let others = self.peers.iter().filter(|(node, _)| **node != self.own);
        others.map(|(&node, peer)| (node, &peer.contact))
    }

    pub(super) fn unheard_nodes(&self, now_ms: u64) -> SmallVec<[u32; 2]> {
        self.contacts().filter(|(_, it)| it.is_unheard(now_ms)).map(|(node, _)| node).collect()
    }

    /// Returns the nodes that neither this one nor most of all nodes hear.
    pub fn absent_nodes(&self, now_ms: u64) -> SmallVec<[u32; 2]> {
        let mut nodes = self.unheard_nodes(now_ms);
        nodes.retain(|node| {
            let agrees =
                |it: &Contact| it.heard_at_ms + REPORT_MS > now_ms && it.unheard.contains(node);
            2 * (1 + self.contacts().filter(|(_, it)| agrees(it)).count()) > self.peers.len()
        });
        nodes
    }

    /// Returns whether this term is sure to have all nodes' filters, and not to have been replaced.
    pub(super) fn is_in_full_contact(&self, now_ms: u64) -> bool {
        self.membership_read_at_ms + MEMBERSHIP_MS > now_ms
            && self.contacts().all(|(_, contact)| contact.echoed_until_ms() > now_ms)
    }

    /// Tells the shards until when this node cannot be absent to any other.
    pub(super) fn renew_contact(&mut self, now_ms: u64) {
        let mut echoes: SmallVec<[u64; 8]> =
            self.contacts().map(|(_, contact)| contact.echoed_until_ms()).collect();
        echoes.sort_unstable();
        // From then on, more than half of all nodes may not hear it.
        let until_ms = echoes.get(self.peers.len() / 2).copied().unwrap_or(u64::MAX);
        if self.is_linked && until_ms > now_ms && self.uplink.may_have_missed_filters(now_ms) {
            self.absences += 1;
            for (&node, peer) in self.peers.iter().filter(|(node, _)| **node != self.own) {
                peer.destination.wants_all.store(true, SeqCst);
                self.events.push_back(ExchangeEvent::CatchUp { node, absence: self.absences });
            }
            self.show_system_interest();
        }
        self.uplink.set_informed_until(until_ms);
    }

    /// Notes that a node has answered a request that followed this absence.
    pub fn note_caught_up(&mut self, node: u32, absence: u64) {
        if let Some(peer) = self.peers.get(&node).filter(|_| absence == self.absences) {
            peer.destination.wants_all.store(false, SeqCst);
            self.show_system_interest();
        }
    }
}
