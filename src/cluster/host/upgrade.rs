//! Takes over the streams of release 0.1.0, whose nodes cannot work beside this one's.
//!
//! Its logs, credentials and bans are read as they are. One write of the membership list raises its
//! version, and shuts that release out. What follows is repeated at each start, so a crash at any
//! point does no harm.

use super::error::HostError;
use super::heartbeat::FAILOVER_TIMEOUT;
use super::membership::{Membership, MembershipStore};
use super::retry_at_start;
use crate::cluster::nats::Nats;
use async_nats::Subscriber;
use futures_util::StreamExt;
use tokio::time::timeout;

/// It must be called before this process sends a heartbeat.
pub async fn upgrade(
    nats: &Nats,
    membership_store: &MembershipStore,
    heartbeats: &mut Subscriber,
) -> Result<(), HostError> {
    if retry_at_start(|| membership_store.read()).await?.is_outdated() {
        log::info!("an earlier release has run this cluster; checking that its nodes have stopped");
        if timeout(FAILOVER_TIMEOUT, heartbeats.next()).await.is_ok() {
            // If the version has been raised since, the heartbeat is from the node that did it.
            let membership = retry_at_start(|| membership_store.read()).await?;
            if membership.is_outdated() {
                return Err(HostError::EarlierRelease);
            }
        }
        let raise = || membership_store.change(raise_version);
        if retry_at_start(raise).await? {
            log::info!("the cluster has been upgraded, and the earlier release cannot join it");
        }
    }
    Ok(retry_at_start(|| nats.delete_obsolete_streams()).await?)
}

/// Each node of that release has all retained messages. One keeps them, and the others join anew.
fn raise_version(membership: &mut Membership) -> bool {
    let is_outdated = membership.is_outdated();
    let merged = membership.nodes.values_mut().filter(|node| node.has_merged_retained);
    for node in merged.skip(1).filter(|_| is_outdated) {
        node.has_merged_retained = false;
    }
    is_outdated
}
