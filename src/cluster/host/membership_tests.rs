//! These tests write to a real server what a diverged replica may answer with.

#[allow(dead_code, clippy::duplicate_mod, reason = "shared with the test programs")]
#[path = "../../../tests/support/nats.rs"]
mod servers;

use super::{Lease, Membership, MembershipStore};
use crate::cluster::nats::Nats;
use crate::config::ClusterSettings;
use servers::NatsServers;

fn lease(membership: &mut Membership, name: &str) -> bool {
    membership.lease(name, Lease { process: 1, host: name.into() });
    true
}

#[tokio::test]
async fn a_membership_that_has_lost_changes_gets_them_back() {
    let servers = NatsServers::start(1);
    let settings = ClusterSettings { servers: servers.urls(), ..ClusterSettings::default() };
    let bucket = Nats::connect(&settings, "test").await.unwrap().bucket("roster").await.unwrap();
    let membership_store = || MembershipStore::new(bucket.clone());
    let knowing = membership_store();
    knowing.change(|membership| lease(membership, "a") && lease(membership, "gone")).await.unwrap();
    let old = knowing.read().await.unwrap();
    let edit = |membership: &mut Membership| {
        membership.nodes.remove("gone").is_some() && lease(membership, "a")
    };
    knowing.change(edit).await.unwrap();
    let good = knowing.read().await.unwrap();
    let plant = async |membership| {
        let (bucket_revision, _) = knowing.fetch().await.unwrap();
        assert!(membership_store().write(bucket_revision, membership).await.unwrap());
    };

    plant(Membership { revision: 0, ..old.clone() }).await;
    assert!(knowing.read().await.unwrap().nodes == good.nodes);
    let repaired = membership_store().read().await.unwrap();
    assert!(repaired.nodes == good.nodes && repaired.revision > good.revision);

    // A process that never saw the good one has built on the old.
    let mut fork = Membership { revision: 10, ..old };
    lease(&mut fork, "new");
    plant(fork).await;
    knowing.read().await.unwrap();
    let repaired = membership_store().read().await.unwrap();
    assert!(repaired.is_at("a", good.nodes["a"].term) && repaired.nodes.contains_key("new"));
}
