//! Puts one page together from this node's retained messages and from other nodes' pages.

use super::retained::{ClusterPage, NodeList, ReplayScope};
use crate::routing::{Retained, RetainedMessage, RetainedPage, RetainedQuery};
use std::cmp::Reverse;

/// What the other nodes have answered to one query.
#[derive(Default)]
pub struct NodePages {
    /// By node. It may leave out those with no match at all.
    pub pages: Vec<(u32, RetainedPage)>,
    /// The nodes that are absent.
    pub missed_nodes: NodeList,
}

/// A message, and the node that has it unless that is this one.
type Found<'a> = (&'a RetainedMessage, Option<u32>);

impl NodePages {
    /// Returns all that `scope` wants, up to the first topic that some node has not looked at. Every
    /// write that may have made one of the pages stale must still be recent in `index`.
    pub fn merge(
        &self,
        index: &Retained,
        query: &RetainedQuery,
        steps: usize,
        scope: Option<&ReplayScope>,
    ) -> ClusterPage {
        let own = index.page(query, steps, |_| true);
        let others = self.pages.iter().map(|(node, page)| (Some(*node), page));
        let pages = others.chain([(None, &own)]);
        let mut next = pages.clone().filter_map(|(_, page)| page.next.as_deref()).min();

        let mut found: Vec<Found> = Vec::new();
        for (node, page) in pages {
            let is_covered = |it: &&RetainedMessage| next.is_none_or(|next| topic_of(it) < next);
            let is_current =
                |it: &&RetainedMessage| node.is_none() || !index.is_recent(it.message.topic());
            let current = page.messages.iter().take_while(is_covered).filter(is_current);
            found.extend(current.map(|held| (held, node)));
        }
        found.sort_by_key(|&(held, _)| (topic_of(held), Reverse(held.provenance.timestamp())));

        let only_nodes = scope.map_or(&[][..], |scope| &scope.only_nodes);
        let is_wanted = |node: Option<u32>| {
            only_nodes.is_empty() || node.is_some_and(|it| only_nodes.contains(&it))
        };
        let is_owed = |(held, node): Found| match (scope, node) {
            (Some(scope), None) => held.version <= scope.up_to_version,
            (Some(scope), Some(_)) => held.provenance.timestamp() <= scope.up_to_timestamp,
            (None, _) => true,
        };

        let mut messages = Vec::new();
        let mut bytes = 0;
        for holders in found.chunk_by(|a, b| topic_of(a.0) == topic_of(b.0)) {
            let latest @ (held, _) = holders[0];
            if messages.len() == query.messages || bytes >= query.bytes {
                next = Some(topic_of(held));
                break;
            }
            if is_owed(latest) && holders.iter().all(|&(_, node)| is_wanted(node)) {
                bytes += held.message.bytes().len();
                messages.push(held.message.clone());
            }
        }
        let missed_nodes = self.missed_nodes.iter().copied().filter(|&it| is_wanted(Some(it)));
        ClusterPage {
            messages,
            next: next.map(<[u8]>::to_vec),
            missed_nodes: missed_nodes.collect(),
        }
    }
}

fn topic_of(held: &RetainedMessage) -> &[u8] {
    held.message.topic().as_bytes()
}
