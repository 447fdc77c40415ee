//! Decides which retained messages go into a merged log.

use super::node::NodeState;
use super::unsettled::Kind;
use crate::model::MessageBuf;
use crate::wal::Rank;
use ahash::HashMap;

/// A write's rank, which is 0 once all nodes have had it, and whether its node has merged its retained
/// messages with the cluster's. The highest wins.
type Precedence = (Rank, bool);

/// Returns the last write of each topic, among all that the nodes hold or have yet to send.
pub fn choose(nodes: &[NodeState]) -> Vec<&MessageBuf> {
    let mut latest = HashMap::<&[u8], (Precedence, Option<&MessageBuf>)>::default();
    for node in nodes {
        for (topic, rank, message) in writes_of(node) {
            let write = ((rank, node.log.has_merged_retained), message);
            let last = latest.entry(topic).or_insert(write);
            if write.0 > last.0 {
                *last = write;
            }
        }
    }
    latest.into_values().filter_map(|(_, message)| message).collect()
}

/// Returns the writes that a node knows of. That of a removal has no message.
fn writes_of(node: &NodeState) -> impl Iterator<Item = (&[u8], Rank, Option<&MessageBuf>)> {
    let NodeState { log, scan, heard, bodies } = node;
    let state = &scan.state;
    let held = state.retained.iter().filter_map(|(topic, id)| {
        let rank = state.stamps.get(topic).copied().unwrap_or_default();
        Some((&**topic, Rank(rank), Some(bodies.get(id)?)))
    });
    let removed = state.stamps.iter().filter(|(topic, _)| !state.retained.contains_key(*topic));
    let removed = removed.map(|(topic, &rank)| (&**topic, Rank(rank), None));
    let unsettled = state.lanes.values().flat_map(|lane| &lane.unsettled);
    let unsent = unsettled.filter_map(|(_, unsettled)| {
        let body = bodies.get(&unsettled.id).filter(|body| body.view().retain)?;
        let is_due =
            Kind::of(unsettled.id) == Kind::Outbound && !heard.has(log.number, unsettled.id);
        let rank = Rank::new(unsettled.routing.version, log.number);
        let message = Some(body).filter(|body| !body.view().payload.is_empty());
        is_due.then_some((body.topic().as_bytes(), rank, message))
    });
    held.chain(removed).chain(unsent)
}
