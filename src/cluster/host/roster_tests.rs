//! What a replica that differs may answer with is written to a real server.

#[allow(dead_code, clippy::duplicate_mod, reason = "shared with the test programs")]
#[path = "../../../tests/support/nats.rs"]
mod servers;

use super::{Lease, Register, Roster};
use crate::cluster::nats::Nats;
use crate::config::ClusterSettings;
use servers::NatsServers;

fn lease(roster: &mut Roster, name: &str) -> bool {
    roster.lease(name, Lease { process: 1, host: name.into() });
    true
}

#[tokio::test]
async fn a_roster_that_has_lost_changes_gets_them_back() {
    let servers = NatsServers::start(1);
    let settings = ClusterSettings { servers: servers.urls(), ..ClusterSettings::default() };
    let bucket = Nats::connect(&settings, "test").await.unwrap().bucket("roster").await.unwrap();
    let register = || Register::new(bucket.clone());
    let knowing = register();
    knowing.change(|roster| lease(roster, "a") && lease(roster, "gone")).await.unwrap();
    let old = knowing.read().await.unwrap();
    let edit = |roster: &mut Roster| roster.nodes.remove("gone").is_some() && lease(roster, "a");
    knowing.change(edit).await.unwrap();
    let good = knowing.read().await.unwrap();
    let plant = async |roster| {
        let (place, _) = knowing.fetch().await.unwrap();
        assert!(register().write(place, roster).await.unwrap());
    };

    plant(Roster { revision: 0, ..old.clone() }).await;
    assert!(knowing.read().await.unwrap().nodes == good.nodes);
    let mended = register().read().await.unwrap();
    assert!(mended.nodes == good.nodes && mended.revision > good.revision);

    // A process that never saw the good one has built on the old.
    let mut fork = Roster { revision: 10, ..old };
    lease(&mut fork, "new");
    plant(fork).await;
    knowing.read().await.unwrap();
    let mended = register().read().await.unwrap();
    assert!(mended.is_at("a", good.nodes["a"].term) && mended.nodes.contains_key("new"));
}
