//! These tests write to a real server what a replaced leader may answer with.

#[allow(dead_code, clippy::duplicate_mod, reason = "shared with the test programs")]
#[path = "../../../tests/support/nats.rs"]
mod servers;

use super::{KEY, Lease, Membership, MembershipStore};
use crate::cluster::nats::{Nats, NatsError};
use crate::config::ClusterSettings;
use servers::NatsServers;

fn lease(membership: &mut Membership, name: &str) -> bool {
    membership.lease(name, Lease { process: 1, host: name.into() });
    true
}

#[tokio::test]
async fn an_older_list_than_one_that_was_seen_is_neither_believed_nor_built_on() {
    let servers = NatsServers::start(1);
    let settings = ClusterSettings { servers: servers.urls(), ..ClusterSettings::default() };
    let bucket = Nats::connect(&settings, "test").await.unwrap().bucket("roster").await.unwrap();
    let store = MembershipStore::new(bucket.clone());
    store.change(|membership| lease(membership, "a")).await.unwrap();
    let old = bucket.get(KEY).await.unwrap().unwrap();
    store.change(|membership| lease(membership, "b")).await.unwrap();
    bucket.swap(KEY, old.revision + 1, old.value).await.unwrap().unwrap();

    assert!(matches!(store.read().await, Err(NatsError::StaleMembership)));
    let changed = store.change(|membership| lease(membership, "c")).await;
    assert!(matches!(changed, Err(NatsError::StaleMembership)));
    assert!(store.latest.borrow().nodes.keys().eq(["a", "b"]));
}
