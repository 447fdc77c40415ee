//! Decides which retained messages go into a merged log.

use super::node::NodeState;
use super::unsettled::{Kind, is_private};
use crate::model::MessageBuf;
use ahash::HashMap;

/// Below its timestamp, a write's rank has this many bits of its node's number.
const NODE_BITS: u32 = 12;

/// Returns what one node that has them all would hold once it has had every unsettled message, and
/// what only other nodes hold.
pub fn choose(nodes: &[NodeState]) -> Vec<&MessageBuf> {
    let base = nodes.iter().position(|node| node.log.has_retained).unwrap_or(0);
    let mut chosen = held_by(nodes, base);
    for (at, node) in nodes.iter().enumerate().filter(|&(at, _)| at != base) {
        for (topic, message) in held_by(nodes, at) {
            if !node.log.has_retained || is_private(message.topic()) {
                chosen.entry(topic).or_insert(message);
            }
        }
    }
    chosen.into_values().filter(|message| !message.view().payload.is_empty()).collect()
}

/// Returns a node's last write for each topic. That of a removal has no payload.
fn held_by(nodes: &[NodeState], at: usize) -> HashMap<&[u8], &MessageBuf> {
    let NodeState { scan, heard, bodies, .. } = &nodes[at];
    let stored = scan.state.retained.iter();
    let mut held: HashMap<_, _> =
        stored.filter_map(|(topic, id)| Some((&**topic, bodies.get(id)?))).collect();
    let mut ranks = HashMap::default();
    for sender in nodes {
        let number = sender.log.number;
        for (_, unsettled) in sender.scan.state.lanes.values().flat_map(|lane| &lane.unsettled) {
            let Some(body) = sender.bodies.get(&unsettled.id) else { continue };
            let is_due = Kind::of(unsettled.id) == Kind::Outbound
                && body.view().retain
                && !heard.has(number, unsettled.id);
            if !is_due {
                continue;
            }
            let topic = body.topic().as_bytes();
            let rank =
                unsettled.routing.version << NODE_BITS | u64::from(number % (1 << NODE_BITS));
            if Some(&rank) > ranks.get(topic).or(scan.state.stamps.get(topic)) {
                ranks.insert(topic, rank);
                held.insert(topic, body);
            }
        }
    }
    held
}
