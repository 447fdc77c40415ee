//! Decides which copies of sessions go into a merged log.

use super::node::SessionCopy;
use crate::model::{Claim, ClientId, Epoch};
use std::cmp::Reverse;

/// One session of the merged log. The first copy gives it its state. Only a bridge or a webhook has
/// more: the queues that nodes had of their own, which hold other messages.
pub struct MergedSession(pub Vec<SessionCopy>);

/// Keeps the copy with the highest claim for each client id.
pub fn choose(mut copies: Vec<SessionCopy>) -> Vec<MergedSession> {
    copies.retain(|copy| Claim::from(copy.stored.epoch) != Claim::Importing);
    copies.sort_by_cached_key(|copy| {
        let id = &copy.stored.client_id;
        (ClientId::new(id.without_leftover_node()), id.clone(), Reverse(rank(copy)))
    });
    let mut chosen = Vec::<MergedSession>::new();
    for copy in copies {
        let client_id = &copy.stored.client_id;
        let whole = client_id.without_leftover_node();
        let outdates = |it: &SessionCopy| it.stored.client_id == *client_id && !is_nodes_own(it);
        match chosen.last_mut().filter(|last| last.0[0].stored.client_id.as_str() == whole) {
            None => chosen.push(MergedSession(vec![copy])),
            Some(last) if is_nodes_own(&copy) || !last.0.iter().any(outdates) => last.0.push(copy),
            Some(_) => {}
        }
    }
    chosen
}

/// Returns whether this is a connector's session that the cluster has not adopted.
pub fn is_nodes_own(copy: &SessionCopy) -> bool {
    ClientId::is_reserved(copy.stored.client_id.as_str().as_bytes())
        && Claim::from(copy.stored.epoch) == Claim::None
}

/// Returns the epoch of a copy's last claim or connection.
pub fn epoch_of(copy: &SessionCopy) -> Epoch {
    let connected = copy.stored.presence.as_ref().map(|presence| presence.epoch);
    copy.stored.epoch.max(connected.unwrap_or_default())
}

fn rank(copy: &SessionCopy) -> (bool, Epoch, bool) {
    let is_current = Claim::from(copy.stored.epoch) != Claim::Outdated;
    (is_current, epoch_of(copy), copy.stored.expiry_s.is_some())
}
