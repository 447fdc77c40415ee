//! Puts one page together from this node's retained messages and from other nodes' pages.

use super::reads::Answers;
use crate::routing::{Retained, RetainedMessage, RetainedPage, RetainedQuery};
use crate::shard::{ClusterPage, ReplayScope};
use std::cmp::Reverse;

/// The other nodes' pages for one query.
pub struct NodePages<'a> {
    pub own_node: u32,
    /// All nodes of the cluster.
    pub nodes: &'a [u32],
    pub answers: &'a Answers,
    /// The query's place among those that were sent.
    pub at: usize,
}

/// A message, and the node that has it.
type Found<'a> = (&'a RetainedMessage, u32);

/// Returns all that `scope` wants, up to the first topic that some node has not looked at.
pub fn merge(
    index: &Retained,
    query: &RetainedQuery,
    scope: Option<ReplayScope>,
    &NodePages { own_node, nodes, answers, at }: &NodePages,
) -> ClusterPage {
    let scope = scope.as_ref();
    let own = index.page(query, usize::MAX, |_| true);
    let others = answers.pages.iter().map(|(node, pages)| (*node, &pages[at]));
    let pages: Vec<(u32, &RetainedPage)> = others.chain([(own_node, &own)]).collect();
    let mut next = pages.iter().filter_map(|(_, page)| page.next.as_deref()).min();

    let mut found: Vec<Found> = Vec::new();
    for &(node, page) in &pages {
        let is_covered = |held: &&RetainedMessage| next.is_none_or(|next| topic_of(held) < next);
        let is_current =
            |held: &&RetainedMessage| node == own_node || !index.is_recent(held.message.topic());
        let current = page.messages.iter().take_while(is_covered).filter(is_current);
        found.extend(current.map(|held| (held, node)));
    }
    found.sort_by_key(|&(held, node)| {
        (topic_of(held), Reverse((held.provenance.timestamp(), node)))
    });

    // If a node that was missed has left, any other may have its messages now.
    let only_nodes = scope.map_or(&[][..], |scope| &scope.only_nodes);
    let is_for_all = only_nodes.is_empty() || only_nodes.iter().any(|node| !nodes.contains(node));
    let is_wanted = |node: &u32| is_for_all || only_nodes.contains(node);
    let is_owed = |(held, node): Found| match scope {
        Some(scope) if node == own_node => held.version <= scope.up_to_version,
        Some(scope) => held.provenance.timestamp() <= scope.up_to_timestamp,
        None => true,
    };

    let mut messages = Vec::new();
    let mut bytes = 0;
    for holders in found.chunk_by(|a, b| topic_of(a.0) == topic_of(b.0)) {
        let latest @ (held, _) = holders[0];
        if messages.len() == query.messages || bytes >= query.bytes {
            next = Some(topic_of(held));
            break;
        }
        if is_owed(latest) && holders.iter().all(|(_, node)| is_wanted(node)) {
            bytes += held.message.bytes().len();
            messages.push(held.message.clone());
        }
    }
    let missed_nodes = answers.missed_nodes.iter().copied().filter(is_wanted).collect();
    ClusterPage { messages, next: next.map(<[u8]>::to_vec), missed_nodes }
}

fn topic_of(held: &RetainedMessage) -> &[u8] {
    held.message.topic().as_bytes()
}
